"""The processor time of the console's pages and the report, on a large simulated class and on a tenth of it."""

import asyncio
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp.test_utils import TestClient, TestServer

from benchmarks.semesters import store
from features.warehouse import Warehouse
from registry.deployment import CHAMPION
from registry.store import Registry
from registry.teacher import Teacher
from trainer.pipeline import train
from tutorloop.console.server import application
from tutorloop.report.page import write_report
from tutorloop.settings import Settings
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.drivers import teach
from tutorloop.simulation.running import simulated

BATCH = 250
PAGES = ("", "students", "student?student=s2-0007", "decision?id=s2-0007-11", "versions", "critical", "features")


def _teach(settings: Settings, teacher: Teacher, seeds: range) -> None:
    for seed in seeds:
        teach(Cohort(BATCH, seed, effect=2), teacher.send)
        store(settings.home, teacher)


async def _page_seconds(settings: Settings) -> dict[str, float]:
    async def load(page: str) -> float:
        start = time.process_time()
        await (await client.get(f"/{page}", raise_for_status=True)).read()
        return time.process_time() - start

    async with TestClient(TestServer(application(settings))) as client:
        return {page.partition("?")[0] or "live": median([await load(page) for _ in range(3)]) for page in PAGES}


def _measure(settings: Settings) -> dict[str, Any]:
    home, start = settings.home, time.process_time()
    write_report(home, home.study("demo"), home.path / "report.html")
    seconds = {"report": time.process_time() - start} | asyncio.run(_page_seconds(settings))
    with Warehouse(home).connect() as connection:
        [(events,)] = connection.execute("SELECT count(*) FROM stored.events").fetchall()
    return {"events": events, "seconds": seconds}


def run(students: int = 5000) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        settings = Settings(TUTORLOOP_HOME=Path(folder), MLFLOW_TRACKING_URI=None)
        study, registry = simulated(settings.home, "demo"), Registry(settings.tracking_uri)
        _teach(settings, Teacher(study), range(1, 2))
        version = train(Warehouse(settings.home), registry, study).version
        teacher, batches = Teacher(study, {CHAMPION: registry.policy(study.name, version)}), students // BATCH
        _teach(settings, teacher, range(2, tenth := max(3, batches // 10 + 1)))
        small = _measure(settings)
        _teach(settings, teacher, range(tenth, batches + 1))
        return {"small": small, "large": _measure(settings)}
