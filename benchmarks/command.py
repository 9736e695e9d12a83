"""Runs a `tutorloop` command as a user would, and measures the whole process, start-up included."""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tutorloop.stack.processes import TUTORLOOP


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: int


def run_command(home: Path, *arguments: object) -> Cost:
    started, command = time.perf_counter(), [*TUTORLOOP, *map(str, arguments)]
    process = subprocess.Popen(command, env=os.environ | {"TUTORLOOP_HOME": str(home)}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, round(usage.ru_maxrss / 1024))
