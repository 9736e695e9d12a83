"""Ridge regression, cross-fitted over folds of students. The folds share only their means and the penalty."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve

from registry.layers import Floats, Indices
from trainer.episodes import Array, sample_rows

FOLDS = 5
PENALTIES = (0.01, 0.04, 0.15, 0.6, 2.5, 10, 1000)
FITTED_ROWS = 40_000


def held_out_ridge(inputs: Floats, target: NDArray, student: Indices, *, unpenalised: int = 0) -> tuple[Array, Floats]:
    """Each row's prediction by the other folds of students, and the folds' mean weights.

    The penalty is the one with the lowest held-out error; the first `unpenalised` columns get a hundredth of it.
    Rows with a NaN target are predicted, and not fitted.
    """
    rows = np.flatnonzero(np.isfinite(target))
    if not len(rows):
        return np.zeros(len(target)), np.zeros(inputs.shape[1], np.float32)
    rows, fold = rows[sample_rows(len(rows), FITTED_ROWS)], student % FOLDS
    center, intercept = inputs[rows].mean(0), target[rows].mean()
    grams, moments = [], []
    for held in range(FOLDS):
        at = rows[fold[rows] == held]
        x = inputs[at] - center
        grams.append(x.T @ x)
        moments.append(x.T @ (target[at] - intercept).astype(np.float32))
    gram, moment = np.array(grams, np.float64), np.array(moments, np.float64)[..., None]
    scale = len(rows) * np.diag(np.where(np.arange(inputs.shape[1]) < unpenalised, 1e-2, 1.0))
    fits = [solve(gram.sum(0) - gram + p * scale, moment.sum(0) - moment, assume_a="pos") for p in PENALTIES]
    weights = min(fits, key=lambda w: np.sum(w * (gram @ w - 2 * moment)))[..., 0].T.astype(np.float32)
    predicted = (inputs @ weights - center @ weights)[np.arange(len(fold)), fold]
    return predicted.astype(np.float64) + intercept, weights.mean(1)
