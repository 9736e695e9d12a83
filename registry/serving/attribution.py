"""Which features a decision rested on, found by hiding one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from registry.layers import Floats, Mask
from registry.policy import Mode, Policy


@dataclass(frozen=True)
class Situation:
    """One decision's inputs, as `Policy.choose` takes them for a single row."""

    point: str
    actions: Sequence[str]
    window: Floats
    depth: int
    allowed: Mask
    problem: str | None
    default: str | None = None
    attributes: Floats | None = None
    """[action, attribute]"""

    def ask(self, policy: Policy, mode: Mode | None, exploration: float = 0) -> tuple[Floats, np.ndarray, bool]:
        """Q-values, probabilities and criticality."""
        inputs = (self.window[None], np.array([self.depth]), self.allowed[None], [self.problem])
        default = np.array([[action == self.default for action in self.actions]])
        attributes = None if self.attributes is None else self.attributes[None]
        q, chances, critical = policy.choose(
            self.point, self.actions, *inputs, mode, exploration, default=default, attributes=attributes
        )
        return q[0], chances[0], bool(critical[0])


def lead_and_effects(
    policy: Policy, at: Situation, action: str, columns: Sequence[int], mode: Mode | None = None
) -> tuple[float, Floats]:
    """The action's lead in Q over the best allowed other, and how much of that lead each feature in `columns` gives.

    A feature's effect is the lead that is lost when it is hidden, which the model reads as its typical value.
    Columns past the policy's features are its attributes, which are hidden for every candidate at once.
    All are NaN where there was no alternative, or the model does not know the action.
    """
    rows, features, hidden = len(columns) + 1, at.window.shape[1], np.array(columns, np.int64)
    windows, allowed = np.repeat(at.window[None], rows, axis=0), np.repeat(at.allowed[None], rows, axis=0)
    row, in_state = np.arange(1, rows), hidden < features
    windows[row[in_state], :, hidden[in_state]] = np.nan
    attributes = None if at.attributes is None else np.repeat(at.attributes[None], rows, axis=0)
    if attributes is not None:
        attributes[row[~in_state], :, hidden[~in_state] - features] = np.nan
    inputs = windows, np.full(rows, at.depth), allowed, [at.problem] * rows
    q = policy.choose(at.point, at.actions, *inputs, mode, attributes=attributes)[0]
    chosen = at.actions.index(action)
    allowed[:, chosen] = False
    leads = q[:, chosen] - np.fmax.reduce(np.where(allowed, q, np.nan), axis=1)
    return float(leads[0]), leads[0] - leads[1:]
