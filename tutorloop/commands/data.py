"""The commands that move data in and out: import, sql, export and forget."""

import gc
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tutorloop.commands.options import JsonOption
from tutorloop.commands.reading import reading_options

if TYPE_CHECKING:
    from features.readers.source import Options
    from features.warehouse import Warehouse


def _warehouse() -> "Warehouse":
    from features.warehouse import Warehouse
    from tutorloop.settings import load_settings

    return Warehouse(load_settings().home)


@reading_options
def import_logs(
    files: Annotated[list[Path], typer.Argument(help="Files or folders. Each format is recognised by its content.")],
    options: "Options",
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop the work imported earlier for these files' students.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Add logs, decision tables or scores to the warehouse.

    Reads event JSON Lines, DataShop exports, ASSISTments, xAPI, tutor_message XML, decision tables, score tables and,
    with --map, any table of attempts. Nothing is added twice, and a failed import adds nothing.
    """
    from features.importing.importer import import_files

    gc.set_threshold(1_000_000)  # the collector would keep walking chunks of events, which hold no cycles
    summary = import_files(_warehouse(), files, options, replace=replace)
    print(json.dumps(summary.as_json()) if as_json else summary.text())


def sql(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL, or - to read it from standard input.")] = None,
    form: Annotated[Literal["table", "csv", "json"], typer.Option("--format", help="How to print the rows.")] = "table",
) -> None:
    """Query the warehouse. With no query, list its views."""
    from features.queries import LIST_VIEWS, print_query

    with _warehouse().connect() as connection:
        print_query(connection, sys.stdin.read() if query == "-" else query or LIST_VIEWS, form, sys.stdout)
