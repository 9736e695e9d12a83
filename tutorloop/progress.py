"""Shows a long task's progress and time left, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LINE_EVERY_S = 15


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Gives a function to call with a task's name and the share done. A terminal gets a bar, and a log gets lines."""
    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        yield _Lines(console)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True) as bars:

        def advance(task: str, done: float) -> None:
            if bars.tasks and (bars.tasks[0].description != task or done < bars.tasks[0].completed):
                bars.remove_task(bars.tasks[0].id)
            bars.update(bars.tasks[0].id if bars.tasks else bars.add_task(task, total=1), completed=done)

        yield advance


class _Lines:
    def __init__(self, console: Console) -> None:
        self.console, self.task = console, ""
        self.started = self.shown = time.monotonic()

    def __call__(self, task: str, done: float) -> None:
        now = time.monotonic()
        if task != self.task or not done:
            self.task, self.started = task, now
        elif now - max(self.shown, self.started) >= LINE_EVERY_S:
            left = timedelta(seconds=round((now - self.started) * (1 - done) / done))
            self.console.print(f"{task}: {done:.0%}, about {left} left")
            self.shown = now
