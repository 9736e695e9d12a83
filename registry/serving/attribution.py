"""Which features a decision rested on, found by hiding one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from registry.policy import Floats, Mask, Mode, Policy


@dataclass(frozen=True)
class Situation:
    """One decision's inputs, as `Policy.choose` takes them for a single row."""

    level: str
    actions: Sequence[str]
    window: Floats
    depth: int
    allowed: Mask
    problem: str | None

    def ask(self, policy: Policy, mode: Mode | None, exploration: float = 0) -> tuple[Floats, np.ndarray, bool]:
        """Q-values, probabilities and criticality."""
        inputs = (self.window[None], np.array([self.depth]), self.allowed[None], [self.problem])
        q, chances, critical = policy.choose(self.level, self.actions, *inputs, mode, exploration)
        return q[0], chances[0], bool(critical[0])


def lead_and_effects(
    policy: Policy, at: Situation, action: str, columns: Sequence[int], mode: Mode | None = None
) -> tuple[float, Floats]:
    """The action's lead in Q over the best allowed other, and how much of that lead each feature in `columns` gives.

    A feature's effect is the lead that is lost when it is hidden, which the model reads as its typical value.
    All are NaN where there was no alternative, or the model does not know the action.
    """
    rows = len(columns) + 1
    windows = np.repeat(at.window[None], rows, axis=0)
    windows[np.arange(1, rows), :, np.array(columns, np.int64)] = np.nan
    allowed = np.repeat(at.allowed[None], rows, axis=0)
    q = policy.choose(at.level, at.actions, windows, np.full(rows, at.depth), allowed, [at.problem] * rows, mode)[0]
    chosen = at.actions.index(action)
    allowed[:, chosen] = False
    leads = q[:, chosen] - np.fmax.reduce(np.where(allowed, q, np.nan), axis=1)
    return float(leads[0]), leads[0] - leads[1:]
