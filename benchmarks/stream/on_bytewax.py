"""Bytewax with recovery on, at its default snapshot interval. The model runs once for a whole batch."""

from datetime import timedelta

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from benchmarks.stream import peer


class Student(op.StatefulBatchLogic):
    def __init__(self, stored: bytes | None) -> None:
        self.stored, self.state = stored, None

    def on_batch(self, messages: list) -> tuple[list, bool]:
        if self.state is None:
            self.state = peer.resume(messages[0].key.decode(), self.stored)
        return peer.apply([message.value for message in messages]), self.RETAIN

    def snapshot(self) -> bytes:
        return peer.pack(self.state)


def decide(asked: list) -> list[KafkaSinkMessage]:
    return [KafkaSinkMessage(*reply) for reply in peer.replies([request for _, request in asked])]


def main() -> None:
    flow = Dataflow("tutor")
    messages = op.input(
        "events", flow, KafkaSource([peer.BROKER], [peer.EVENTS], add_config={"fetch.queue.backoff.ms": "10"})
    )
    keyed = op.flat_map_batch("key", messages, lambda batch: [(message.key.decode(), message) for message in batch])
    asked = op.stateful_batch("students", keyed, Student)
    replies = op.flat_map_batch("decide", asked, decide)
    op.output("replies", replies, KafkaSink([peer.BROKER], peer.DECISIONS, add_config=peer.TUNED))
    (recovery := peer.FOLDER / "recovery").mkdir()
    init_db_dir(recovery, 1)
    peer.tune_gc()
    cli_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=RecoveryConfig(recovery, timedelta(0)))


if __name__ == "__main__":
    main()
