"""aiokafka's clients, with the settings that tutorloop's guarantees need."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from features.contract.errors import UserError
from streams.kafka.settings import KafkaSettings

MAX_RECORD_BYTES = 64 << 20


def producer(kafka: KafkaSettings, **options: Any) -> AIOKafkaProducer:
    defaults = {"enable_idempotence": True, "max_batch_size": 512 << 10, "max_request_size": MAX_RECORD_BYTES}
    return AIOKafkaProducer(**kafka.connection(), **defaults | options)


def consumer(kafka: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    """Reads only committed records, and fails where retention has removed those that it needs."""
    defaults = {"isolation_level": "read_committed", "auto_offset_reset": "none", "fetch_max_wait_ms": 200}
    return AIOKafkaConsumer(**kafka.connection(), enable_auto_commit=False, **defaults | options)


@asynccontextmanager
async def admin(kafka: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    async with aclosing(_Admin(**kafka.connection())) as client:
        try:
            await client.start()
        except (KafkaError, OSError) as error:
            raise UserError(
                f"cannot reach Kafka at {kafka.broker} ({error}); "
                "start `tutorloop up`, or check TUTORLOOP_BROKER and the TUTORLOOP_KAFKA_* settings"
            ) from None
        yield client


class _Admin(AIOKafkaAdminClient):
    aclose = AIOKafkaAdminClient.close


async def read(kafka: KafkaSettings, where: TopicPartition, start: int | None = None) -> AsyncGenerator[ConsumerRecord]:
    """The committed records of one partition, from `start` or the beginning, up to its end as of now."""
    async with consumer(kafka, isolation_level="read_uncommitted") as probe:
        # A committed reader's idea of the end stops short at another producer's open transaction.
        first, end = (await probe.beginning_offsets([where]))[where], (await probe.end_offsets([where]))[where]
    position = first if start is None else start
    if not first <= position < end:
        return
    async with consumer(kafka, max_partition_fetch_bytes=8 << 20, fetch_max_wait_ms=20) as reader:
        reader.assign([where])
        reader.seek(where, position)
        while await reader.position(where) < end:
            for record in (await reader.getmany(timeout_ms=20)).get(where, ()):
                yield record
