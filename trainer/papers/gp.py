"""Gaussian-process rewards (Ausin et al., equations 3 and 4), with an RBF kernel on the state for each action.

The kernel has unit variance, and `noise` is relative to it. The rewards' own prior variance has a closed form.
"""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.cluster.vq import kmeans2

from registry.layers import Dense, Floats, Indices, Mask, Network
from trainer.episodes import sample_rows
from trainer.learner import Progress
from trainer.papers.credit import Credit, Inferred, Vector
from trainer.settings import GpSettings

LENGTH_SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)
NOISES = np.logspace(-4, 3, 29)
"""Relative to the mean prior variance of a total."""
EXACT_GROUPS = 2500
BLOCK = 1024
Matrix = NDArray[np.float64]


def infer_gp(credit: Credit, settings: GpSettings, seed: int, progress: Progress, task: str) -> Inferred:
    """Choose the settings and measure the error without the held-out students, then infer from everyone."""
    spread = float(np.linalg.norm(credit.state[sample_rows(len(credit.state), 20_000)].std(0))) or 1.0
    inducing = partial(Inducing, credit, _centres(credit.state, settings.inducing_points, seed))
    exact = len(credit.state) <= settings.exact_up_to and len(credit.total) <= EXACT_GROUPS
    model_at = partial(Exact, credit) if exact else inducing
    fitting, centred = ~credit.held_out, credit.total - credit.fitting_mean

    scales = [settings.length_scale] if settings.length_scale else LENGTH_SCALES
    trials = []
    for index, scale in enumerate(scales):
        progress(task, index / (len(scales) + 2))
        spectrum = model_at(scale * spread).spectrum(fitting, centred[fitting])
        trials.append((*best_noise(*spectrum, centred[fitting], settings.noise), scale))
    _, noise, prior_variance, scale = min(trials)

    model, mean = model_at(scale * spread), credit.total.mean()
    predicted = credit.fitting_mean + model.predict_totals(fitting, centred[fitting], noise)[credit.held_out]
    reward, variance = model.posterior(credit.total - mean, noise)
    served = model if isinstance(model, Inducing) else inducing(scale * spread)
    progress(task, 1)
    return Inferred(
        reward=reward + credit.spread(mean),
        held_out_error=credit.held_out_error(predicted),
        network=served.network(credit.total - mean, noise, credit.spread(mean).mean()),
        variance=prior_variance * variance.clip(0),
        chosen={"length_scale": scale, "noise": noise, "prior_variance": prior_variance},
    )


def best_noise(eigenvalues: Vector, energy: Vector, y: Vector, fixed: float | None) -> tuple[float, float, float]:
    """The lowest negative log marginal likelihood (doubled, less a constant), its noise, and its prior variance.

    `energy` is y's square along each eigenvector of the totals' covariance. Eigenvalues not given are 0.
    """
    noise = np.array([fixed]) if fixed else NOISES * eigenvalues.sum() / len(y)
    variances = eigenvalues.clip(0) + noise[:, None]
    prior = ((energy / variances).sum(1) + max(y @ y - energy.sum(), 0) / noise) / len(y) + 1e-300
    cost = len(y) * np.log(prior) + np.log(variances).sum(1) + (len(y) - len(eigenvalues)) * np.log(noise)
    best = cost.argmin()
    return float(cost[best]), float(noise[best]), float(prior[best])


class Exact:
    """Solves in groups by groups. The kernel is only ever held a block at a time."""

    def __init__(self, credit: Credit, length: float) -> None:
        self.cross = np.empty((len(credit.state), len(credit.total)), np.float32)  # C_rr D^T
        for action in range(credit.n_actions):
            same = np.flatnonzero(credit.action == action)
            summing, states = _summing(credit, same), credit.state[same]
            for rows in _blocks(same):
                self.cross[rows] = (summing @ _kernel(credit.state[rows], length)(states)).T
        self.gram = (_summing(credit, np.arange(len(credit.state))) @ self.cross).astype(np.float64)  # D C_rr D^T

    def spectrum(self, groups: Mask, y: Vector) -> tuple[Vector, Vector]:
        eigenvalues, vectors = linalg.eigh(self.gram[np.ix_(groups, groups)], driver="evd")
        return eigenvalues, (y @ vectors) ** 2

    def predict_totals(self, groups: Mask, y: Vector, noise: float) -> Vector:
        return self.gram[:, groups] @ linalg.cho_solve(_cholesky(self.gram[np.ix_(groups, groups)], noise), y)

    def posterior(self, y: Vector, noise: float) -> tuple[Vector, Vector]:
        """Equation 3, and the diagonal of equation 4."""
        lower, _ = _cholesky(self.gram, noise)
        white_y = linalg.solve_triangular(lower, y, lower=True)
        mean, variance = np.empty((2, len(self.cross)))
        for rows in _blocks(np.arange(len(self.cross))):
            white = linalg.solve_triangular(lower, self.cross[rows].T, lower=True, check_finite=False)
            mean[rows], variance[rows] = white_y @ white, 1 - np.square(white).sum(0)
        return mean, variance


class Inducing:
    """The Nystrom approximation: linear regression on whitened kernel values at a few centres, for each action."""

    def __init__(self, credit: Credit, centres: Floats, length: float) -> None:
        self.credit, self.kernel = credit, _kernel(centres, length)
        eigenvalues, vectors = linalg.eigh(self.kernel(centres).astype(np.float64), driver="evd")
        kept = eigenvalues > 1e-4  # smaller ones would magnify float32 rounding
        self.whiten = vectors[:, kept] / np.sqrt(eigenvalues[kept])
        self.design = np.hstack([self._summed(action) @ self.whiten for action in range(credit.n_actions)])

    def _summed(self, action: int) -> Matrix:
        sums = np.zeros((len(self.credit.total), len(self.whiten)))
        for rows in _blocks(np.flatnonzero(self.credit.action == action)):
            span = slice(self.credit.group[rows[0]], self.credit.group[rows[-1]] + 1)
            sums[span] += _summing(self.credit, rows)[span] @ self.kernel(self.credit.state[rows])
        return sums

    def spectrum(self, groups: Mask, y: Vector) -> tuple[Vector, Vector]:
        design = self.design[groups]
        eigenvalues, vectors = linalg.eigh(design.T @ design, driver="evd")
        kept = eigenvalues > 1e-12 * eigenvalues.max()
        return eigenvalues[kept], (y @ design @ vectors[:, kept]) ** 2 / eigenvalues[kept]

    def predict_totals(self, groups: Mask, y: Vector, noise: float) -> Vector:
        design = self.design[groups]
        return self.design @ linalg.cho_solve(_cholesky(design.T @ design, noise), y @ design)

    def network(self, y: Vector, noise: float, prior_mean: float) -> Network:
        weights = linalg.cho_solve(_cholesky(self.design.T @ self.design, noise), y @ self.design)
        by_action = weights.reshape(self.credit.n_actions, -1).T
        return Network([self.kernel, Dense(self.whiten @ by_action, np.full(self.credit.n_actions, prior_mean))])

    def posterior(self, y: Vector, noise: float) -> tuple[Vector, Vector]:
        size, weights = self.whiten.shape[1], self.network(y, noise, 0).dense[1].weight
        covariance = noise * linalg.cho_solve(
            _cholesky(self.design.T @ self.design, noise), np.eye(self.design.shape[1])
        )
        mean, variance = np.empty((2, len(self.credit.state)))
        for action in range(self.credit.n_actions):
            own = slice(action * size, (action + 1) * size)
            learned, directions = linalg.eigh(np.eye(size) - covariance[own, own], driver="evd")
            explain = (self.whiten @ directions * np.sqrt(learned.clip(0))).astype(np.float32)
            for rows in _blocks(np.flatnonzero(self.credit.action == action)):
                kernel = self.kernel(self.credit.state[rows])
                mean[rows], variance[rows] = kernel @ weights[:, action], 1 - np.square(kernel @ explain).sum(1)
        return mean, variance


def _kernel(centres: Floats, length: float) -> Dense:
    return Dense(centres.T, np.full(len(centres), 0.5 / length**2, np.float32), "rbf")


def _summing(credit: Credit, rows: Indices) -> sparse.csr_array:
    """These columns of D, the matrix that takes rewards to totals."""
    entries = credit.weight[rows].astype(np.float32), (credit.group[rows], np.arange(len(rows)))
    return sparse.csr_array(entries, shape=(len(credit.total), len(rows)))


def _cholesky(gram: Matrix, noise: float) -> tuple[Matrix, bool]:
    rounding = 1e-6 * gram.diagonal().mean()  # of the float32 kernel
    return linalg.cho_factor(gram + max(noise, rounding) * np.eye(len(gram)), lower=True)


def _blocks(rows: Indices) -> Iterator[Indices]:
    return (rows[start : start + BLOCK] for start in range(0, len(rows), BLOCK))


def _centres(state: Floats, count: int, seed: int) -> Floats:
    sample = sample_rows(len(state), 16 * count)
    distinct = np.random.default_rng(seed).permutation(np.unique(state[sample], axis=0))
    with warnings.catch_warnings(action="ignore"):  # an emptied cluster keeps its centre, which does no harm
        return kmeans2(distinct, distinct[:count], iter=3, minit="matrix")[0]
