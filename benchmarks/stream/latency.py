"""Request to reply, on a schedule that does not wait for replies. A request's time starts when it was due."""

import gc
import time
from collections.abc import Callable
from itertools import islice

import numpy as np
from confluent_kafka import Producer
from msgspec import Struct, json

from benchmarks.stream import workload
from benchmarks.stream.rig import Topics, require_running
from tutorloop.stack.processes import Process

STUDENTS = 1_000
RATES = (1_000, 2_000, 3_000, 5_000, 10_000, 15_000, 20_000, 30_000, 40_000, 50_000, 60_000, 80_000, 100_000)
RATE_S, RATE_P99_MS = 6, 50


class _Reply(Struct):
    id: str


class Classroom:
    """Sends the workload and notes when each reply comes."""

    def __init__(self, topics: Topics, partitioner: str) -> None:
        self._topic, self._events = topics.settings.topic("events"), enumerate(workload.events(STUDENTS))
        self._tutor, self._reader = topics.tutor(partitioner, **{"linger.ms": 0}), topics.replies()
        self._answered: dict[int, float] = {}
        self._decode = json.Decoder(_Reply).decode

    def measure(
        self, rate: int, seconds: float, patience_s: float = 5, halfway: Callable[[Producer], None] | None = None
    ) -> np.ndarray:
        """Milliseconds for each request; infinite for one that got no reply."""
        batch, due = list(islice(self._events, int(rate * seconds))), {}
        gc.collect()
        gc.disable()
        start = time.perf_counter()
        for place, (number, (key, event, asks)) in enumerate(batch):
            at = start + place / rate
            while (early := at - time.perf_counter()) > 0:
                self._listen(early)
            self._tutor.produce(self._topic, event, key)
            if halfway and place == len(batch) // 2:
                halfway(self._tutor)
            if asks:
                due[number] = at
                self._listen(0)
                self._tutor.poll(0)
        deadline = time.perf_counter() + patience_s
        while not due.keys() <= self._answered.keys() and time.perf_counter() < deadline:
            for _ in range(100):
                self._listen(0.001)
        gc.enable()
        self._tutor.flush()
        return np.array([1000 * (self._answered.get(number, np.inf) - at) for number, at in due.items()])

    def _listen(self, wait_s: float) -> None:
        """librdkafka waits in whole milliseconds, so events go out in bursts of up to one."""
        reply = self._reader.poll(max(wait_s, 0.001) if wait_s else 0)
        while reply is not None:
            self._answered.setdefault(int(self._decode(reply.value()).id), time.perf_counter())
            reply = self._reader.poll(0)


def _warm(classroom: Classroom, process: Process) -> None:
    while np.isinf(classroom.measure(200, 1, patience_s=10)).any():
        require_running(process)
    classroom.measure(1_000, 5)


def latencies(
    topics: Topics, engine: str, seconds: int, rate: int = 2_000, partitioner: str = "murmur2"
) -> dict[str, float]:
    """Only tutorloop also meets a promotion, half-way through."""
    if ours := engine == "tutorloop":
        topics.deploy(1)
    with topics.running(engine) as process:
        _warm(classroom := Classroom(topics, partitioner), process)
        waits = classroom.measure(rate, seconds, halfway=topics.promotion(2) if ours else None)
    return {"p50": _percentile(waits, 50), "p99": _percentile(waits, 99)}


def fastest_rate(topics: Topics, engine: str) -> int:
    """The highest of `RATES` that holds, going up until two in a row fail."""
    best = failures = 0
    if engine == "tutorloop":
        topics.deploy(1)
    with topics.running(engine) as process:
        _warm(classroom := Classroom(topics, "murmur2"), process)
        for rate in RATES:
            holds = _percentile(classroom.measure(rate, RATE_S), 99) < RATE_P99_MS
            best, failures = (rate, 0) if holds else (best, failures + 1)
            if failures == 2:
                break
    return best


def _percentile(waits: np.ndarray, percent: int) -> float:
    return float(np.percentile(waits, percent, method="higher"))
