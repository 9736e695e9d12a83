"""What each decision is credited with. Every target has what was expected of it taken out."""

import numpy as np

from trainer.corpus import Corpus, Decisions
from trainer.episodes import Array, last_row
from trainer.nuisance.baseline import Context, return_to_go

OUTCOME, PROGRESS, REWARD = "outcome", "outcome and progress", "next reward"
DROPOUT_PENALTY_SD = 1.0
OUTLIER_SD = 2.5


def credit(corpus: Corpus, decisions: Decisions, context: Context) -> tuple[dict[str, Array], Array]:
    """The targets by name, steadiest first, and each row's weight.

    Progress is how far the expected outcome moved from this decision to the last. It is a second, independent
    reading of what the student learned, but an action can also move it without teaching, so it has to earn its place.
    """
    to_go, last = return_to_go(corpus, decisions), last_row(decisions.episode)
    expected = context.expected(to_go)
    surprise, left = to_go - expected, np.isnan(to_go)
    weight = 1 / context.spread(surprise)
    # Scoring leavers below their peers keeps a policy from lifting the mean by driving weak students away.
    leaving = DROPOUT_PENALTY_SD * np.nanstd(surprise) * (left.mean() - left)
    targets = {PROGRESS: 2 * surprise - surprise[last], OUTCOME: surprise}
    if np.nan_to_num(decisions.reward[last != np.arange(len(last))]).any():
        targets = {REWARD: decisions.reward - context.expected(decisions.reward), **targets}
    added = {name: np.nan_to_num(target) + leaving * (name != REWARD) for name, target in targets.items()}
    return {name: _tamed(target, weight) for name, target in added.items()}, weight


def _tamed(target: Array, weight: Array) -> Array:
    limit = OUTLIER_SD * np.sqrt(np.mean(weight * target**2) / weight)
    clipped = target.clip(-limit, limit)
    return clipped - np.average(clipped, weights=weight)
