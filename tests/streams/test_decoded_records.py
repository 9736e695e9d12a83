from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords

from streams.kafka.clients import consumer, producer
from streams.kafka.decoded_records import skip_record_copies
from streams.kafka.topics import connect


async def test_records_come_uncopied_whole_and_once(site, monkeypatch):
    for name in ("_consumer_record", "__iter__"):  # fails if aiokafka drops one, and puts both back afterwards
        monkeypatch.setattr(PartitionRecords, name, getattr(PartitionRecords, name))
    skip_record_copies()
    await connect(site.kafka)
    where, records = TopicPartition(site.kafka.topic("events"), 0), []
    async with producer(site.kafka, linger_ms=50) as writer, consumer(site.kafka) as reader:
        for number in range(5):
            await writer.send(where.topic, b"%d" % number, b"key", partition=0, headers=[("name", b"text")])
        await writer.flush()
        reader.assign([where])
        reader.seek(where, 1)
        while await reader.position(where) < 5:
            records += (await reader.getmany(timeout_ms=1000, max_records=3)).get(where, [])
    assert [(r.offset, r.key, r.value, list(r.headers)) for r in records] == [
        (number, b"key", b"%d" % number, [("name", b"text")]) for number in range(1, 5)
    ]
    assert all(record.timestamp > 0 and not isinstance(record, ConsumerRecord) for record in records)
