"""Commands that show or feed a running stack."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tutorloop.commands.options import JsonOption
from tutorloop.commands.reading import reading_options

if TYPE_CHECKING:
    from features.logs.readers.inputs import Options


def demo(
    students: Annotated[int, typer.Option(min=100, max=100_000, help="The size of the first class.")] = 1200,
) -> None:
    """Watch the whole loop on a simulated class: teach, learn, promote, teach again."""
    import signal

    from tutorloop.demo import run_demo
    from tutorloop.settings import load_settings

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo(load_settings(), students)


def status(as_json: JsonOption = False) -> None:
    """Show the services, their lag, the serving versions, rejects, and whether the data will be trainable."""
    import json

    from tutorloop.settings import load_settings
    from tutorloop.status.findings import find_status
    from tutorloop.status.text import status_text

    found = find_status(load_settings())
    typer.echo(json.dumps(found) if as_json else status_text(found))


@reading_options
def replay(
    files: Annotated[list[Path], typer.Argument(help="Logs that `import` can read.")], options: "Options"
) -> None:
    """Send a log through Kafka, as if its tutor were live."""
    import asyncio

    from features.logs.readers.inputs import ReadReport
    from features.logs.readers.log import read_events
    from tutorloop.replay import replay_log
    from tutorloop.settings import load_settings

    settings, report = load_settings(), ReadReport()
    kafka, study = settings.kafka, settings.home.study(options.study)
    sent = asyncio.run(replay_log(kafka, study, read_events(files, options, report), typer.echo))
    typer.echo(f"The warehouse has all {sent:,} events. Any that it had before count once.")
    for reason, rows in report.skipped.items():
        typer.echo(f"Skipped {rows:,} rows: {reason}")
