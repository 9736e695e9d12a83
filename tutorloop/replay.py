"""Sends a recorded log through Kafka."""

from collections.abc import Callable, Iterable

from features.contract.events import EventDict
from features.contract.study import Study
from streams.control.deployments import wait_until_deployed
from streams.kafka.link import open_link
from streams.kafka.settings import KafkaSettings


async def replay_log(
    kafka: KafkaSettings, study: Study, events: Iterable[EventDict], say: Callable[[str], None]
) -> int:
    async with open_link(kafka) as link:
        await wait_until_deployed(link.cluster, study)
        sent = await link.send(map(_as_history, events))
        say(f"Sent {sent:,} events. Waiting for the workers and the sink.")
        await link.settled()
    return sent


def _as_history(event: EventDict) -> EventDict:
    """Today's policy answers a recorded request too, but did not choose what was shown then, even where they agree."""
    if event["type"] == "shown" and event.get("chosen_by") in (None, "policy"):
        return event | {"chosen_by": "tutor"}
    return event
