"""Reads a study from the warehouse as one row a student."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from features.contract.errors import UserError
from features.contract.study import Study
from features.timing import MAX_WORKING_GAP_S, SESSION_GAP_S
from tutorloop.rows import Record, records

NO_ARM = "(no arm)"
STAGES = ("excluded", "in_progress", "dropped", "no_pretest", "analysed")

_STUDENTS = """
WITH taught AS (
    SELECT student, count_if(action = 'PS')::INT AS "PS", count_if(action = 'WE')::INT AS "WE",
           count_if(action = 'FWE')::INT AS "FWE",
           count_if(action = 'elicit')::INT AS elicit, count_if(action = 'tell')::INT AS tell,
           avg(critical::INT) FILTER (level = 'problem' AND len(allowed) > 1) AS critical_problem_share,
           avg(critical::INT) FILTER (level = 'step' AND len(allowed) > 1) AS critical_step_share
    FROM transitions WHERE study = $study AND action IS NOT NULL GROUP BY student
), gaps AS (
    SELECT student, type, epoch(time - lag(time) OVER (PARTITION BY student ORDER BY time)) AS gap
    FROM events JOIN episodes USING (study, student)
    WHERE study = $study AND type NOT IN ('score', 'enrol') AND phase IS DISTINCT FROM 'test'
      AND coalesce(time <= posttest_at, true)
), worked AS (
    SELECT student, count_if(type = 'hint')::INT AS hints,
           sum(least(gap, $longest_gap)) FILTER (gap <= $session_gap) / 60 AS minutes
    FROM gaps GROUP BY student
)
SELECT student, arm, class_id, stratum, status, excluded, started IS NOT NULL AS attended, pretest, posttest,
       taught.* EXCLUDE (student), hints, minutes
FROM episodes LEFT JOIN taught USING (student) LEFT JOIN worked USING (student)
WHERE study = $study AND consent ORDER BY student
"""
_SCORES = """
SELECT student, test, score, score / coalesce(max_score, 1) AS share,
       bool_and(max_score IS NOT NULL OR score BETWEEN 0 AND 1) OVER (PARTITION BY test) AS scaled
FROM scores WHERE study = $study
"""
_SERVED = """
SELECT arm, model, model_version AS version, count(*) AS decisions FROM stored.decisions
WHERE study = $study AND arm IS NOT NULL AND student IN (SELECT student FROM episodes WHERE study = $study AND consent)
GROUP BY ALL ORDER BY ALL
"""
_ACTIVITY = ("PS", "WE", "FWE", "elicit", "tell", "hints", "minutes", "critical_problem_share", "critical_step_share")


@dataclass(frozen=True)
class Sample:
    study: Study
    students: pd.DataFrame
    """`arm`, `unit`, `stage`, `stratum`, `excluded`, `pretest`, `posttest`, and a column for each other measure."""
    tests: list[str]
    """The post-tests, the main one first."""
    gains: list[str]
    activity: list[str]
    scores_are_shares: bool
    served: list[Record]
    """How many decisions each model version made in each arm."""

    @property
    def by_class(self) -> bool:
        return self.study.assign_by == "class"

    @property
    def arms(self) -> list[str]:
        """Those with students, in the study file's order."""
        found = set(self.students["arm"])
        return [*(arm for arm in self.study.arms if arm in found), *sorted(found - set(self.study.arms))]

    @property
    def measures(self) -> list[str]:
        names = ["pretest", *self.tests, *self.gains, *self.activity]
        return [name for name in names if self.students[name].notna().any()]


def read_sample(connection: DuckDBPyConnection, study: Study) -> Sample:
    limits = {"longest_gap": MAX_WORKING_GAP_S, "session_gap": SESSION_GAP_S}
    students = connection.execute(_STUDENTS, {"study": study.name} | limits).df()
    if students.empty:
        raise UserError(
            f"study {study.name} has no students to report on; name another with --study, or import its scores"
        )
    if students["posttest"].isna().all() and (students["status"] == "complete").any():
        raise UserError(f"study {study.name} has a decision table's rewards, but no test scores; import a score table")
    students = students.astype(dict.fromkeys(("pretest", "posttest", *_ACTIVITY), float))
    scores = connection.execute(_SCORES, {"study": study.name}).df()
    main = scores["test"].isin([study.reward.pretest, study.reward.posttest])
    shares = bool(scores["scaled"][main].all())
    tests = ["posttest", *_add_further_tests(students, scores[~main], shares)]
    students["arm"] = students["arm"].fillna(NO_ARM if students["arm"].notna().any() else "all")
    students["unit"] = _units(students, study)
    students["stage"] = _stages(students)
    gains = _add_gains(students, tests, study, shares)
    activity = [name for name in _ACTIVITY if students[name].fillna(0).any()]
    rank = {arm: position for position, arm in enumerate(study.arms)}
    students = students.sort_values("arm").sort_values("arm", key=lambda arms: arms.map(rank), kind="stable")
    return Sample(study, students, tests, gains, activity, shares, records(connection, _SERVED, study=study.name))


def _add_further_tests(students: pd.DataFrame, scores: pd.DataFrame, shares: bool) -> list[str]:
    names = []
    for test, rows in scores.groupby("test"):
        names.append(name := f"{test} test" if test in {*students.columns, "unit", "stage", "gain"} else str(test))
        values = rows.set_index("student")["share" if shares and rows["scaled"].all() else "score"]
        students[name] = students["student"].map(values)
    return names


def _units(students: pd.DataFrame, study: Study) -> "pd.Series[str]":
    if study.assign_by == "student":
        return students["student"]
    if students["class_id"].isna().all():
        raise UserError(f"study {study.name} assigns by class, and no student has one; give the table a class column")
    return students["class_id"].fillna("student " + students["student"])


def _stages(students: pd.DataFrame) -> np.ndarray:
    """A score table is final: where nobody was seen in the tutor, a missing post-test is attrition."""
    tested = students["posttest"].notna()
    running = students["attended"].any() or not tested.any()
    conditions = {
        "excluded": students["status"] == "excluded",
        "no_pretest": tested & students["pretest"].isna() & students["pretest"].notna().any(),
        "analysed": tested,
        "in_progress": students["status"].isin(["active", "awaiting_outcome"]) & running,
    }
    return np.select(list(conditions.values()), list(conditions), "dropped")


def _add_gains(students: pd.DataFrame, tests: list[str], study: Study, shares: bool) -> list[str]:
    """The plain gain, and for each post-test on the pretest's scale, the study's normalised gain."""
    gains = {"gain": students["posttest"] - students["pretest"]}
    if shares:
        formula = "nlg" if study.reward.outcome == "nlg" else "sqrt_nlg"
        room = (1 - students["pretest"]).where(students["pretest"] < 1) ** (1 if formula == "nlg" else 0.5)
        scaled = [test for test in tests if test == "posttest" or students[test].max() <= 1]
        gains |= {f"{test} {formula}": (students[test] - students["pretest"]) / room for test in scaled}
    students[list(gains)] = pd.DataFrame(gains)
    return list(gains)
