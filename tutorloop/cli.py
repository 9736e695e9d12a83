"""The `tutorloop` command."""

import os
import sys

import typer

from features.errors import UserError
from tutorloop.commands import data, train

app = typer.Typer(
    help="Lets an intelligent tutor learn how to teach. Start with `tutorloop demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("import")(data.import_logs)
app.command()(data.sql)
app.command()(train.train)


def main() -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        app(prog_name="tutorloop")
    except UserError as error:
        sys.exit(f"error: {error}")
