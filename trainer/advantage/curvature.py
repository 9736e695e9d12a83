"""Finds combinations of factors along which an action's advantage curves (principal Hessian directions; Li 1992).

A U shape or a product of two causes leaves no linear trace, and need not lie along any one factor.
"""

import numpy as np

from registry.layers import Floats, Indices
from trainer.episodes import Array

CLIP_SD = 2.5
HELD_OUT_Z = 3.0
"""High, because the folds share their noise and each contrast has two chances."""


def curved_directions(factors: Floats, score: Array, fold: Indices) -> tuple[Array, Array]:
    """Directions [factor, found], and the share of each one's curvature that held-out students confirm.

    `score` [decision] is the target times the action residual, in standard errors of its sum.
    """
    if factors.shape[1] < 2:
        return np.zeros((factors.shape[1], 0)), np.zeros(0)
    factors, score = factors.clip(-CLIP_SD, CLIP_SD), score - score.mean()
    by_fold = np.array([(factors[fold == f].T * score[fold == f]) @ factors[fold == f] for f in np.unique(fold)])
    curvature, directions = np.linalg.eigh(by_fold.sum(0))
    others = np.linalg.eigh(by_fold.sum(0) - by_fold)[1]
    held_out = np.einsum("fij,fik,fkj->j", others, by_fold, others)
    found = [end for end, sign in ((0, -1), (-1, 1)) if sign * held_out[end] > HELD_OUT_Z * np.sqrt(2)]
    return directions[:, found], (held_out[found] / curvature[found]).clip(0, 1)
