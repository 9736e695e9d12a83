"""The Faust app and its agents: `tutorloop worker` runs this.

Faust runs the lifecycle, the agents and the timer. Its own tables and consumer lose and repeat events across crashes,
so whole fetches come from an aiokafka consumer, and `worker/checkpoints.py` keeps state and position. On anything
unexpected the process exits without a checkpoint, and the partitions' next owner replays.
"""

import asyncio
import gc
import logging
from collections.abc import AsyncIterable, Callable
from typing import Any

import faust
from aiokafka import TopicPartition
from faust.app.base import BootStrategy

from streams import metrics
from streams.control.deployments import Deployments
from streams.kafka.clients import producer
from streams.kafka.decoded_records import skip_record_copies
from streams.kafka.outbox import Outbox
from streams.kafka.topics import Cluster
from streams.service import fatal_errors, fatal_task
from streams.worker.membership import Fetch, Membership
from streams.worker.partition import Output


class _App(faust.App):
    logger = logging.getLogger("faust")

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables in the working directory."""


def create_app(
    cluster: Cluster, membership: Membership, deployments: Deployments, outbox: Outbox
) -> tuple[faust.App, Any]:
    """The app, and the channel on which its agent takes fetches."""
    app = _App(cluster.kafka.topic("workers"), web_enabled=False, loop=asyncio.get_running_loop())
    app.boot_strategy = BootStrategy(app, enable_kafka=False, enable_web=False, enable_sensors=False)
    channel = app.channel(maxsize=1)
    events, decisions = cluster.kafka.topic("events"), cluster.kafka.topic("decisions")

    @app.agent(channel)
    async def teach(fetches: AsyncIterable[Fetch]) -> None:
        """Keep each student's state, and answer their requests."""
        with fatal_errors():
            async for fetch in fetches:
                for where, records in fetch.records.items():
                    pointed_to = await deployments.pointed_to(records)
                    if partition := membership.partition(where, fetch):
                        output = partition.process(records, pointed_to)
                        publish(output, where.partition)
                        metrics.count_fetch(len(records), len(output.replies), output.rejected)

    def publish(output: Output, source: int) -> None:
        if output.replies:
            outbox.put(TopicPartition(decisions, source % cluster.layout.partitions), output.replies)
        for home, forwards in output.forwards.items():
            outbox.put(TopicPartition(events, home), forwards)

    @app.timer(1.0)
    async def announce() -> None:
        """Tell lag tools how far the checkpoints have come."""
        await membership.announce()

    return app, channel


class Worker:
    """Runs the app on its Kafka clients."""

    def __init__(
        self, cluster: Cluster, *, accept_lost_events: bool = False, after_step: Callable[[int], None] = lambda _: None
    ) -> None:
        self._producer, self._deployments = producer(cluster.kafka), Deployments(cluster.kafka)
        outbox = Outbox(self._producer)
        self._membership = Membership(
            cluster, self._deployments, outbox, accept_lost_events=accept_lost_events, after_step=after_step
        )
        self._app, self._channel = create_app(cluster, self._membership, self._deployments, outbox)

    def ready(self) -> bool:
        return self._membership.ready()

    async def run(self, stop: asyncio.Event) -> None:
        skip_record_copies()
        gc.freeze()
        gc.set_threshold(100_000)  # events are many short-lived dicts, with no cycles to find
        async with self._producer, self._deployments, self._membership.joined():
            await self._app.start()
            self._app.flow_control.resume()
            feeding = fatal_task(self._feed())
            await stop.wait()
            feeding.cancel()
            await self._app.stop()

    async def _feed(self) -> None:
        async for fetch in self._membership.fetches():
            await self._channel.put(fetch)
            await asyncio.sleep(0)
