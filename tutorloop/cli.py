"""The `tutorloop` command."""

import os
import sys

import typer

from features.errors import UserError

app = typer.Typer(
    help="Lets an intelligent tutor learn how to teach. Start with `tutorloop demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        app(prog_name="tutorloop")
    except UserError as error:
        sys.exit(f"error: {error}")
