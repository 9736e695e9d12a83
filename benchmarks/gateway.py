"""What the gateway adds to a decision sent straight through Kafka, and whether it holds a steady rate.

Kafka, one worker, the sink, the gateway and this load generator share the machine. A 4 x 128 network decides. Each
decision travels with the echo of the student's last one and an attempt. The direct route is confluent-kafka.
"""

import gc
import json
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import uvloop
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.http_load import post_steadily
from features.catalogue import NAMES
from registry.store import Registry
from streams.control.deployments import wait_until_deployed
from streams.gateway.sockets import allow_many_connections
from streams.kafka.link import open_link
from tests.registry.policies import random_policy
from tutorloop.client import Client
from tutorloop.settings import Settings
from tutorloop.stack.processes import free_port
from tutorloop.stack.supervisor import local_stack

STUDENTS = 1000
PAUSE_S = 0.004
"""Between requests that are sent one at a time, so that each finds the stack idle."""
HELD_P99_MS = 250
OVERLOAD = 10
HEADERS = {"Content-Type": "application/json"}
Turn = list[dict[str, Any]]


def run(rate: int = 1000, seconds: int = 20, samples: int = 600) -> dict[str, Any]:
    allow_many_connections()
    turns = _turns()
    with _stack() as settings:
        uvloop.run(_steady_gateway(settings, turns, rate, 10))  # lets the JVM compile, and fills the states
        singly = _one_at_a_time(settings, turns, samples)
        direct = _steady_kafka(settings, turns, rate, seconds // 2)
        gateway = uvloop.run(_steady_gateway(settings, turns, rate, seconds))
        overload = uvloop.run(_steady_gateway(settings, turns, OVERLOAD * rate, 3))
    return {
        "added_median_ms": singly["gateway"]["p50_ms"] - singly["kafka"]["p50_ms"],
        "added_median_at_rate_ms": gateway["p50_ms"] - direct["p50_ms"],
        "rate": rate,
        "rate_held": gateway["answered"] == rate * seconds and gateway["p99_ms"] < HELD_P99_MS,
        "one_at_a_time": singly,
        "at_rate": {"kafka": direct, "gateway": gateway},
        "overload": {"rate": OVERLOAD * rate, **overload},
    }


@contextmanager
def _stack() -> Iterator[Settings]:
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("TUTORLOOP_", "MLFLOW_TRACKING"))]:
            del os.environ[name]
        os.environ.update({f"TUTORLOOP_{name}_PORT": str(free_port()) for name in ("KAFKA", "GATEWAY")})
        settings = Settings(TUTORLOOP_HOME=Path(folder))
        registry = Registry(settings.tracking_uri)
        registry.set_alias("default", "champion", registry.register("default", random_policy(NAMES, hidden=(128,) * 4)))
        with local_stack(settings, lambda _: None, ("worker", "sink", "gateway")):
            uvloop.run(_deployed(settings))
            gc.freeze()  # a collection over MLflow's modules would be timed as latency
            yield settings


async def _deployed(settings: Settings) -> None:
    async with open_link(settings.kafka) as link:
        await wait_until_deployed(link.cluster, settings.home.study("default"), champion=1)


def _turns() -> Iterator[Turn]:
    for n in count():
        who = {"student": f"s{n % STUDENTS}", "time": time.time()}
        yield [
            {"id": f"e{n}", **who, "type": "shown", "decision": f"r{n - STUDENTS}", "action": "PS"},
            {"id": f"a{n}", **who, "type": "attempt", "correct": n % 3 > 0, "skills": [f"k{n % 7}"]},
            {"id": f"r{n}", **who, "type": "decision_request", "problem": f"p{n // STUDENTS}", "allowed": ["WE", "PS"]},
        ]


class _Kafka:
    def __init__(self, settings: Settings) -> None:
        kafka = settings.kafka
        common = {"bootstrap.servers": kafka.broker, "socket.nagle.disable": True}
        self._events = kafka.topic("events")
        self._producer = Producer(common | {"enable.idempotence": True, "linger.ms": 0, "partitioner": "murmur2"})
        self._consumer = Consumer(common | {"group.id": "unused", "enable.auto.commit": False})
        replies = [TopicPartition(kafka.topic("decisions"), number) for number in range(kafka.partitions)]
        for where in replies:
            where.offset = self._consumer.get_watermark_offsets(where, 10)[1]
        self._consumer.assign(replies)

    def close(self) -> None:
        self._producer.flush(10)
        self._consumer.close()

    def send(self, turn: Turn) -> None:
        for event in turn:
            self._producer.produce(self._events, json.dumps(event), event["student"])
        self._producer.poll(0)

    def next_reply(self) -> str:
        if not (record := self._consumer.poll(30)):
            raise TimeoutError("no worker answered")
        return json.loads(record.value())["id"]

    def ask(self, turn: Turn) -> None:
        self.send(turn)
        while self.next_reply() != turn[-1]["id"]:
            pass


def _one_at_a_time(settings: Settings, turns: Iterator[Turn], samples: int) -> dict[str, dict[str, float]]:
    """The routes take turns, request by request, so that they meet the same noise."""

    def post(turn: Turn) -> None:
        connection.request("POST", "/v1/decisions", json.dumps(turn).encode(), HEADERS)
        assert json.loads(connection.getresponse().read())["model_version"] == 1

    def decide(turn: Turn) -> None:
        student = client.student(turn[0]["student"])
        for event in turn[:-1]:
            student.send(**event)
        assert not student.decide(**turn[-1]).is_fallback

    with (
        closing(_Kafka(settings)) as kafka,
        closing(HTTPConnection("127.0.0.1", settings.gateway_port)) as connection,
        Client(f"http://127.0.0.1:{settings.gateway_port}", timeout_s=30) as client,
    ):
        routes: dict[str, Callable[[Turn], None]] = {"kafka": kafka.ask, "gateway": post, "python_client": decide}
        times_s: dict[str, list[float]] = {name: [] for name in routes}
        for _ in range(samples):
            for name, ask in routes.items():
                time.sleep(PAUSE_S)
                turn, start = next(turns), time.perf_counter()
                ask(turn)
                times_s[name].append(time.perf_counter() - start)
    return {name: _percentiles(times) for name, times in times_s.items()}


def _steady_kafka(settings: Settings, turns: Iterator[Turn], rate: int, seconds: int) -> dict[str, Any]:
    def collect() -> list[float]:
        return [-due.pop(kafka.next_reply()) + time.perf_counter() for _ in range(rate * seconds)]

    due: dict[str, float] = {}
    with closing(_Kafka(settings)) as kafka, ThreadPoolExecutor(1) as pool:
        kafka.ask(next(turns))
        times_s, start = pool.submit(collect), time.perf_counter()
        for n in range(rate * seconds):
            time.sleep(max(start + n / rate - time.perf_counter(), 0))
            turn = next(turns)
            due[turn[-1]["id"]] = start + n / rate
            kafka.send(turn)
        return _steadiness(times_s.result())


async def _steady_gateway(settings: Settings, turns: Iterator[Turn], rate: int, seconds: int) -> dict[str, Any]:
    bodies = (json.dumps(turn).encode() for turn in turns)
    outcomes = await post_steadily(settings.gateway_port, "/v1/decisions", bodies, rate, seconds)
    statuses = Counter(status for status, _ in outcomes)
    return _steadiness([time_s for status, time_s in outcomes if status == "200"]) | {"statuses": dict(statuses)}


def _steadiness(times_s: list[float]) -> dict[str, Any]:
    """A growing queue shows as a last tenth that is slower than the whole."""
    if not times_s:
        raise TimeoutError("no request was answered; is the machine busy?")
    last_tenth_ms = 1000 * statistics.median(times_s[-len(times_s) // 10 :])
    return {"answered": len(times_s), **_percentiles(times_s), "last_tenth_p50_ms": last_tenth_ms}


def _percentiles(times_s: list[float]) -> dict[str, float]:
    return {f"p{percent}_ms": 1000 * float(np.percentile(times_s, percent)) for percent in (50, 99)}
