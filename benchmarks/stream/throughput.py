"""Events a second through a backlog, read off the replies' timestamps."""

import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.command import run_command
from benchmarks.simulated import store_study
from benchmarks.stream import workload
from benchmarks.stream.rig import Broker, Topics, listens, metric, require_running
from features.warehouse.home import Home
from tutorloop.stack.processes import Process

WARM_UP_S = 2


def throughputs(broker: Broker, engines: list[str], students: int, events: int, seconds: int) -> dict[str, float]:
    """Each engine runs for `seconds` or until the events run out."""
    shared, rates = broker.topics(), {}
    if engines != ["tutorloop"]:
        shared.load(students, events)
    for engine in engines:
        topics = broker.topics()
        if engine == "tutorloop":
            topics.deploy(1)
            topics.load(students, events)
        with topics.running(engine, shared) as process:
            wait_for_replies(topics, process, events // workload.CYCLE, seconds)
        rates[engine] = _rate(topics)
        print(f"{students:,} students: {engine} {rates[engine]:,.0f} events a second", file=sys.stderr)
        if engine == "tutorloop":
            rates["tutorloop_sink"] = _sink_rate(topics)
            rates["tutorloop_import"] = _import_rate(broker.scratch / f"import-{students}", students, events)
    return rates


def wait_for_replies(topics: Topics, process: Process, replies: int, seconds: float = 3600) -> None:
    """The time counts from the first reply."""
    deadline = time.monotonic() + 3600
    while (count := topics.count("decisions")) < replies and time.monotonic() < deadline:
        require_running(process)
        if count:
            deadline = min(deadline, time.monotonic() + seconds)
        time.sleep(1)


def _rate(topics: Topics) -> float:
    reader, total, times = topics.replies(), topics.count("decisions"), []
    while len(times) < total:
        times += [reply.timestamp()[1] / 1000 for reply in reader.consume(10_000, 0.2)]
    reader.close()
    steady = np.array(times)[np.array(times) >= min(times) + min(WARM_UP_S, (max(times) - min(times)) / 5)]
    return workload.CYCLE * len(steady) / float(np.ptp(steady))


def _import_rate(folder: Path, students: int, events: int) -> float:
    """`tutorloop import` on the same events and study, from its start until they are in the warehouse."""
    store_study(Home(folder), workload.STUDY)
    with (log := folder / "log.jsonl").open("wb") as file:
        file.writelines(event + b"\n" for _, event, _ in islice(workload.events(students), events))
    return events / run_command(folder, "import", log).seconds


def _sink_rate(topics: Topics) -> float:
    """From when the sink listens until it has stored the ledger that the worker left."""
    first_seen: dict[float, float] = {}
    with topics.running("sink") as sink:
        while not listens(sink):
            require_running(sink)
            time.sleep(0.02)
        start = time.monotonic()
        while not any(first_seen) or time.monotonic() < max(first_seen.values()) + 10:
            require_running(sink)
            first_seen.setdefault(metric(sink, 'tutorloop_stored_rows_total{table="events"}'), time.monotonic())
            time.sleep(0.1)
    return max(first_seen) / (max(first_seen.values()) - start)
