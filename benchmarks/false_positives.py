"""How often the report finds a difference between arms that were taught alike."""

from functools import cache
from random import Random

import pandas as pd

from features.contract.study import Study
from tutorloop.design.blocks import draw_blocks
from tutorloop.report.analysis import Analysis
from tutorloop.report.sample import Sample
from tutorloop.simulation.cohort import CLASS_SIZE, Cohort
from tutorloop.simulation.drivers import at_random
from tutorloop.simulation.student import Student

SHARES = {"a": 30, "b": 30, "c": 23}


@cache
def _taught_alike(students: int) -> pd.DataFrame:
    taught = [Student(Cohort(students), number, at_random) for number in range(students)]
    for student in taught:
        next(student.attend())
    rows = [(student.name, student.class_id, student.pretest, student.posttest) for student in taught]
    return pd.DataFrame(rows, columns=["student", "class", "pretest", "posttest"])


def false_positive_rate(studies: int, students: int, *, by_class: bool, pool: int = 20_000) -> float:
    """The share of three-arm studies, all taught alike, whose report calls some arm higher or lower than another.

    Each study draws its classes from one pool of simulated students, and its arms as `assign` does.
    """
    rng, everyone = Random(1), _taught_alike(pool)
    study = Study(assign_by="class" if by_class else "student")
    classes, alarms = list(everyone["class"].unique()), 0
    for _ in range(studies):
        rows = everyone[everyone["class"].isin(rng.sample(classes, -(-students // CLASS_SIZE)))].head(students)
        units = rows[study.assign_by]
        allocations = draw_blocks(rows["pretest"].groupby(units).mean().to_dict(), SHARES, rng)
        rows = rows.assign(unit=units, arm=[allocations[unit].arm for unit in units], stage="analysed").dropna()
        findings = Analysis(Sample(study, rows, ["posttest"], [], [], True, [])).findings
        alarms += any(finding.verdict in ("higher", "lower") for finding in findings)
    return alarms / studies


def run(studies: int = 2000) -> dict[str, float]:
    return {
        "83 students": false_positive_rate(studies, 83, by_class=False),
        "8 classes": false_positive_rate(studies, 8 * CLASS_SIZE, by_class=True),
        "30 classes": false_positive_rate(studies, 30 * CLASS_SIZE, by_class=True),
    }
