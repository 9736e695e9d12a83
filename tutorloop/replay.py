"""Sends a recorded log through Kafka."""

from collections.abc import Callable, Iterable

from features.events import EventDict
from features.study import Study
from streams.link import open_link
from streams.settings import KafkaSettings


async def replay_log(
    kafka: KafkaSettings, study: Study, events: Iterable[EventDict], say: Callable[[str], None]
) -> int:
    async with open_link(kafka) as link:
        await link.deployed(study)
        sent = await link.send(map(_as_history, events))
        say(f"Sent {sent:,} events. Waiting for the workers and the sink.")
        await link.settled()
    return sent


def _as_history(event: EventDict) -> EventDict:
    """Today's policy answers a recorded request too, but did not choose what was shown then, even where they agree."""
    if event["type"] == "shown" and event.get("chosen_by") in (None, "policy"):
        return event | {"chosen_by": "tutor"}
    return event
