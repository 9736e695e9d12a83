"""A training corpus: finished episodes as arrays."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from features.contract.events import Level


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
    decided: NDArray[np.int64]
    """[decision] what the logging policy drew, whatever was then shown; -1 where nothing was drawn."""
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

    def __len__(self) -> int:
        return len(self.episode)

    def take(self, rows: NDArray[np.bool_]) -> "Decisions":
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self) if f.name != "actions"})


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
    unfinished: NDArray[np.bool_]
    """[episode] has no outcome yet, and has not been given up on."""
    levels: dict[Level, Decisions]

    def __len__(self) -> int:
        return len(self.student)

    def take(self, episodes: NDArray[np.bool_]) -> "Corpus":
        """The corpus of these episodes alone, numbered afresh. A level left without decisions goes."""
        number = np.cumsum(episodes) - 1
        levels = {name: level.take(episodes[level.episode]) for name, level in self.levels.items()}
        if "problem" in levels and "step" in levels:
            row = np.append(np.cumsum(episodes[self.levels["problem"].episode]) - 1, -1)
            levels["step"] = replace(levels["step"], parent=row[levels["step"].parent])
        return replace(
            self,
            study=self.study[episodes],
            student=self.student[episodes],
            pretest=self.pretest[episodes],
            outcome=self.outcome[episodes],
            unfinished=self.unfinished[episodes],
            levels={
                name: replace(level, episode=number[level.episode]) for name, level in levels.items() if len(level)
            },
        )
