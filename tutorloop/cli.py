"""The `tutorloop` command."""

import os
import sys

import typer

from features.errors import UserError
from tutorloop.commands import data, evidence, gateway, live, research, services, simulate, train

app = typer.Typer(
    help="Lets an intelligent tutor learn how to teach. Start with `tutorloop demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("import")(data.import_logs)
app.command()(data.sql)
app.command()(data.export)
app.command()(data.forget)
app.command()(train.train)
app.command()(evidence.evaluate)
app.command()(evidence.promote)
app.command()(evidence.rollback)
for command in (live.demo, live.status, live.replay, services.up, services.worker, services.sink, services.trainer):
    app.command()(command)
app.command()(gateway.gateway)
app.command()(simulate.simulate)
app.command()(research.init)
app.command()(research.power)
app.command()(research.assign)
app.command()(research.report)
app.command()(research.explain)
app.command()(research.console)


def main() -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        app(prog_name="tutorloop")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
