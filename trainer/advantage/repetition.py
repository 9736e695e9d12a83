"""Keeps a policy from repeating one action far beyond anything in the log, where the data cannot vouch for it.

A random log holds few long runs of one action, so it cannot show that the tenth told step in a row teaches less
than the first. A greedy policy lives in such runs. So an action's Q falls as its recent use leaves the logged range,
in proportion to the doubt about that Q: with enough students the penalty vanishes.
"""

import numpy as np
from scipy.signal import lfilter

from trainer.advantage.terms import Kind, Terms
from trainer.episodes import Array, first_row, position, sample_rows
from trainer.nuisance.baseline import Context
from trainer.nuisance.ridge import FITTED_ROWS

MEMORY = 0.7
USUAL_SD = 0.5
CAUTION = 1.0
"""The penalty for each standard deviation of overuse, in posterior standard deviations of the action's advantage."""


def overuse(context: Context, surprise: Array) -> Terms:
    """A term per action: how far its recent use, as the state tells it, is above the usual.

    `surprise` [decision, action] is what was shown less its chance.
    """
    recent = lfilter([0, 1], [1, -MEMORY], surprise, axis=0)
    recent -= recent[first_row(context.episode)] * MEMORY ** position(context.episode)[:, None]
    rows = sample_rows(len(recent), FITTED_ROWS)
    state, recent = context.scaled[rows], recent[rows] / np.maximum(recent.std(0), 0.1)
    direction = np.linalg.solve(state.T @ state + 0.02 * len(rows) * np.eye(state.shape[1]), state.T @ recent)
    one = np.ones(surprise.shape[1], np.float32)
    return Terms(
        np.full(len(one), Kind.FEATURE_TAIL), direction.astype(np.float32), -USUAL_SD * one, one, 0 * one, 0 * one
    )
