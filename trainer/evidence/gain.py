"""The low-variance estimate of a gain, on which the verdict rests.

A policy's gain is the sum of its advantages at the states that it reaches (Kakade and Langford 2002). Summed at the
logged states instead, each decision needs only its own importance ratio, so the variance grows with the horizon and
not exponentially. That first-order sum is then scaled by the share of it that carries over once the policy makes
every decision: help wears out, and scores have a ceiling.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats

from registry.policy import Mask
from trainer.episodes import Array, sum_before
from trainer.evidence.log import Log
from trainer.evidence.record import Estimate

REFIT_VARIANCE = 2 / np.pi
"""What cross-fitting adds: folds evaluate each other's models, so their errors correlate. For a greedy choice on a
linear fit to pure noise, Stein's lemma puts the folds' covariance at this share of their variance."""
LOSS_MEAN, LOSS_SD = 0.15, 0.25
"""The prior for the share of a first-order gain that is lost, unless the model itself foresees a greater loss."""
LEAVERS_SD = 2.0
"""Students without an outcome may have done this much worse than those like them, in residual standard deviations."""
QUANTILES = (np.arange(400) + 0.5) / 400


def revised_share(
    *, prior: float, prior_var: float, first: float, second: float, second_se: float
) -> tuple[float, float]:
    """Posterior mean and variance of the kept share k, when second is Normal((k - 1) * first, second_se^2)."""
    weight = prior_var * first / ((prior_var * first**2 + second_se**2) or 1)
    return prior + weight * (second - (prior - 1) * first), prior_var * (1 - weight * first)


@dataclass(frozen=True)
class Difference:
    """One policy's importance ratios against another's, on some students. Ratios of 1 are the logging policy's."""

    log: Log
    ratio: Array
    rival: Array
    advantage: Array
    students: Mask
    by_refit: Mask

    def among(self, students: Mask) -> "Difference":
        return replace(self, students=self.students & students)

    @cached_property
    def finished(self) -> Mask:
        return self.students & np.isfinite(self.log.corpus.outcome)

    @cached_property
    def effective_students(self) -> float:
        """As many students, taught by the policy itself, would measure its mean outcome as well."""
        squares = self._per_student(np.square(self._weights[0]))[self.finished]
        return len(squares) / (1 + float(squares.mean())) if len(squares) else 0.0

    @cached_property
    def residual_sd(self) -> float:
        return float(self.log.rows.residual[self.finished[self.log.rows.episode]].std())

    @cached_property
    def first_order(self) -> tuple[float, float]:
        """The summed advantage and its standard error."""
        return self.mean(self.log.rows.residual, self.finished)

    @cached_property
    def leaving(self) -> tuple[float, float]:
        """What the policy adds to the share of students without an outcome, and its standard error."""
        left = ~self.finished[self.log.rows.episode]
        return self.mean(left - (1 - self.finished.sum() / self.students.sum()), self.students)

    @cached_property
    def plausible(self) -> list[float]:
        """The first-order gain if leavers did as well as those like them, and if they did much worse."""
        hidden = LEAVERS_SD * self.residual_sd * self.leaving[0] * self.students.sum() / self.finished.sum()
        return [self.first_order[0], self.first_order[0] - hidden]

    @cached_property
    def carry_over(self) -> tuple[float, float]:
        """The share of the first-order gain that is kept, and its standard deviation.

        The second-order term measures the loss. Its noisy value on the outcomes revises a prior, which uses
        its value on the model's own advantages.
        """
        rows, gain = self.log.rows, self.first_order[0]
        changed = (self._weights[0] != 0) & self.finished[rows.episode]
        later = 1 - len(np.unique(rows.episode[changed])) / changed.sum() if changed.any() else 0
        foreseen, shift = (self.mean(self.advantage, self.finished, order) for order in (1, 2))
        kept, variance = 1 - later * LOSS_MEAN, (later * LOSS_SD) ** 2
        if abs(foreseen[0]) > 2 * foreseen[1]:
            trust = 1 / (1 + (shift[1] / foreseen[0] / LOSS_SD) ** 2)
            kept = min(kept, 1 + trust * shift[0] / foreseen[0])
        second, error = self.mean(rows.residual, self.finished, 2)
        kept, variance = revised_share(prior=kept, prior_var=variance, first=gain, second=second, second_se=error)
        return kept, float(np.sqrt(max(variance, 0)))

    @cached_property
    def noise(self) -> Array:
        """Quantiles of the first-order estimate's error: Student's t, wider where a few students dominate."""
        terms = self._per_student(self._weights[0] * self.log.rows.residual)[self.finished]
        squares = np.square(terms - terms.mean())
        freedom = 2 * squares.sum() ** 2 / (np.square(squares).sum() or 1)
        return self.first_order[1] * stats.t.ppf(QUANTILES, np.clip(freedom, 1, len(terms) - 1))

    def estimate(self) -> Estimate:
        if self.finished.sum() < 2:
            return Estimate(students=self.finished.sum())
        kept = self.carry_over[0] + self.carry_over[1] * stats.norm.ppf(QUANTILES)
        ends = [np.quantile(np.outer(gain + self.noise, kept), (0.025, 0.975)) for gain in self.plausible]
        return Estimate(
            gain=self.first_order[0] * self.carry_over[0],
            low=np.min(ends),
            high=np.max(ends),
            students=self.finished.sum(),
            effective_students=self.effective_students,
        )

    def mean(self, signal: Array, students: Mask, order: int = 1) -> tuple[float, float]:
        """The policies' difference in `signal` [decision], summed per student, and its standard error."""
        terms = self._per_student(self._weights[order - 1] * signal)[students]
        shared = REFIT_VARIANCE * self.by_refit[students].mean()
        return float(terms.mean()), float(np.sqrt(terms.var(ddof=1) * (1 + shared) / len(terms)))

    @cached_property
    def _weights(self) -> Array:
        return self._expanded(self.ratio) - self._expanded(self.rival)

    def _expanded(self, ratio: Array) -> Array:
        """The first- and second-order terms of the product of ratios. A step counts as often as its problem would."""
        parent = np.append(ratio, 1)[self.log.rows.parent]
        earlier = sum_before(ratio - 1, self.log.rows.episode) - (parent - 1)
        return parent * (ratio - 1) * np.array([np.ones(len(ratio)), earlier])

    def _per_student(self, values: Array) -> Array:
        return np.bincount(self.log.rows.episode, values, len(self.students)).astype(float)
