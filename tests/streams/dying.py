"""Runs a service that kills itself after one step of a commit: `python -m tests.streams.dying SERVICE STEP`."""

import os
import signal
import sys
from functools import partial

from features.warehouse import Batch
from features.warehouse.batches import Batches
from registry.store import Registry
from streams import app as worker
from tutorloop.cli import app

SINK_STEPS = {1: (Batch, "add"), 2: (Batches, "_seal"), 3: (os, "rename"), 4: (Batches, "publish")}
TRAINER_STEPS = {1: (Registry, "_log"), 2: (Registry, "register")}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(owner, name):
    original = getattr(owner, name)

    def last(*arguments, **options):
        original(*arguments, **options)
        die()

    setattr(owner, name, last if name != "_seal" else staticmethod(last))


if __name__ == "__main__":
    service, step = sys.argv[1], int(sys.argv[2])
    if service == "worker":
        worker.Worker = partial(worker.Worker, after_step=lambda reached: reached == step and die())
    else:
        die_after(*{"sink": SINK_STEPS, "trainer": TRAINER_STEPS}[service][step])
    app([service])
