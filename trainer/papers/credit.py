"""The credit assignment task that both reward models solve: split each delayed total over its decisions."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from registry.layers import Floats, Indices, Mask, Network
from trainer.learner import Curve

Vector = NDArray[Any]
"""One real number for each decision or group."""


@dataclass(frozen=True)
class Credit:
    """total[g] = the sum of weight * reward over the decisions of group g, plus noise. Groups ascend from 0."""

    state: Floats
    action: Indices
    n_actions: int
    group: Indices
    weight: Vector
    """[decision] the discount to the power of its place in the group."""
    total: Vector
    held_out: Mask
    """[group] those of the students that measure the error."""

    def sums(self, reward: NDArray) -> Vector:
        return np.bincount(self.group, self.weight * reward, len(self.total))

    def spread(self, totals: Vector | float) -> Vector:
        """Equal rewards within each group that add up to its total."""
        return (totals / self.sums(np.ones(1)))[self.group]

    def shares(self, reward: Vector) -> Vector:
        """Rewards that add up to the observed totals: what the model leaves unexplained is spread evenly."""
        return reward + self.spread(self.total - self.sums(reward))

    @cached_property
    def fitting_mean(self) -> float:
        return float(self.total[~self.held_out].mean())

    def held_out_error(self, predicted: Vector | float) -> float:
        """The root mean squared error of predictions for the held-out totals."""
        return float(np.sqrt(np.mean((self.total[self.held_out] - predicted) ** 2)))


@dataclass(frozen=True)
class Inferred:
    reward: Vector
    held_out_error: float
    network: Network | None = None
    """The reward of each action in any state."""
    variance: Vector | None = None
    chosen: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
