"""The mastery estimate against pyBKT, on the first tries of held-out students in logs that you have downloaded.

A file is any log that `tutorloop import` reads, a `preprocessed_data*.csv` of
theophilee/learner-performance-prediction, or LKT's `largerawsample.rda`. docs/mastery.md says how to install pyBKT.
"""

import sys
import timeit
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from features.contract.events import WORK
from features.counters import ELICITED, RIGHT_FIRST, UNTRIED
from features.logs.readers.inputs import Options, ReadReport
from features.logs.readers.log import read_events
from features.mastery import new_mastery, observe
from features.mastery_fit import fit_easiness, predict_first_tries
from features.steps import OpenSteps, advance_step

COLUMNS = ["student", "skill", "correct"]
PREPROCESSED_HEADER = b"user_id\titem_id\ttimestamp\tcorrect\tskill_id"
LEAST_CHANCE = 0.01
"""Every side's predictions are kept this far from 0 and 1, which pyBKT reaches on rare skills."""
CALIBRATION_BINS = 10
THRESHOLDS = (0.8, 0.85, 0.9)


def run(*files: str, folds: int = 5, restarts: int = 5, seed: int = 0, pybkt: bool = True) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for file in files:
        results[file] = _compare(read_first_tries(Path(file)), folds, restarts if pybkt else 0, seed)
        print(file, results[file], file=sys.stderr)
    return results | {"observe_us": {f"{skills} skills": _observe_us(skills) for skills in (10, 100, 1000)}}


def read_first_tries(path: Path) -> pd.DataFrame:
    """First tries that name a skill, each student's in order."""
    with path.open("rb") as file:
        preprocessed = file.readline().strip() == PREPROCESSED_HEADER
    if preprocessed:
        tries = pd.read_csv(path, sep="\t")[["user_id", "skill_id", "correct"]].set_axis(COLUMNS, axis=1)
    else:
        tries = _lkt_trials(path) if path.suffix == ".rda" else pd.DataFrame(_logged_first_tries(path), columns=COLUMNS)
    return tries.astype({"student": str, "skill": str, "correct": int}).reset_index(drop=True)


def _lkt_trials(path: Path) -> pd.DataFrame:
    """Each graded trial is one try, with no second."""
    import pyreadr

    (trials,) = pyreadr.read_r(path).values()
    graded = trials[trials["Outcome"] != "STUDY"].sort_values(["Anon.Student.Id", "Time"], kind="stable")
    columns = graded["Anon.Student.Id"], graded["KC..Default."], graded["Outcome"] == "CORRECT"
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))


def _logged_first_tries(path: Path) -> Iterator[tuple[str, str, bool]]:
    """pyBKT takes one skill a step, so both sides get the first."""
    open_steps: defaultdict[str, OpenSteps] = defaultdict(dict)
    for event in read_events([path], Options(), ReadReport()):
        student, kind = event["student"], event["type"]
        if kind in ("problem_start", "restart") or event.get("action") in ("PS", "WE", "FWE"):
            open_steps[student].clear()
        elif kind in WORK:
            flags = advance_step(open_steps[student], event, first_in_problem=False)
            is_try = kind == "attempt" or (kind == "hint" and event.get("asked") is not False)
            if is_try and flags & (ELICITED | UNTRIED) and event.get("skills"):
                yield student, event["skills"][0], bool(flags & RIGHT_FIRST)


def _compare(tries: pd.DataFrame, folds: int, restarts: int, seed: int) -> dict[str, Any]:
    student, names = pd.factorize(tries["student"], sort=True)
    if len(names) < folds:
        raise SystemExit(f"{len(names)} students have a first try on a named skill; {folds} folds need {folds}")
    fold = (np.random.default_rng(seed).permutation(len(names)) % folds)[student]
    chances: defaultdict[str, np.ndarray] = defaultdict(lambda: np.empty(len(tries)))
    for held_out in (fold == each for each in range(folds)):
        train, test = tries[~held_out], tries[held_out]
        chances["unfitted"][held_out] = predict_first_tries(**_arrays(test))
        chances["fitted"][held_out] = predict_first_tries(**_arrays(test), easiness=fit_easiness(**_arrays(train)))
        for name, forgets in (("pybkt_plain", False), ("pybkt_forgets", True)) if restarts else ():
            # pyBKT's compiled E step never frees its arrays, so each fit gets a process of its own.
            with get_context("fork").Pool(1) as pool:
                chances[name][held_out] = pool.apply(_pybkt_chances, (train, test, forgets, restarts, seed))
    correct = tries["correct"].to_numpy()
    clipped = {name: np.clip(chance, LEAST_CHANCE, 1 - LEAST_CHANCE) for name, chance in chances.items()}
    scores = {name: _scores(chance, correct) for name, chance in clipped.items()}
    if restarts:
        # Choosing on the held-out students can only favour pyBKT.
        best = min(("pybkt_plain", "pybkt_forgets"), key=lambda name: scores[name]["log_loss"])
        for name in ("unfitted", "fitted"):
            excess = _log_losses(clipped[name], correct) - _log_losses(clipped[best], correct)
            scores[name] |= {"log_loss_over_pybkt": excess.mean(), "its_se": _clustered_se(excess, student)}
    return {"students": len(names), "skills": tries["skill"].nunique(), "first_tries": len(tries), **scores}


def _arrays(tries: pd.DataFrame) -> dict[str, Any]:
    return {"students": tries["student"], "skills": tries["skill"], "credits": tries["correct"]}


def _pybkt_chances(train: pd.DataFrame, test: pd.DataFrame, forgets: bool, restarts: int, seed: int) -> np.ndarray:
    """Where pyBKT has no answer, as for a skill that it never met, it gets the training students' success rate."""
    from pyBKT.models import Model

    # pyBKT reads skill names as regular expressions.
    codes = {name: f"skill{code}" for code, name in enumerate(train["skill"].unique())}

    def as_assistments(tries: pd.DataFrame) -> pd.DataFrame:
        columns = {"user_id": tries["student"], "skill_name": tries["skill"].map(codes), "correct": tries["correct"]}
        return pd.DataFrame({"order_id": tries.index, **columns}).dropna()

    model = Model(seed=seed, num_fits=restarts, parallel=False)
    model.fit(data=as_assistments(train), forgets=forgets)
    predicted = model.predict(data=as_assistments(test))["correct_predictions"]
    return predicted.reindex(test.index).fillna(train["correct"].mean()).to_numpy()


def _scores(chance: np.ndarray, correct: np.ndarray) -> dict[str, Any]:
    right, wrong = correct.sum(), (1 - correct).sum()
    binned_residuals = np.bincount((chance * CALIBRATION_BINS).astype(int), correct - chance)
    return {
        "auc": (rankdata(chance) @ correct - right * (right + 1) / 2) / (right * wrong),
        "rmse": np.sqrt(np.mean((chance - correct) ** 2)),
        "log_loss": _log_losses(chance, correct).mean(),
        "calibration_error": np.abs(binned_residuals).sum() / len(correct),
        **{f"from_{threshold}": _from_threshold(chance >= threshold, correct) for threshold in THRESHOLDS},
    }


def _from_threshold(reached: np.ndarray, correct: np.ndarray) -> dict[str, float | None]:
    return {"share_of_tries": reached.mean(), "share_right": correct[reached].mean() if reached.any() else None}


def _log_losses(chance: np.ndarray, correct: np.ndarray) -> np.ndarray:
    return -np.log(np.where(correct, chance, 1 - chance))


def _clustered_se(values: np.ndarray, cluster: np.ndarray) -> float:
    """The standard error of the mean."""
    totals = np.bincount(cluster, values - values.mean())
    return np.sqrt(len(totals) * totals.var(ddof=1)) / len(values)


def _observe_us(skills: int, calls: int = 20_000) -> float:
    """The best of several runs, on the skill that takes longest to find."""
    record = new_mastery()
    for skill in range(1, skills + 1):
        observe(record, skill, 0.0, 1.0, True)
    timer = timeit.Timer("observe(record, 1, 0.0, 1.0, True)", globals={"observe": observe, "record": record})
    return min(timer.repeat(25, calls)) / calls * 1e6
