"""Three semesters in a row on the simulated class: each trains on all before it, and starts from their champion."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.simulated import recording_teacher, store_ledger
from features.warehouse import Warehouse
from features.warehouse.home import Home
from registry.serving.deployment import CHAMPION
from registry.store import Registry
from registry.teacher import Teacher
from trainer.pipeline import train
from tutorloop.design.study_file import create_study_file
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.drivers import oracle, teach, true_gain

YARDSTICK_STUDENTS = 500


def semesters(home: Home, cohort: Cohort, count: int = 3) -> list[dict[str, Any]]:
    """A challenger is promoted unless it is `worse`. `share` is 0 for random teaching and 1 for the oracle."""
    registry, results, previous = Registry(f"sqlite:///{home.folder() / 'mlflow.db'}"), [], None
    for number in range(1, count + 1):
        study = home.study(create_study_file(home, f"semester-{number}", after=previous, simulated=True).stem)
        serving = registry.first_with(CHAMPION, study.lineage)
        policies = {CHAMPION: registry.policy(*serving)} if serving else {}
        taught = teach(replace(cohort, study=study), (teacher := recording_teacher(study, policies)).send)
        store_ledger(Warehouse(home), teacher)
        yardstick = replace(cohort, students=YARDSTICK_STUDENTS, seed=0)
        floor, ceiling = true_gain(yardstick), true_gain(yardstick, choice=oracle)
        gain = true_gain(yardstick, Teacher(yardstick.study, policies).send)
        version = train(Warehouse(home), registry, study).version
        if (verdict := registry.tags(study.name, version)["verdict"]) != "worse":
            registry.set_alias(study.name, CHAMPION, version)
        observed = fmean(student.posttest - student.pretest for student in taught if student.posttest is not None)
        results.append(
            {"taught_by": serving[0] if serving else "random", "observed_gain": observed, "true_gain": gain}
            | {"share": (gain - floor) / (ceiling - floor), "challenger": verdict}
        )
        previous = study.name
    return results


def run(students: int = 500, effect: float = 2.0, seeds: int = 3) -> dict[str, Any]:
    results = {}
    for seed in range(1, seeds + 1):
        with TemporaryDirectory() as folder:
            found = semesters(Home(Path(folder)), Cohort(students, seed, effect))
        results[f"seed {seed}"] = {f"semester {number}": row for number, row in enumerate(found, start=1)}
    return results
