"""What could be expected of a student before each decision. Taking it out leaves the action's doing, and luck."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from features.contract.events import Level
from registry.policy import Floats, Indices, Scaler
from trainer.corpus import Corpus, Decisions
from trainer.episodes import Array, position, sample_rows, sum_before
from trainer.nuisance.factors import factor_weights
from trainer.nuisance.ridge import FITTED_ROWS, held_out_ridge
from trainer.scaling import fit_scaler

PRETEST_KNOTS = (0.15, 0.4, 0.6, 0.8, 0.9)


@dataclass(frozen=True)
class Context:
    """All that was known before each decision of one level."""

    episode: Indices
    scaler: Scaler
    scaled: Floats
    factors: Floats
    """[feature, factor]"""
    competence: Floats
    """[feature] the weights that best predict the pretest."""
    start: Floats
    """[decision, column] the position in the episode, then a spline of the pretest."""
    trend: Floats
    """[decision, column] competence and the factors, now and averaged over the episode so far."""

    @classmethod
    def of(cls, corpus: Corpus, level: Level) -> "Context":
        episode, state = corpus.levels[level].episode, corpus.levels[level].state
        scaler = fit_scaler(state)
        scaled, pretest, step = scaler(state), corpus.pretest[episode], position(episode)
        factors = factor_weights(scaled[sample_rows(len(scaled), FITTED_ROWS)])
        competence = held_out_ridge(scaled, pretest, episode)[1]
        competence /= (scaled @ competence).std() or 1
        now = scaled @ np.column_stack([competence, 0.7 * factors])
        so_far = (sum_before(now, episode) + now) / (step[:, None] + 1)
        time, pretest = standardised(step), standardised(pretest)
        knots = np.maximum(pretest[:, None] - np.quantile(pretest, PRETEST_KNOTS), 0)
        start = _columns(time, pretest, knots, np.isnan(corpus.pretest[episode]))
        trend = _columns(now[:, 0] * time, so_far[:, 0] * time, now[:, 0], so_far[:, 0], now[:, 1:], so_far[:, 1:])
        return cls(episode, scaler, scaled, factors, competence, start, trend)

    def expected(self, target: NDArray) -> Array:
        """A held-out prediction: a linear one, then bent by how it bears on the pretest and the time."""
        free, time, pretest = self.start.shape[1], self.start[:, 0], self.start[:, 1]
        inputs = _columns(self.start, self.trend, 0.15 * self.scaled)
        linear = held_out_ridge(inputs, target, self.episode, free=free + 4)[0]
        news = standardised(linear - held_out_ridge(self.start, target, self.episode, free=free)[0])
        inputs = _columns(self.start, news, 3 * standardised(linear), news * time, news * pretest, news * pretest**2)
        return held_out_ridge(inputs, target, self.episode, free=free + 2)[0]

    def spread(self, residual: Array) -> Array:
        """The residual's typical size at each row."""
        size = held_out_ridge(self.start, np.abs(residual), self.episode)[0]
        return np.maximum(size, 0.3 * size.mean() or 1)


def return_to_go(corpus: Corpus, decisions: Decisions) -> Array:
    """The outcome less the rewards that came before each decision; NaN where there is no outcome."""
    return corpus.outcome[decisions.episode] - sum_before(np.nan_to_num(decisions.reward), decisions.episode)


def standardised(values: NDArray) -> Array:
    """Zero mean and unit variance; 0 where unknown or constant."""
    known = values[np.isfinite(values)]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(values))
    return np.nan_to_num((values - known.mean()) / known.std())


def _columns(*columns: NDArray) -> Floats:
    return np.hstack([column.reshape(len(column), -1) for column in columns], dtype=np.float32)
