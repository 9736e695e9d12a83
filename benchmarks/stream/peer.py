"""What each peer calls: tutorloop's own validation, fold and decision rule, with live states kept in memory."""

import gc
import os
from collections.abc import Iterable
from pathlib import Path

from benchmarks.stream import workload
from features.contract.events import parse
from features.fold import Fold, Request
from features.state import StudentState, decode_state, encode_state
from registry.serving.deployment import Deployment, ServedModel
from registry.serving.replies import answer

BROKER, PREFIX = os.environ["TUTORLOOP_BROKER"], os.environ["TUTORLOOP_TOPIC_PREFIX"]
EVENTS, DECISIONS = os.environ["BENCHMARK_EVENTS"], f"{PREFIX}.decisions"
FOLDER = Path(os.environ["TUTORLOOP_HOME"])
PARTITIONS = 8
TUNED = {"linger.ms": "0", "socket.nagle.disable": "true", "partitioner": "murmur2_random"}
"""librdkafka's advice for low latency."""

fold = Fold(lambda name: workload.STUDY, answering=True)
_deployment = Deployment(workload.STUDY, {"champion": ServedModel("default", 1, workload.policy(1))})
pack = encode_state


def tune_gc() -> None:
    """As tutorloop's worker does."""
    gc.freeze()
    gc.set_threshold(100_000)


def resume(student: str, stored: bytes | None) -> StudentState:
    fold.students["default", student] = state = decode_state(stored) if stored else StudentState()
    return state


def apply(raw_events: Iterable[bytes]) -> list[Request]:
    """The requests among the events. A peer keeps no ledger, so the records are dropped."""
    return fold.apply(map(parse, raw_events)).requests


def replies(requests: list[Request]) -> list[tuple[str, bytes]]:
    """Answers them in one pass of the model."""
    return answer(requests, (), lambda name: _deployment)[0] if requests else []
