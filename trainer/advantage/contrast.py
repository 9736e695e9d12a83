"""Fits how the actions of one level differ.

An R-learner (Nie and Wager): a decision's target is regressed on (action shown - its chance) x terms of the state.
The action was drawn at random, so whatever else moves the target is noise and not bias.
"""

from dataclasses import dataclass

import numpy as np

from registry.policy import Floats, Indices
from trainer.advantage.curvature import curved_directions
from trainer.advantage.sampler import posterior
from trainer.advantage.targets import OUTCOME, REWARD
from trainer.advantage.terms import EXPECTED, Kind, Terms, bends, candidates
from trainer.corpus import Decisions
from trainer.episodes import Array, sample_rows
from trainer.nuisance.baseline import Context
from trainer.nuisance.propensities import logging_probabilities

FOLDS = 4
GRAM_ROWS, CHUNK_ROWS = 8000, 512
SWEEPS, SWEEPS_TO_CHOOSE = 300, 40
CURVED_CONTRASTS = 4
LESSER_CONTRASTS = 0.3
"""How likely a term is to matter in a contrast other than the main one, relative to that."""


@dataclass(frozen=True)
class Draws:
    """The randomness in the log."""

    surprise: Array
    """[decision, contrast] the shown action less its chance, in uncorrelated contrasts of unit variance."""
    to_actions: Array
    """[contrast, action]"""
    weight: Array
    information: Array
    """[decision] the weight, times how open the draw was."""
    chances: Array

    @classmethod
    def of(cls, decisions: Decisions, scaled: Floats, weight: Array) -> "Draws":
        chances, shown = logging_probabilities(decisions, scaled), np.eye(len(decisions.actions))[decisions.action]
        # Where only the shown action's chance was logged, this makes it as if `chances` had done the logging.
        correction = np.nan_to_num((chances * shown).sum(1) / decisions.propensity, nan=1).clip(0, 10)
        weight = weight * correction * (decisions.action >= 0)
        variance, axes = np.linalg.eigh(((shown - chances).T * weight) @ (shown - chances) / (weight.sum() or 1))
        variance, axes = variance[variance > 1e-6], axes[:, variance > 1e-6]
        # An action that was seldom tried gets a noisy estimate, which must not win by its noise.
        trust = 1.1 * variance / (variance + 0.1 * variance.max(initial=0))
        openness = weight * (1 - np.square(chances).sum(1))
        information = openness * weight.sum() / (openness.sum() or 1)
        whiten = axes / np.sqrt(variance)
        return cls((shown - chances) @ whiten, (whiten * trust).T, weight, information, chances)


@dataclass(frozen=True)
class Contrast:
    terms: Terms
    coefficients: Array
    """[term, action]"""
    doubt: Array
    """[action] the posterior standard deviation of its advantage, at a typical state."""
    target: str
    held_out_z: dict[str, float]
    """How well each target's fit predicted the outcomes of held-out students, in standard errors."""


def fit_contrast(context: Context, draws: Draws, targets: dict[str, Array]) -> Contrast:
    """Choose the target, find the main contrast between actions, then fit each contrast with a prior of its own."""
    rows = np.flatnonzero(draws.information > 0)
    rows = rows[sample_rows(len(rows), GRAM_ROWS)]
    sample, root = context.scaled[rows], np.sqrt(draws.information[rows] / draws.information[rows].sum(), dtype="f")
    terms = candidates(context, sample)
    values = terms(sample) * root[:, None]
    gram = (values.T @ values).astype(np.float64)
    by_fold = dict(zip(targets, _scores(terms, context, draws, list(targets.values())), strict=True))
    name, held_out_z = _choose_target(gram, by_fold, terms.kind)
    scores, target = by_fold[name].sum(0), targets[name]

    shared = posterior(gram, scores, terms.kind, EXPECTED, SWEEPS)[0][:, 1:]
    rotation = np.linalg.eigh(shared @ gram[1:, 1:] @ shared.T)[1][:, ::-1].T
    index = terms.linear_part(np.pad(rotation[:1] @ shared, ((0, 0), (1, 0))).T * (terms.ramp == 0)[:, None])
    directions, confirmed = _learned_directions(context, draws, rotation, target, index / ((sample @ index).std() or 1))
    bend = bends(Kind.INDEX_BEND, directions, sample)
    added = bend(sample) * root[:, None]
    gram = np.block([[gram, values.T @ added], [added.T @ values, added.T @ added]])
    scores = np.hstack([rotation @ scores, confirmed * (rotation @ _scores(bend, context, draws, [target])[0].sum(0))])

    terms += bend
    lesser = EXPECTED * np.where(np.isin(list(Kind), (Kind.CONSTANT, Kind.INDEX_BEND)), 1, LESSER_CONTRASTS)
    fits = [posterior(gram, own[None], terms.kind, lesser if k else EXPECTED, SWEEPS) for k, own in enumerate(scores)]
    means, variances = zip(*fits, strict=True)
    to_actions = rotation @ draws.to_actions * _noise(draws, target) / draws.weight.sum()
    return Contrast(terms, np.vstack(means).T @ to_actions, np.sqrt(variances @ to_actions**2), name, held_out_z)


def _learned_directions(
    context: Context, draws: Draws, rotation: Array, target: Array, index: Array
) -> tuple[Floats, Array]:
    """Where to look for bends: along the main linear effect, and wherever a contrast curves.

    A direction that was picked for its curvature overstates it, so its score comes with a discount [contrast, term].
    """
    factors, directions, discounts = context.scaled @ context.factors, [index], [np.ones((len(rotation), 1))]
    scores = draws.surprise @ rotation.T * (draws.weight * target / _noise(draws, target))[:, None]
    for contrast, score in enumerate(scores.T[:CURVED_CONTRASTS]):
        found, confirmed = curved_directions(factors, score, context.episode % FOLDS)
        directions.append(context.factors @ found)
        discounts.append(np.where(np.arange(len(rotation))[:, None] == contrast, confirmed, 1))
    return np.hstack(directions, dtype=np.float32), np.hstack(discounts)


def _noise(draws: Draws, target: Array) -> float:
    return float(np.sqrt(np.mean(np.square(draws.surprise), 1) @ np.square(draws.weight * target))) or 1.0


def _scores(terms: Terms, context: Context, draws: Draws, targets: list[Array]) -> Array:
    """[target, fold, contrast, term]: each term's covariance with the target, in standard errors of the whole."""
    scaled = np.column_stack([draws.weight * target / _noise(draws, target) for target in targets])
    scores = np.zeros((len(targets), FOLDS, draws.surprise.shape[1], len(terms.kind)))
    for fold in range(FOLDS):
        rows = np.flatnonzero((context.episode % FOLDS == fold) & (draws.information > 0))
        for at in np.array_split(rows, len(rows) // CHUNK_ROWS + 1):
            products = np.einsum("nt,nc->tcn", scaled[at], draws.surprise[at]).astype(np.float32)
            scores[:, fold] += products @ terms(context.scaled[at])
    return scores


def _choose_target(gram: Array, by_fold: dict[str, Array], kind: Indices) -> tuple[str, dict[str, float]]:
    """The steadiest target whose fit predicts held-out outcomes within one standard error of the best."""

    def held_out_z(fits: Array, scores: Array) -> float:
        return float(np.sum(fits * scores) / (np.sqrt(np.sum(fits @ gram * fits) / FOLDS) or 1))

    z, rest = {}, np.sqrt(1 - 1 / FOLDS)
    for name, scores in by_fold.items():
        others = (scores.sum(0) - scores) / rest
        fits = np.array([posterior(gram, other, kind, EXPECTED, SWEEPS_TO_CHOOSE)[0] for other in others])
        if name != REWARD or held_out_z(fits, scores) > 2:
            z[name] = held_out_z(fits, by_fold[OUTCOME])
    return next(name for name in z if z[name] >= max(z.values()) - 1), z
