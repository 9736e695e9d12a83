"""The classical estimators of a policy's value (Precup et al. 2000; Thomas and Brunskill 2016; Le et al. 2019).

Each takes `counts` [resample, student], how often a resample holds each student, and gives a value per resample.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from registry.layers import Floats, Indices
from trainer.episodes import Array, last_row, position, sum_before

VALUE_PENALTY, ADVANTAGE_PENALTY = 10.0, 100.0


@dataclass(frozen=True)
class Trajectories:
    """Each array is [decision], and episodes are numbered from 0 without gaps."""

    episode: Indices
    ratio: Array
    reward: Array

    @cached_property
    def weight(self) -> Array:
        """The product of the ratios from the first decision to this one."""
        logs = np.log(self.ratio.clip(1e-300))
        return np.exp((sum_before(logs, self.episode) + logs).clip(max=300))

    @cached_property
    def last(self) -> Indices:
        return np.unique(last_row(self.episode))

    @cached_property
    def returns(self) -> Array:
        return np.bincount(self.episode, self.reward).astype(float)

    @cached_property
    def effective_students(self) -> float:
        """Kish's effective sample of the final weights."""
        weight = self.weight[self.last]
        return float(weight.sum() ** 2 / np.square(weight).sum()) if weight.max() > 1e-100 else 0.0


def importance_sampling(log: Trajectories, counts: Array) -> Array:
    return counts @ (log.weight[log.last] * log.returns) / counts.sum(1)


def weighted_importance_sampling(log: Trajectories, counts: Array) -> Array:
    return counts @ (log.weight[log.last] * log.returns) / (counts @ log.weight[log.last]).clip(1e-300)


def per_decision(log: Trajectories, counts: Array) -> Array:
    return counts @ np.bincount(log.episode, log.weight * log.reward) / counts.sum(1)


def weighted_per_decision(log: Trajectories, counts: Array) -> Array:
    """An episode that has ended keeps its last weight, and earns nothing more."""
    step = position(log.episode)

    def by_step(values: Array, rows: Indices | slice = slice(None)) -> Array:
        return counts @ csr_array((values[rows], (log.episode[rows], step[rows])))

    ended = np.pad(by_step(log.weight, log.last)[:, :-1], ((0, 0), (1, 0))).cumsum(1)
    return np.sum(by_step(log.weight * log.reward) / (by_step(log.weight) + ended).clip(1e-300), 1)


def weighted_doubly_robust(log: Trajectories, counts: Array, *, q: Array, value: Array) -> Array:
    """`q` is of the logged action and `value` of the target policy, at each decision."""
    following = np.append(value[1:], 0)
    following[log.last] = 0
    errors = Trajectories(log.episode, log.ratio, log.reward + following - q)
    return fitted_value(log, counts, value=value) + weighted_per_decision(errors, counts)


def fitted_value(log: Trajectories, counts: Array, *, value: Array) -> Array:
    return counts @ value[position(log.episode) == 0] / counts.sum(1)


def fitted_q(log: Trajectories, summary: Floats, taken: Array, expected: Array) -> tuple[Array, Array]:
    """FQE, back from the last position, with Q linear in `summary`: the logged action's Q, and the target's value.

    `taken` [decision, column] encodes the logged action, and `expected` is its mean under the target policy.
    """
    step, q, value = position(log.episode), np.zeros(len(taken)), np.zeros(len(taken) + 1)
    following = np.arange(1, len(taken) + 1)
    following[log.last] = len(taken)
    width = summary.shape[1] + 1
    penalty = np.diag([1e-6, *[VALUE_PENALTY] * (width - 1), *[ADVANTAGE_PENALTY] * (width * taken.shape[1])])
    by_step = np.split(np.argsort(step, kind="stable"), np.bincount(step).cumsum()[:-1])
    for rows in reversed(by_step):
        state = np.column_stack([np.ones(len(rows)), summary[rows]])
        logged, target = (
            np.hstack([state, np.einsum("na,nf->naf", actions[rows], state).reshape(len(rows), -1)])
            for actions in (taken, expected)
        )
        backup = log.reward[rows] + value[following[rows]]
        weights = np.linalg.solve(logged.T @ logged + penalty, logged.T @ backup)
        q[rows], value[rows] = logged @ weights, target @ weights
    return q, value[:-1]
