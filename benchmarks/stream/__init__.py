"""One worker against Bytewax, Quix Streams and stock Faust: the same broker, events, validation, features and model."""

import sys
from typing import Any

from benchmarks.stream.latency import fastest_rate, latencies
from benchmarks.stream.rig import ENGINES, local_broker
from benchmarks.stream.throughput import throughputs

SIZES = (1_000, 50_000)
LATENCY_RATE = 2_000


def run(
    events: int = 3_000_000, seconds: int = 20, engines: str = ",".join(ENGINES), parts: str = "throughput,latency,rate"
) -> dict[str, Any]:
    chosen, result = engines.split(","), {}
    with local_broker() as broker:
        if "throughput" in parts:
            rates = {str(size): throughputs(broker, chosen, size, events, seconds) for size in SIZES}
            peers = [engine for engine in chosen if engine != "tutorloop"]
            ratios = {f"vs_{peer}": min(rate["tutorloop"] / rate[peer] for rate in rates.values()) for peer in peers}
            result |= {"ratios": ratios, "events_per_s": rates}
            print(result, file=sys.stderr)
        if "latency" in parts:
            result["latency_ms"] = {engine: latencies(broker, engine, LATENCY_RATE, seconds) for engine in chosen}
            result["latency_ms"]["tutorloop_forwarded"] = latencies(broker, "tutorloop", LATENCY_RATE, seconds, "crc32")
            print(result["latency_ms"], file=sys.stderr)
        if "rate" in parts:
            result["highest_rate_with_p99_under_50_ms"] = {engine: fastest_rate(broker, engine) for engine in chosen}
    return result
