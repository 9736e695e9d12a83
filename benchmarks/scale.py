"""CPU from one worker to four, memory per student, recovery from a kill, and queries after a semester of writes."""

import asyncio
import signal
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from statistics import median
from typing import Any

import psutil
from msgspec import json, msgpack

from benchmarks.command import run_command
from benchmarks.simulated import recording_teacher, store_ledger
from benchmarks.stream import workload
from benchmarks.stream.rig import Broker, Topics, local_broker
from benchmarks.stream.throughput import wait_for_replies
from features.state import StudentState
from features.warehouse import Warehouse
from features.warehouse.batches import TURN_S
from features.warehouse.home import Home
from registry.teacher import Teacher
from streams.kafka.link import open_link
from streams.sink import STORE_EVERY_S
from tutorloop.stack.processes import Process


def run(students: int = 100_000, parts: str = "workers,memory,recovery,warehouse") -> dict[str, Any]:
    with local_broker() as broker:
        measures: dict[str, Callable[[], dict[str, Any]]] = {
            "workers": partial(_workers, broker),
            "memory": _memory,
            "recovery": partial(_recovery, broker, students),
            "warehouse": partial(_warehouse, Home(broker.scratch / "semester")),
        }
        results = {}
        for name in parts.split(","):
            results[name] = measures[name]()
            print(name, results[name], file=sys.stderr)
        return results


def _teach(topics: Topics, worker: Process, students: int, events: int) -> None:
    topics.load(students, events)
    wait_for_replies(topics, worker, events // workload.CYCLE)


def _workers(broker: Broker, students: int = 10_000, events: int = 1_500_000) -> dict[str, float]:
    cost = {}
    for count in (1, 4):
        topics = broker.topics()
        topics.deploy(1)
        with ExitStack() as running:
            workers = [running.enter_context(topics.running("tutorloop")) for _ in range(count)]
            for worker in workers:
                worker.wait_until_ready()
            time.sleep(3)  # for the last rebalance
            before = _cpu_s(workers)
            _teach(topics, workers[0], students, events)
            cost[count] = (_cpu_s(workers) - before) / events * 1e6
    return {"cpu_us_per_event_1": cost[1], "cpu_us_per_event_4": cost[4], "ratio": cost[4] / cost[1]}


def _cpu_s(workers: list[Process]) -> float:
    return sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in workers)


def _memory(students: int = 100) -> dict[str, dict[str, float]]:
    """What one student's state takes, in a worker's memory and in a checkpoint, as they work on."""
    teacher, events = Teacher(workload.STUDY, {"champion": workload.policy()}), workload.events(students)
    done, result = 0, {}
    for each in (50, 500, 5_000):
        for _ in range(each - done):
            teacher.send(json.decode(event) for _, event, _ in islice(events, students))
        stored, done = msgpack.encode(list(teacher.fold.students.values())), each
        tracemalloc.start()
        held = msgpack.decode(stored, type=list[StudentState])
        memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        result[f"after_{each}_events"] = {
            "memory_kb": memory / len(held) / 1e3,
            "stored_kb": len(stored) / len(held) / 1e3,
        }
    return result


def _resident_mb(worker: Process) -> float:
    return psutil.Process(worker.pid).memory_info().rss / 1e6


def _recovery(broker: Broker, students: int, each: int = 50) -> dict[str, float]:
    """One worker holds everyone and is killed. Its replacement starts at once, as under `tutorloop up`."""
    topics = broker.topics()
    topics.deploy(1)
    with topics.running("tutorloop") as worker:
        worker.wait_until_ready()
        idle = _resident_mb(worker)
        _teach(topics, worker, students, students * each)
        resident = _resident_mb(worker)
        worker.signal(signal.SIGKILL)
        killed = time.monotonic()
        with topics.running("tutorloop"):
            asyncio.run(_ask_every_partition(topics))
            return {
                "students": students,
                "events": students * each,
                "idle_mb": idle,
                "resident_mb": resident,
                "answered_after_s": time.monotonic() - killed,
            }


async def _ask_every_partition(topics: Topics) -> None:
    request = {"type": "decision_request", "id": "after", "time": 1.9e9}
    async with open_link(topics.settings) as link:
        await link.ask([request | {"student": f"student-{number}"} for number in range(200)], timeout_s=300)


def _warehouse(home: Home, writes: int = 3_000, each: int = 300) -> dict[str, float]:
    """The sink's writes and compactions, on a clock that runs as if each write took its two seconds."""
    now = [time.time() - writes * STORE_EVERY_S]
    warehouse, teacher, events = (
        Warehouse(home, lambda: now[0]),
        recording_teacher(workload.STUDY),
        workload.events(1_000),
    )
    most_files = 0
    for write in range(writes):
        teacher.send(json.decode(event) for _, event, _ in islice(events, each))
        store_ledger(warehouse, teacher)
        now[0] += STORE_EVERY_S
        if not write % 10:
            warehouse.compact()
            most_files = max(
                most_files, len(list(warehouse.batches.root.glob(f"{int(now[0] // TURN_S % 2)}/*/*.parquet")))
            )
    command = partial(_command_s, home)
    return {
        "writes": writes,
        "events": writes * each,
        "most_files": most_files,
        "help_s": command("--help"),
        "sql_count_events_s": command("sql", "SELECT count(*) FROM events"),
        "sql_actions_s": command("sql", "SELECT shown, count(*), avg(first_try_rate) FROM decisions GROUP BY 1"),
        "sql_episodes_s": command("sql", "SELECT status, count(*) FROM episodes GROUP BY 1"),
    }


def _command_s(home: Home, *arguments: str) -> float:
    return median(run_command(home.path, *arguments).seconds for _ in range(5))
