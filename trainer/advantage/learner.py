"""The default learner, from a corpus to a policy."""

import numpy as np
from threadpoolctl import threadpool_limits

from features.contract.errors import UserError
from features.contract.events import Level
from registry.policy import Head, LevelPolicy, Policy, q_gap
from trainer.advantage.contrast import Draws, fit_contrast
from trainer.advantage.repetition import CAUTION, overuse
from trainer.advantage.targets import credit
from trainer.corpus import Corpus
from trainer.episodes import Array
from trainer.learner import Fit, Progress, Report, silent
from trainer.nuisance.baseline import Context, return_to_go
from trainer.nuisance.ridge import held_out_ridge
from trainer.settings import TrainSettings


@threadpool_limits.wrap(1)  # its matrices are small, and idle BLAS threads spin against the workers
def fit(corpus: Corpus, settings: TrainSettings | None = None, progress: Progress = silent) -> Fit:
    """It has no settings to tune, and the same corpus gives the same policy."""
    report, levels, step_gain = Report(), {}, np.zeros(0)
    for done, level in enumerate(sorted(corpus.levels, reverse=True)):  # steps first: problems build on them
        progress("Learning how actions differ", done / len(corpus.levels))
        if fitted := _fit_level(corpus, level, _option_values(corpus, level, step_gain), report):
            levels[str(level)], step_gain = fitted
    progress("Learning how actions differ", 1)
    if not levels:
        raise UserError(
            "no decision in the corpus had an alternative; log a class in which the tutor chooses at random"
        )
    return Fit(Policy(corpus.features, corpus.skill_slots, levels), report)


def _fit_level(corpus: Corpus, level: Level, bonus: Array, report: Report) -> tuple[LevelPolicy, Array] | None:
    """The level's policy, and what it expects to gain at each logged decision. None if there was never a choice."""
    decisions, context = corpus.levels[level], Context.of(corpus, level)
    shown = np.isin(np.arange(len(decisions.actions)), decisions.action)
    if shown.sum() < 2 or np.isnan(corpus.outcome[decisions.episode]).all():
        return None
    targets, weight = credit(corpus, decisions, context)
    draws = Draws.of(decisions, context.scaled, weight)
    if not draws.surprise.size or not draws.information.any():
        return None
    contrast = fit_contrast(context, draws, targets)
    report.chosen[f"{level}.target"], report.chosen[f"{level}.factors"] = contrast.target, context.factors.shape[1]
    report.metrics[f"{level}.held_out_z"] = contrast.held_out_z[contrast.target]

    to_go = return_to_go(corpus, decisions)
    value = held_out_ridge(context.scaled, to_go, decisions.episode)[1]
    surprise = (np.eye(len(shown))[decisions.action] - draws.chances) * (decisions.action >= 0)[:, None]
    terms = contrast.terms + overuse(context, surprise)
    coefficients = np.vstack([contrast.coefficients, np.diag(-CAUTION * contrast.doubt)])
    network = terms.network(coefficients[:, shown], value[:, None], np.nanmean(to_go) + bonus[shown])
    q = np.vstack([network(part[:, None]) for part in np.array_split(context.scaled, len(to_go) // 4096 + 1)])
    allowed = decisions.allowed[:, shown]
    gaps = q_gap(q, allowed)[allowed.sum(1) > 1]
    head = Head(network, float(np.median(gaps)) if len(gaps) else 0.0)
    regret = np.fmax.reduce(np.where(allowed, q, np.nan), 1)[:, None] - q
    actions = tuple(action for action, seen in zip(decisions.actions, shown, strict=True) if seen)
    return LevelPolicy(actions, context.scaler, head), np.nan_to_num((regret * draws.chances[:, shown]).sum(1))


def _option_values(corpus: Corpus, level: Level, step_gain: Array) -> Array:
    """[action] what a problem-level action is worth beyond its logged value, now that its steps are better chosen."""
    decisions = corpus.levels[level]
    if not len(step_gain):
        return np.zeros(len(decisions.actions))
    parent, bins = corpus.levels["step"].parent, len(decisions.actions) + 1
    gained = np.bincount(np.where(parent < 0, 0, decisions.action[parent] + 1), step_gain, bins)
    return (gained / np.bincount(decisions.action + 1, minlength=bins).clip(1))[1:]
