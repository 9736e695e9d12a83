"""What the pipeline asks of a learner: a corpus and settings in, a policy out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from registry.policy import Policy
from trainer.corpus import Corpus
from trainer.settings import TrainSettings

Progress = Callable[[str, float], None]
"""Told a task's name and the share of it that is done, from 0 to 1."""

Curve = list[tuple[int, float]]
"""Points of (iteration, value)."""


def silent(task: str, done: float) -> None:
    """The progress of a run that nobody watches."""


@dataclass
class Diagnostics:
    """What a step of training has to show. It is logged to MLflow with the run."""

    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Sentences for the user."""
    chosen: dict[str, Any] = field(default_factory=dict)
    """Settings that the learner picked for itself."""


@dataclass(frozen=True)
class Fit:
    policy: Policy
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


Learner = Callable[[Corpus, TrainSettings, Progress], Fit]
