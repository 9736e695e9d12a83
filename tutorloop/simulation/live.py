"""Run a simulated class against a running stack, through Kafka."""

import asyncio
from collections.abc import Callable

from streams.kafka.link import Link
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.drivers import STUDENTS_AT_ONCE, ClassInProgress
from tutorloop.simulation.student import Student


async def teach_live(
    cohort: Cohort,
    link: Link,
    progress: Callable[[int], object] = lambda done: None,
    *,
    at_once: int = STUDENTS_AT_ONCE,
    think_s: float = 0,
) -> list[Student]:
    """`progress` is told how many students have left. Each waits `think_s` between one decision and the next."""
    room = ClassInProgress(cohort, at_once)
    events = room.next_events([])
    while events:
        events = room.next_events(await link.ask(events))
        progress(room.done)
        await asyncio.sleep(think_s)
    return room.students
