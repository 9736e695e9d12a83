"""Commands that show or feed a running stack."""

import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from tutorloop.api.ranges import DEMO_RANGES
from tutorloop.commands.options import JsonOption, show, within, workspace
from tutorloop.commands.reading import reading_options


def demo(
    students: Annotated[int, within(DEMO_RANGES, "students", "The size of the first class.")] = 1200,
) -> None:
    """Watch the whole loop on a simulated class: teach, learn, promote, teach again."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workspace().demo(students=students)


def status(as_json: JsonOption = False) -> None:
    """Show the services, their lag, the serving versions, rejects, and whether the data will be trainable."""
    show(workspace().status(), as_json)


@reading_options
def replay(
    files: Annotated[list[Path], typer.Argument(help="Logs that `import` can read.")], options: dict[str, Any]
) -> None:
    """Send a log through Kafka, as if its tutor were live."""
    print(workspace().replay(*files, **options))
