"""Do the papers' claims hold in the simulated class? Each seed logs a corpus, trains, and teaches a fresh class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from scipy import stats

from benchmarks.simulated import simulated_corpus
from registry.policy import Mode, Policy
from registry.teacher import Teacher
from trainer.papers.induction import fit
from trainer.settings import train_settings
from tutorloop.progress import show_progress
from tutorloop.simulation.cohort import DEMO_EFFECT, Cohort
from tutorloop.simulation.curriculum import simulated_study
from tutorloop.simulation.drivers import at_random, oracle, true_gain

AUSIN_WINNER = {"network": "lstm", "k": 3}
CONTRASTS = [
    ("inferred", "delayed"),
    ("critical_optimal", "critical_suboptimal"),
    ("critical_optimal", "full"),
]


def run(
    seeds: int = 6, students: int = 1148, iterations: int = 5000, effect: float = DEMO_EFFECT, jobs: int = 2
) -> dict[str, Any]:
    """A gain is the share of the way from a random tutor (0) to one that reads students' minds (1)."""
    gains, ecrs = [], []
    with show_progress() as progress:
        for seed in range(1, seeds + 1):
            progress("Seeds", (seed - 1) / seeds)
            policies, ecr = _induce(Cohort(students, seed, effect), iterations, jobs)
            gains.append(
                _gains(policies, Cohort(400, 1000 + seed, effect, study=simulated_study(serving={"exploration": 0})))
            )
            ecrs.append(ecr)
    return {
        "gain": {name: _interval([row[name] for row in gains]) for name in gains[0]},
        "difference": {f"{a} - {b}": _interval([row[a] - row[b] for row in gains]) for a, b in CONTRASTS},
        "ecr": {name: _interval([row[name] for row in ecrs]) for name in ecrs[0]},
        "ecr_difference": _interval([row["inferred"] - row["delayed"] for row in ecrs]),
    }


def _induce(cohort: Cohort, iterations: int, jobs: int) -> tuple[dict[str, Policy], dict[str, float]]:
    corpus, common = simulated_corpus(cohort), {"seed": cohort.seed, "dqn.iterations": iterations, "jobs": jobs}
    problems = replace(corpus, points={"problem": corpus.points["problem"]})
    fits = {
        name: fit(problems, train_settings(common, {"rewards": rewards, "dqn": AUSIN_WINNER}))
        for name, rewards in (("inferred", "gp"), ("delayed", "delayed"))
    }
    ju = fit(corpus, train_settings(common, {"recipe": "ju"})).policy
    policies = {name: result.policy for name, result in fits.items()} | {m: replace(ju, mode=m) for m in get_args(Mode)}
    return policies, {name: result.diagnostics.curves["problem/q/ecr"][-1][1] for name, result in fits.items()}


def _gains(policies: dict[str, Policy], cohort: Cohort) -> dict[str, float]:
    low, high = (true_gain(cohort, choice=choice) for choice in (at_random, oracle))
    taught = {name: true_gain(cohort, Teacher(cohort.study, {"champion": p}).send) for name, p in policies.items()}
    return {name: (gain - low) / (high - low) for name, gain in taught.items()}


def _interval(values: Sequence[float]) -> dict[str, Any]:
    """The mean over seeds and its 95% t interval."""
    low, high = stats.t.interval(0.95, len(values) - 1, np.mean(values), stats.sem(values))
    return {"mean": float(np.mean(values)), "low": low, "high": high, "by_seed": np.round(values, 3).tolist()}
