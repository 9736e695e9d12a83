"""Tells the workers to forget a student: at once if Kafka is there, else when the sink next starts."""

import secrets
import time
from collections.abc import Iterable

from msgspec import json

from features.warehouse.home import Home, write_atomically
from streams.kafka.link import open_link
from streams.kafka.settings import KafkaSettings


def queue_withdrawal(home: Home, studies: Iterable[str], student: str) -> None:
    """The workers know a student by the tutor's own id, so the queue holds that until it is sent."""
    for study in studies:
        name = f"forget-{secrets.token_hex(8)}"
        event = {"type": "forget", "id": name, "study": study, "student": student, "time": time.time()}
        write_atomically(home.folder("withdrawals") / f"{name}.json", json.encode(event))


async def send_withdrawals(home: Home, kafka: KafkaSettings) -> None:
    if queued := sorted((home.path / "withdrawals").glob("forget-*.json")):
        async with open_link(kafka) as link:
            await link.send([json.decode(file.read_bytes()) for file in queued])
        for file in queued:
            file.unlink(missing_ok=True)
