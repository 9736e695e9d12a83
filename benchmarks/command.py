"""Times a call, or a `tutorloop` command as a user would run it: the whole process, start-up included."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tutorloop.stack.processes import TUTORLOOP


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: int


def run_command(home: Path, *arguments: object) -> Cost:
    started, command = time.perf_counter(), [*TUTORLOOP, *map(str, arguments)]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("TUTORLOOP_", "MLFLOW_"))}
    process = subprocess.Popen(command, env=env | {"TUTORLOOP_HOME": str(home)}, stdout=subprocess.DEVNULL)
    peak_kb = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        # The usage's own peak would count this process, from which the child was forked.
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak_kb = int(found[1])
        time.sleep(0.005)
    process.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, round(peak_kb / 1024))


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
