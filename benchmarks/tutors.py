"""The whole loop for tutors with their own decisions, state and rewards: verdicts, coverage, and what is served."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.own_tutors import ChatTutor, ProblemPicker, Tutor, teach
from benchmarks.simulated import recording_teacher, store_ledger
from features.contract.study import Serving, Study
from features.warehouse import Warehouse
from features.warehouse.home import Home
from registry.teacher import Teacher
from trainer.advantage.learner import fit
from trainer.evidence.assessment import assess
from trainer.loading import load_corpus
from trainer.split import cross_fitted

CASES: dict[str, tuple[Tutor, float, float]] = {
    "chat": (ChatTutor(), 0.1, 0),
    "chat, a third of the rewards missing": (ChatTutor(), 0.1, 1 / 3),
    "chat, 10% around a default": (ChatTutor(has_default=True), 0.1, 0),
    "chat, 30% around a default": (ChatTutor(has_default=True), 0.3, 0),
    "chat, no effect": (ChatTutor(effect=0), 0.1, 0),
    "chat, no effect, 10% around a default": (ChatTutor(effect=0, has_default=True), 0.1, 0),
    "problems": (ProblemPicker(), 0.1, 0),
    "problems, 30% around a default": (ProblemPicker(has_default=True), 0.3, 0),
    "problems, 40 candidates": (replace(ProblemPicker(), candidates=40), 0.1, 0),
    "problems, no effect": (ProblemPicker(effect=0), 0.1, 0),
}
"""The tutor, the exploration while its first class is logged, and the share of rewards that never come."""


def run(corpora: int = 20, students: int = 400, cases: str = "") -> dict[str, Any]:
    """`cases` keeps those whose names hold this text."""
    results = {}
    for name, case in CASES.items():
        if cases in name:
            runs = [_one(*case, students, seed) for seed in range(corpora)]
            results[name] = {key: round(fmean(each[key] for each in runs), 3) for key in runs[0]}
            results[name]["lowest_best_share"] = round(min(each["best_share"] for each in runs), 3)
    return results


def _one(tutor: Tutor, exploration: float, missing: float, students: int, seed: int) -> dict[str, float]:
    teacher = recording_teacher(study := Study(salt=str(seed), serving=Serving(exploration=exploration)))
    teach(tutor, teacher.send, students, seed, missing=missing)
    with TemporaryDirectory() as folder:
        store_ledger(warehouse := Warehouse(Home(Path(folder))), teacher)
        corpus, _ = load_corpus(warehouse, study)
    policy = fit(corpus).policy
    holdout = cross_fitted(policy, corpus, ~corpus.unfinished, lambda part: fit(part).policy)
    evidence = assess(corpus, holdout, exploration=Serving().exploration)
    served = teach(tutor, Teacher(Study(), {"champion": policy}).send, students, 10_000 + seed)
    gain, estimate = served.expected_reward - served.default_reward, evidence.headline
    assert estimate.gain is not None and estimate.low is not None and estimate.high is not None
    return {
        "better": evidence.verdict == "better",
        "covered": estimate.low <= gain <= estimate.high,
        "true_gain": gain,
        "estimated_gain": estimate.gain,
        "best_share": served.best_share,
    }
