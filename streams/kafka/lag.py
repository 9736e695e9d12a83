"""How far the workers and the sink are behind."""

from dataclasses import dataclass

from aiokafka import TopicPartition

from streams.kafka.clients import admin, consumer
from streams.kafka.topics import Cluster

_READS = {"workers": "events", "sink": "ledger"}


@dataclass(frozen=True)
class Lag:
    offsets: dict[TopicPartition, int]
    ends: dict[TopicPartition, int]
    members: int

    def behind(self, ends: dict[TopicPartition, int] | None = None) -> int:
        """Records between the group's offsets and these ends, or its own."""
        return sum(max(end - self.offsets.get(where, 0), 0) for where, end in (ends or self.ends).items())


async def lag(cluster: Cluster, group: str) -> Lag:
    """`group` is `workers` or `sink`. Their offsets move only once the work before them is safe."""
    kafka = cluster.kafka
    async with admin(kafka) as client, consumer(kafka, isolation_level="read_uncommitted") as reader:
        (topic,) = await client.describe_topics([kafka.topic(_READS[group])])
        partitions = [TopicPartition(topic["topic"], partition["partition"]) for partition in topic["partitions"]]
        committed = await client.list_consumer_group_offsets(kafka.topic(group), partitions=partitions)
        (described,) = await client.describe_consumer_groups([kafka.topic(group)])
        offsets = {where: max(stored.offset, 0) for where, stored in committed.items()}
        return Lag(offsets, await reader.end_offsets(partitions), len(described.groups[0][5]))
