"""Quix Streams with RocksDB state, a changelog and its default checkpoint interval. It gives one event at a time."""

from quixstreams import Application, State
from quixstreams.models import TopicConfig

from benchmarks.stream import peer


def step(raw: bytes, key: str, timestamp: int, headers: object, state: State) -> list[bytes]:
    student = peer.fold.students.get(("default", key)) or peer.resume(key, state.get_bytes("student"))
    replies = [reply for _, reply in peer.replies(peer.apply([raw]))]
    state.set_bytes("student", peer.pack(student))
    return replies


def main() -> None:
    app = Application(
        broker_address=peer.BROKER,
        consumer_group=peer.PREFIX,
        auto_offset_reset="earliest",
        state_dir=peer.FOLDER / "state",
        producer_extra_config=peer.TUNED,
        consumer_extra_config={"fetch.queue.backoff.ms": "10"},
        loglevel="WARNING",
    )
    plain = {
        "value_deserializer": "bytes",
        "value_serializer": "bytes",
        "key_deserializer": "str",
        "key_serializer": "str",
    }
    events, decisions = (
        app.topic(name, **plain, config=TopicConfig(peer.PARTITIONS, 1)) for name in (peer.EVENTS, peer.DECISIONS)
    )
    app.dataframe(events).apply(step, stateful=True, metadata=True, expand=True).to_topic(decisions)
    peer.tune_gc()
    app.run()


if __name__ == "__main__":
    main()
