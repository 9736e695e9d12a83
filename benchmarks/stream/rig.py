"""A broker, and an engine running on topics of its own."""

import asyncio
import secrets
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from msgspec import msgpack

from benchmarks.stream import workload
from streams.cluster import connect, producer
from streams.deployments import Shipment, Shipped, point_to
from tutorloop.settings import Settings
from tutorloop.stack.processes import TUTORLOOP, Process, free_port, healthy
from tutorloop.stack.supervisor import local_stack

ENGINES = ("tutorloop", "bytewax", "quix", "faust")
PARTITIONERS = {"murmur2": "murmur2_random", "crc32": "consistent_random"}


@dataclass(frozen=True)
class Broker:
    address: str
    scratch: Path

    def topics(self) -> "Topics":
        prefix = f"b{secrets.token_hex(4)}"
        settings = Settings(broker=self.address, topic_prefix=prefix, TUTORLOOP_HOME=self.scratch / prefix)
        asyncio.run(connect(settings))
        return Topics(settings)


@contextmanager
def local_broker() -> Iterator[Broker]:
    with TemporaryDirectory() as scratch:
        settings = Settings(broker="", TUTORLOOP_HOME=Path(scratch) / "broker", kafka_port=free_port())
        with local_stack(settings, lambda text: print(text, file=sys.stderr), services=()) as stack:
            yield Broker(stack.broker, Path(scratch))


@dataclass(frozen=True)
class Topics:
    settings: Settings

    def deploy(self, version: int) -> None:
        """What the sink does on a promotion."""
        model = Shipped("default", version, workload.policy(version).to_bytes())
        shipment, kafka = Shipment(workload.STUDY.model_dump_json(), {"champion": model}, {}), self.settings

        async def ship() -> None:
            async with producer(kafka) as writer:
                sent = await writer.send_and_wait(kafka.topic("deployments"), msgpack.encode(shipment), b"default", 0)
                await point_to(writer, kafka, sent.offset, kafka.partitions)

        asyncio.run(ship())

    def tutor(self, partitioner: str = "murmur2", **settings: object) -> Producer:
        basics = {"bootstrap.servers": self.settings.broker, "partitioner": PARTITIONERS[partitioner]}
        return Producer(basics | {"enable.idempotence": True, "socket.nagle.disable": True} | settings)

    def load(self, students: int, events: int, skip: int = 0) -> None:
        tutor, topic = (
            self.tutor(**{"linger.ms": 100, "queue.buffering.max.messages": 0}),
            self.settings.topic("events"),
        )
        for number, (key, event, _) in enumerate(islice(workload.events(students), skip, skip + events)):
            tutor.produce(topic, event, key)
            if not number % 100_000:
                tutor.flush()
        tutor.flush()

    def replies(self) -> Consumer:
        reader = Consumer({"bootstrap.servers": self.settings.broker, "group.id": "-", "enable.auto.commit": False})
        reader.assign(self._partitions("decisions"))
        return reader

    def count(self, topic: str) -> int:
        reader = Consumer({"bootstrap.servers": self.settings.broker, "group.id": "-"})
        try:
            return sum(reader.get_watermark_offsets(where, timeout=30)[1] for where in self._partitions(topic))
        finally:
            reader.close()

    def _partitions(self, topic: str) -> list[TopicPartition]:
        return [
            TopicPartition(self.settings.topic(topic), n, OFFSET_BEGINNING) for n in range(self.settings.partitions)
        ]

    @contextmanager
    def running(self, engine: str, source: "Topics | None" = None) -> Iterator[Process]:
        """`engine` is a peer, `tutorloop` or `sink`. A peer can read another set's events."""
        settings, ours = self.settings, {"tutorloop": "worker", "sink": "sink"}.get(engine)
        env = {
            "TUTORLOOP_HOME": str(settings.home.folder()),
            "TUTORLOOP_BROKER": settings.broker,
            "TUTORLOOP_TOPIC_PREFIX": settings.topic_prefix,
            "BENCHMARK_EVENTS": (source or self).settings.topic("events"),
            "TUTORLOOP_HEALTH_PORT": str(port := free_port()),
            "OMP_NUM_THREADS": "1",
        }
        command = [*TUTORLOOP, ours] if ours else [sys.executable, "-m", f"benchmarks.stream.on_{engine}"]
        log = settings.home.path / f"{engine}-{port}.log"
        process = Process(engine, command, log, partial(healthy, f"http://127.0.0.1:{port}/health"), env)
        process.start()
        try:
            yield process
        finally:
            process.stop(grace_s=0)


def metric(process: Process, name: str) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{process.env['TUTORLOOP_HEALTH_PORT']}/metrics") as page:
        values = dict(line.rpartition(" ")[::2] for line in page.read().decode().splitlines())
    return float(values.get(name, 0))


def require_running(process: Process) -> None:
    if not process.running:
        raise SystemExit(f"{process.name} exited:\n{process.last_words()}")
