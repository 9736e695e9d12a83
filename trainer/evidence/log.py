"""The decisions of both levels as one trajectory per student, ready for weighting."""

from dataclasses import dataclass, fields, replace

import numpy as np

from features.contract.events import Level
from registry.policy import Floats, Indices, Mask
from trainer.corpus import Corpus, Decisions
from trainer.episodes import Array, last_row
from trainer.evidence.holdout import Holdout
from trainer.nuisance.baseline import Covariates, return_to_go, standardised
from trainer.nuisance.propensities import CERTAIN, logging_probabilities

SUMMARY_FACTORS = 8


@dataclass(frozen=True)
class Rows:
    """Each array is [decision]. Actions are numbered across the levels."""

    episode: Indices
    action: Indices
    """What was drawn, even if the tutor then showed something else: only the draw is random. Else what was shown."""
    propensity: Array
    """Of that draw; NaN where it is unknown, or there was no alternative."""
    estimated_propensity: Array
    reward: Array
    baseline: Array
    """The cross-fitted prediction of the rewards from here on."""
    residual: Array
    """Those rewards less that prediction; 0 for a student without an outcome."""
    summary: Floats
    """[decision, column] the pretest and the state's main factors."""
    parent: Indices


@dataclass(frozen=True)
class Target:
    """A policy to be valued, at each logged decision."""

    probabilities: Array
    """[decision, action]"""
    ratio: Array
    """The importance ratio; 1 where there was no random choice."""
    advantage: Array
    """The model's own advantage of the logged action: its Q less the allowed actions' mean."""


@dataclass(frozen=True)
class Log:
    corpus: Corpus
    rows: Rows
    order: Indices
    """Puts rows that are listed level by level into the order in which they happened."""
    estimated: Mask
    """[episode] had choices, and none with a logged propensity."""
    random: Mask
    """[episode] had a decision that could have gone another way."""

    @classmethod
    def of(cls, corpus: Corpus) -> "Log":
        rows, order = _merged(corpus)

        def had_choice(propensity: Array) -> Mask:
            return np.bincount(rows.episode, propensity < CERTAIN, len(corpus)) > 0

        estimated = had_choice(rows.estimated_propensity) & ~had_choice(rows.propensity)
        propensity = np.where(estimated[rows.episode], rows.estimated_propensity, rows.propensity)
        rows = replace(rows, propensity=np.where(propensity < CERTAIN, propensity, np.nan))
        return cls(corpus, rows, order, estimated, had_choice(propensity))

    def target(self, holdout: Holdout | None, exploration: float) -> Target:
        """How the holdout's models would be served. Without a holdout, every allowed action is as likely."""
        levels, advantages = zip(
            *(_replay(self.corpus, level, holdout, exploration) for level in sorted(self.corpus.levels)), strict=True
        )
        edges = np.cumsum([0, *(part.shape[1] for part in levels)])
        padded = [np.pad(part, ((0, 0), (edges[i], edges[-1] - edges[i + 1]))) for i, part in enumerate(levels)]
        probabilities = np.vstack(padded)[self.order]
        ratio = np.nan_to_num(
            probabilities[np.arange(len(probabilities)), self.rows.action] / self.rows.propensity, nan=1
        )
        return Target(probabilities, ratio, np.concatenate(advantages)[self.order])


def _merged(corpus: Corpus) -> tuple[Rows, Indices]:
    """Each step follows its problem. What the earlier rewards leave of the outcome comes at the very end."""
    top, *below = (_level_rows(corpus, level) for level in sorted(corpus.levels))
    shift = len(corpus.levels[min(corpus.levels)].actions)
    parts = [top, *(replace(steps, action=np.where(steps.action < 0, -1, steps.action + shift)) for steps in below)]
    listed = {field.name: np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows)}
    problem = np.concatenate([np.arange(len(top.episode)), *(np.maximum.accumulate(steps.parent) for steps in below)])
    order = np.lexsort((problem, listed["episode"]))
    rows = Rows(**{name: column[order] for name, column in listed.items()})
    rest = np.nan_to_num(corpus.outcome - np.bincount(rows.episode, rows.reward, len(corpus)))
    reward = rows.reward + rest[rows.episode] * (last_row(rows.episode) == np.arange(len(order)))
    return replace(rows, reward=reward, parent=np.append(np.argsort(order), -1)[rows.parent]), order


def _level_rows(corpus: Corpus, level: Level) -> Rows:
    decisions, covariates = corpus.levels[level], Covariates.of(corpus, level)
    action, propensity = _draws(decisions)
    estimated = logging_probabilities(decisions, covariates.scaled)[np.arange(len(action)), action]
    to_go = return_to_go(corpus, decisions)
    baseline = covariates.baseline(to_go)
    factors = covariates.scaled @ covariates.factors[:, :SUMMARY_FACTORS]
    summary = np.column_stack([standardised(corpus.pretest)[decisions.episode], factors]).astype(np.float32)
    return Rows(
        episode=decisions.episode,
        action=action,
        propensity=propensity,
        estimated_propensity=np.where((action >= 0) & ~decisions.overridden, estimated, np.nan),
        reward=np.where(last_row(decisions.episode) == np.arange(len(action)), 0, decisions.reward),
        baseline=baseline,
        residual=np.nan_to_num(to_go - baseline),
        summary=np.pad(summary, ((0, 0), (0, SUMMARY_FACTORS + 1 - summary.shape[1]))),
        parent=decisions.parent if "problem" in corpus.levels else np.full(len(action), -1),
    )


def _draws(decisions: Decisions) -> tuple[Indices, Array]:
    drawn = decisions.probabilities[np.arange(len(decisions)), decisions.decided]
    stated = (decisions.decided >= 0) & (drawn > 0)
    action = np.where(stated, decisions.decided, decisions.action)
    shown = np.where((action >= 0) & (decisions.propensity > 0), decisions.propensity, np.nan)
    return action, np.where(stated, drawn, shown)


def _replay(corpus: Corpus, level: Level, holdout: Holdout | None, exploration: float) -> tuple[Array, Array]:
    decisions = corpus.levels[level]
    allowed, count = decisions.allowed, decisions.allowed.sum(1).clip(1)
    probabilities, q = allowed / count[:, None], np.zeros(allowed.shape)
    for policy, evaluated in holdout.models if holdout else ():
        at = np.flatnonzero(evaluated[decisions.episode] & allowed.any(1))
        state = decisions.state[at][:, [corpus.features.index(name) for name in policy.features]]
        rows = state, decisions.episode[at], allowed[at], decisions.problem[at]
        q[at], probabilities[at], _ = policy.replay(level, decisions.actions, *rows, exploration=exploration)
    known = allowed & np.isfinite(q)
    mean = np.where(known, q, 0).sum(1) / known.sum(1).clip(1)
    return probabilities, np.nan_to_num(q[np.arange(len(q)), _draws(decisions)[0]] - mean)
