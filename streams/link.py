"""A tutor's end of the topics: send events, and wait for replies. The gateway and the commands use it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from msgspec import Struct, json

from features.errors import UserError
from features.events import DEFAULT_STUDY
from features.identity import spell
from features.study import Study
from streams.cluster import Cluster, connect, consumer, producer
from streams.deployments import latest_shipments, point_to
from streams.lag import lag
from streams.outbox import Outbox
from streams.settings import KafkaSettings

RequestKey = tuple[str, str, str]
"""Study, student and request id."""


class _Addressed(Struct, gc=False):
    study: str
    student: str
    id: str


_encode, _address = json.Encoder().encode, json.Decoder(_Addressed).decode


def request_key(event: dict[str, Any]) -> RequestKey:
    return event.get("study") or DEFAULT_STUDY, spell(str(event["student"])), str(event["id"]).strip()


class Link:
    def __init__(self, cluster: Cluster, writer: AIOKafkaProducer) -> None:
        self.cluster, self._writer, self._outbox = cluster, writer, Outbox(writer)
        self._homes = [TopicPartition(cluster.kafka.topic("events"), n) for n in range(cluster.layout.partitions)]
        self._expected: dict[RequestKey, list[asyncio.Future[bytes]]] = {}

    def put(self, student: str, event: bytes) -> None:
        """Queue one JSON event for its student's home. `flush` waits until Kafka has it."""
        student = spell(student)
        self._outbox.put(self._homes[self.cluster.home(student)], [(student.encode(), event, None)])

    async def flush(self) -> None:
        await self._outbox.flush()

    def expect(self, key: RequestKey) -> asyncio.Future[bytes]:
        """The JSON reply to a request that is about to be put. Cancel it to stop waiting."""
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._expected.setdefault(key, []).append(reply)
        reply.add_done_callback(lambda _: self._unexpect(key, reply))
        return reply

    async def send(self, events: Iterable[dict[str, Any]]) -> int:
        """Returns, with the number of events, once Kafka has them all."""
        count = 0
        for count, event in enumerate(events, start=1):
            self.put(str(event["student"]), _encode(event))
            if not count % 10_000:
                await self.flush()
        await self.flush()
        return count

    async def ask(self, events: list[dict[str, Any]], timeout_s: float = 60) -> list[dict[str, Any]]:
        """Send the events, and return the replies to the requests among them, in order."""
        replies = [self.expect(request_key(event)) for event in events if event["type"] == "decision_request"]
        try:
            async with asyncio.timeout(timeout_s):
                await self.send(events)
                return [json.decode(await reply) for reply in replies]
        except TimeoutError:
            raise UserError(f"no worker answered within {timeout_s:g} s; see `tutorloop status`") from None
        finally:
            for reply in replies:
                reply.cancel()

    async def deployed(self, study: Study, champion: int | None = None, timeout_s: float = 30) -> None:
        """Wait until events sent from now on meet this study file and, if given, this version of the champion."""
        kafka, deadline = self.cluster.kafka, time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            offset, shipment = (await latest_shipments(kafka)).get(study.name, (0, None))
            if not shipment and not champion and study == Study(name=study.name):
                return None
            serving = shipment.models.get("champion") if shipment else None
            if shipment and shipment.study == study and champion in (None, serving and serving.version):
                return await point_to(self._writer, kafka, offset, len(self._homes))
            await asyncio.sleep(0.3)
        raise UserError(
            f"the study {study.name} did not reach the workers; the sink ships it, so see `tutorloop status`"
        )

    async def settled(self, patience_s: float = 60) -> None:
        """Wait until the warehouse holds everything sent so far, for as long as the backlog keeps moving."""
        await self.flush()
        for group in ("workers", "workers", "sink"):  # the workers twice, for the records that they forward
            first = before = await lag(self.cluster, group)
            deadline = time.monotonic() + patience_s
            while before.behind(first.ends):
                await asyncio.sleep(0.2)
                if (now := await lag(self.cluster, group)).offsets != before.offsets:
                    deadline = time.monotonic() + patience_s
                elif time.monotonic() > deadline:
                    raise UserError(f"Kafka has the events, but the {group} did not take them; see `tutorloop status`")
                before = now

    def _unexpect(self, key: RequestKey, reply: asyncio.Future[bytes]) -> None:
        self._expected[key].remove(reply)
        if not self._expected[key]:
            del self._expected[key]

    async def _listen(self, reader: AIOKafkaConsumer) -> None:
        while True:
            for records in (await reader.getmany(timeout_ms=1000)).values():
                for record in records if self._expected else ():
                    to = _address(record.value)
                    for reply in self._expected.get((to.study, to.student, to.id), ()):
                        if not reply.done():
                            reply.set_result(record.value)


@asynccontextmanager
async def open_link(kafka: KafkaSettings) -> AsyncIterator[Link]:
    cluster = await connect(kafka)
    replies = [TopicPartition(kafka.topic("decisions"), n) for n in range(cluster.layout.partitions)]
    async with producer(kafka) as writer, consumer(kafka, auto_offset_reset="latest") as reader:
        reader.assign(replies)
        for where, end in (await reader.end_offsets(replies)).items():
            reader.seek(where, end)
        link = Link(cluster, writer)
        listening = asyncio.create_task(link._listen(reader))
        try:
            yield link
        finally:
            listening.cancel()
