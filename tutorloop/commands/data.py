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
    from features.logs.readers.inputs import Options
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
    from features.logs.importing.importer import import_files

    gc.set_threshold(1_000_000)  # the collector would keep walking chunks of events, which hold no cycles
    summary = import_files(_warehouse(), files, options, replace=replace)
    print(json.dumps(summary.as_json()) if as_json else summary.text())


def sql(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL, or - to read it from standard input.")] = None,
    form: Annotated[Literal["table", "csv", "json"], typer.Option("--format", help="How to print the rows.")] = "table",
) -> None:
    """Query the warehouse. With no query, list its views."""
    from features.warehouse.queries import LIST_VIEWS, print_query

    with _warehouse().connect() as connection:
        print_query(connection, sys.stdin.read() if query == "-" else query or LIST_VIEWS, form, sys.stdout)


def export(
    target: Annotated[Path, typer.Argument(help="The file to write, or a folder for a Parquet or CSV file per view.")],
    form: Annotated[
        Literal["duckdb", "parquet", "csv", "datashop", "d3rlpy"] | None,
        typer.Option("--format", help="Left out, it follows the name: .duckdb, .parquet, .csv, .txt or .npz."),
    ] = None,
    study: Annotated[str | None, typer.Option(help="Only this study. Left out, all of them.")] = None,
    views: Annotated[list[str] | None, typer.Option("--view", help="Only this view; may be repeated.")] = None,
    level: Annotated[Literal["problem", "step"], typer.Option(help="Which decisions d3rlpy gets.")] = "problem",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
) -> None:
    """Write the data out for other tools. Students who did not consent are left out."""
    from features.logs.exports import exporter

    warehouse = _warehouse()
    name = study and warehouse.home.resolve(study).name
    counts, without_consent = exporter.export(
        warehouse, target, form, study=name, views=tuple(dict.fromkeys(views or ())), level=level, overwrite=overwrite
    )
    print(f"Wrote {target}: " + ", ".join(f"{count:,} {table}" for table, count in counts.items()))
    if without_consent:
        print(f"Students left out because they did not consent: {without_consent:,}")


def forget(
    student: Annotated[str, typer.Argument(help="The id as the tutor sends it.")],
    studies: Annotated[
        list[str] | None, typer.Option("--study", help="May be repeated. Left out, the study that has the student.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase a student who withdraws consent, for good, and list what still holds them."""
    from tutorloop import withdrawal
    from tutorloop.settings import load_settings

    warehouse = _warehouse()
    names = withdrawal.studies_of(warehouse, student, [warehouse.home.resolve(name).name for name in studies or ()])
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"Erase {student} from {', '.join(names)}? This cannot be undone.", abort=True)
    for line in withdrawal.forget(load_settings(), warehouse, student, names):
        print(line, flush=True)
