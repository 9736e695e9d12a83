"""Replays logged first tries through the mastery estimate, and fits each skill's easiness to them.

The arrays have a row for each first try, with each student's in order. A step with several skills has adjacent rows,
of which only the first `is_main`; by default every row is a step. A step that names no skill has None or "".
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logit

from features.layout import SKILL, row_key
from features.mastery import estimate, new_mastery, observe

EASINESS_PRIOR_VARIANCE = 0.5
"""In squared logits. It keeps a rare skill near 0, and one that nobody fails finite."""


def predict_first_tries(
    *,
    students: ArrayLike,
    skills: ArrayLike,
    credits: ArrayLike,
    is_main: ArrayLike | None = None,
    easiness: Mapping[str, float] | None = None,
) -> np.ndarray:
    """Each row's estimate as it stood before its step."""
    student, skill, credit = (np.asarray(column, object).tolist() for column in (students, skills, credits))
    main = np.ones(len(student), bool) if is_main is None else np.asarray(is_main, bool)
    if not len(student) == len(skill) == len(credit) == len(main):
        raise ValueError("students, skills, credits and is_main must have the same length")
    if len(main) and not main[0]:
        raise ValueError("is_main must be true for the first row of each step")
    keys = [row_key(SKILL, name) for name in skill]
    offsets = [(easiness or {}).get(name, 0.0) for name in skill]
    records: defaultdict[object, bytearray] = defaultdict(new_mastery)
    chances = []
    for start, end in pairwise([*np.flatnonzero(main).tolist(), len(main)]):
        record = records[student[start]]
        # All of a step's skills are read first: otherwise its answer would reach the later ones' estimates.
        chances += [estimate(record, keys[row], offsets[row]) for row in range(start, end)]
        for row in range(start, end):
            observe(record, keys[row], offsets[row], credit[row], row == start)
    return np.array(chances)


def fit_easiness(
    *, students: ArrayLike, skills: ArrayLike, credits: ArrayLike, is_main: ArrayLike | None = None
) -> dict[str, float]:
    """Each named skill's easiness in logits: the posterior mode under a normal prior around 0."""
    logits = logit(predict_first_tries(students=students, skills=skills, credits=credits, is_main=is_main))
    credit, rows_of = np.asarray(credits, float), defaultdict(list)
    for row, name in enumerate(np.asarray(skills, object).tolist()):
        if name:
            rows_of[name].append(row)
    return {name: _posterior_mode(logits[rows], credit[rows]) for name, rows in sorted(rows_of.items())}


def _posterior_mode(logits: np.ndarray, credits: np.ndarray) -> float:
    """The root of the log posterior's gradient, which falls as easiness rises."""

    def gradient(easiness: float) -> float:
        return np.sum(credits - expit(logits + easiness)) - easiness / EASINESS_PRIOR_VARIANCE

    bound = EASINESS_PRIOR_VARIANCE * len(credits)  # no residual exceeds 1
    return brentq(gradient, -bound, bound)
