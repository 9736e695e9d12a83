"""The two thresholds that make a state critical (Ju et al., section 3.1)."""

import numpy as np
from numpy.typing import NDArray

from features.contract.errors import UserError
from registry.layers import Floats, Mask, Network
from registry.policy import RewardTest, q_gap
from trainer.papers.samples import Samples
from trainer.settings import CriticalSettings


def gap_threshold(q: Floats, allowed: Mask, quantile: float) -> float:
    """The median Q gap, by default. States without a choice have no gap, and would drag it to 0."""
    gaps = q_gap(q, allowed)[allowed.sum(1) > 1]
    return float(np.quantile(gaps, quantile)) if len(gaps) else 0.0


def elbows(rewards: NDArray) -> tuple[float, float]:
    """Where the sorted rewards bend: in each half, the point farthest from the chord between its end and the median."""
    ordered = np.sort(rewards)
    lower, upper = ordered[: (len(ordered) + 1) // 2], ordered[len(ordered) // 2 :]
    above_chord = [half - np.linspace(half[0], half[-1], len(half)) for half in (lower, upper)]
    return float(lower[above_chord[0].argmax()]), float(upper[above_chord[1].argmin()])


def fit_reward_test(network: Network, samples: Samples, settings: CriticalSettings) -> RewardTest:
    low, high = elbows(samples.values(network)[np.arange(len(samples)), samples.action])
    low = low if settings.reward_low is None else settings.reward_low
    high = high if settings.reward_high is None else settings.reward_high
    if low > high:
        raise UserError(f"critical.reward_low ({low:.3g}) is above critical.reward_high ({high:.3g}); set both")
    return RewardTest(network, low, high)
