"""What each peer calls: tutorloop's own validation, fold and decision rule, with live states kept in memory."""

import gc
import os
from pathlib import Path

from msgspec import msgpack

from benchmarks.stream import workload
from features.contract.events import parse
from features.fold import Fold
from features.state import Student
from registry.serving.decide import answer
from registry.serving.deployment import Deployment, ServedModel

BROKER, PREFIX = os.environ["TUTORLOOP_BROKER"], os.environ["TUTORLOOP_TOPIC_PREFIX"]
EVENTS, DECISIONS = os.environ["BENCHMARK_EVENTS"], f"{PREFIX}.decisions"
FOLDER = Path(os.environ["TUTORLOOP_HOME"])
PARTITIONS = 8
TUNED = {"linger.ms": "0", "socket.nagle.disable": "true", "partitioner": "murmur2_random"}
"""librdkafka's advice for low latency."""

fold = Fold(lambda name: workload.STUDY, answering=True)
_deployment = Deployment(workload.STUDY, {"champion": ServedModel("default", 1, workload.policy(1))})
pack, _unpack = msgpack.Encoder().encode, msgpack.Decoder(Student).decode


def tune_gc() -> None:
    """As tutorloop's worker does."""
    gc.freeze()
    gc.set_threshold(100_000)


def resume(student: str, stored: bytes | None) -> Student:
    fold.students["default", student] = state = _unpack(stored) if stored else Student()
    return state


def apply(raw: bytes) -> None:
    fold.apply(parse(raw))


def replies() -> list[tuple[str, bytes]]:
    """Answers all open requests in one pass of the model. A peer keeps no ledger, so the records are dropped."""
    answered = answer(fold, lambda name: _deployment)
    fold.take_records()
    return answered
