"""Which model is judged on which students. No model is ever judged on a student whom it was fitted on."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from features.contract.errors import UserError
from registry.policy import Indices, Mask, Policy
from trainer.corpus import Corpus
from trainer.learner import Progress, silent

FOLDS = 5


@dataclass(frozen=True)
class Trial:
    models: list[tuple[Policy, Mask]]
    """Each with the episodes that judge it."""
    by_refit: Mask
    """[episode] judges a refit that left it out, and not the version itself."""

    @property
    def judges(self) -> Mask:
        return np.any([judges for _, judges in self.models], axis=0)


def fold_of(corpus: Corpus) -> Indices:
    """A student keeps their fold as the corpus grows, so that each retraining is not a fresh roll of the dice."""
    return np.array([xxh3_64_intdigest(student.encode()) % FOLDS for student in corpus.student], np.int64)


def held_out(policy: Policy, unseen: Mask) -> Trial:
    return Trial([(policy, unseen)], np.zeros_like(unseen))


def cross_fitted(
    policy: Policy, corpus: Corpus, fitted: Mask, learn: Callable[[Corpus], Policy], progress: Progress = silent
) -> Trial:
    """`policy` came from the `fitted` students, so each fold of them judges the same learner fitted on the rest."""
    models, fold, by_refit = [(policy, ~fitted)], fold_of(corpus), np.zeros_like(fitted)
    for held in range(FOLDS):
        progress("Refitting without each fifth of the students", held / FOLDS)
        judges = fitted & (fold == held)
        with suppress(UserError):  # the other folds may hold no choice to learn from; then this one judges nothing
            models.append((learn(corpus.take(fitted & ~judges)), judges))
            by_refit |= judges
    progress("Refitting without each fifth of the students", 1)
    return Trial(models, by_refit)
