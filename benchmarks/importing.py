"""Times `tutorloop import` on a simulated class's JSON Lines, then a repeat of it and a query."""

import json
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.command import run_command
from tutorloop.simulation import drivers
from tutorloop.simulation.cohort import Cohort

AT_ONCE = 500


def run(events: int = 1_000_000) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        log, home = Path(folder) / "log.jsonl", Path(folder) / "home"
        students, written = write_log(log, events)
        run_command(home, "sql", "SELECT 1")
        first, again = (run_command(home, "import", log)._asdict() for _ in range(2))
        query = run_command(home, "sql", "SELECT type, count(*) FROM events GROUP BY ALL")._asdict()
    return {
        "events": written,
        "students": students,
        "import": first | {"events_per_s": round(written / first["seconds"])},
        "import_again": again,
        "sql": query,
    }


def write_log(path: Path, events: int) -> tuple[int, int]:
    """Classes of 500 who work at the same time, each a copy of the first under new ids."""
    simulated = sorted(drivers.log(Cohort(students=AT_ONCE)), key=itemgetter("student"))
    own_logs = [list(own) for _, own in groupby(simulated, itemgetter("student"))]
    mixed = [event for moment in zip_longest(*own_logs) for event in moment if event]
    text = "".join(json.dumps(event | {"student": f"CLASS-{event['student']}"}) + "\n" for event in mixed)
    classes = -(-events // len(mixed))
    with path.open("w") as file:
        for number in range(classes):
            file.write(text.replace("CLASS", f"c{number}"))
    return classes * AT_ONCE, classes * len(mixed)
