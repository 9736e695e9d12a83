"""A training corpus: finished episodes as arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from features.events import Level


@dataclass(frozen=True)
class Decisions:
    """The decisions of one level: grouped by episode, and in order within each."""

    actions: tuple[str, ...]
    episode: NDArray[np.int64]
    """[decision] index into the corpus's episodes."""
    state: NDArray[np.float32]
    """[decision, feature] before the action; NaN where undefined."""
    action: NDArray[np.int64]
    """[decision] what was shown; -1 where the tutor never said. Such a row still fills later rows' windows."""
    allowed: NDArray[np.bool_]
    """[decision, action]"""
    propensity: NDArray[np.float64]
    """[decision] the shown action's chance; NaN where it is unknown or somebody overrode the draw."""
    probabilities: NDArray[np.float64]
    """[decision, action] the whole distribution that was drawn from; NaN where unknown."""
    overridden: NDArray[np.bool_]
    """[decision] a policy decided, and the tutor showed something else or on its own account."""
    reward: NDArray[np.float64]
    """[decision] as logged: a decision table's own column, else the outcome on the last row and 0 before it."""
    problem: NDArray[np.str_]
    """[decision] empty where unknown."""
    parent: NDArray[np.int64]
    """[decision] for a step, the row of its problem-level decision; else -1."""


@dataclass(frozen=True)
class Corpus:
    features: tuple[str, ...]
    skill_slots: tuple[str, ...]
    study: NDArray[np.str_]
    """[episode]"""
    student: NDArray[np.str_]
    """[episode]"""
    pretest: NDArray[np.float64]
    """[episode] NaN where unknown."""
    outcome: NDArray[np.float64]
    """[episode] the delayed reward; NaN for a student who dropped out, who is attrition and never a zero."""
    levels: dict[Level, Decisions]
