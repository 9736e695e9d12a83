"""Gathers all the evidence for one policy from a corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from registry.policy import Mask
from trainer.corpus import Corpus
from trainer.episodes import Array
from trainer.evidence import estimators
from trainer.evidence.gain import REFIT_VARIANCE, Difference
from trainer.evidence.holdout import Holdout
from trainer.evidence.log import Log, Target
from trainer.evidence.record import Attrition, Estimate, Evidence
from trainer.evidence.verdict import MIN_STUDENTS, boundary, decide, students_to_settle

LOGGING = "the logging policy"
RESAMPLES = 400
INTERVAL_FROM = 50
"""Effective students. With fewer, a bootstrap has not seen the weights' tail, and its interval misleads."""


@dataclass(frozen=True)
class Champion:
    name: str
    holdout: Holdout


@threadpool_limits.wrap(1)
def assess(
    corpus: Corpus,
    holdout: Holdout | None,
    *,
    exploration: float,
    champion: Champion | None = None,
    looks: Sequence[int] = (),
    doubts: Sequence[str] = (),
) -> Evidence:
    """Without a holdout, the policy is the uniformly random one. `looks` are the class sizes evaluated before."""
    log, nobody = Log.of(corpus), np.zeros(len(corpus), bool)
    target = log.target(holdout, exploration)
    students, notes, estimated = _admissible(log, holdout.students if holdout else ~nobody)
    by_refit = holdout.by_refit if holdout else nobody
    over_logging = Difference(log, target.ratio, np.ones_like(target.ratio), target.advantage, students, by_refit)
    main = over_logging
    if champion:
        main = replace(main, rival=log.target(champion.holdout, exploration).ratio).among(champion.holdout.students)
    if used := over_logging.finished.sum() - main.finished.sum():
        notes.append(f"{used:,} students helped to fit the champion, and do not count in the comparison with it.")
    looks = [*looks, int(main.finished.sum())]
    critical_z, headline, gain = boundary(looks), main.estimate(), over_logging.estimate()
    verdict, reasons = decide(main, headline, critical_z, [*doubts, *estimated])
    outcomes = corpus.outcome[over_logging.finished]
    if gain.gain is not None:
        gain = gain.model_copy(update={"value": gain.gain + float(outcomes.mean())})
    basis = (main, critical_z) if main.finished.sum() >= MIN_STUDENTS else (over_logging, boundary([len(corpus)]))
    return Evidence(
        verdict=verdict,
        against=champion.name if champion else LOGGING,
        reasons=reasons,
        students_to_settle=students_to_settle(*basis) if verdict == "insufficient_evidence" else None,
        judged_by_version=(over_logging.finished & ~by_refit).sum(),
        judged_by_refits=(over_logging.finished & by_refit).sum(),
        exploration=exploration if holdout else 1,
        propensities="estimated" if estimated else "logged",
        outcome_sd=outcomes.std(ddof=1) if len(outcomes) > 1 else None,
        over_logging=gain,
        over_champion=headline if champion else None,
        estimators={"summed_advantage": gain, **_classical(over_logging, target)},
        by_pretest=_by_pretest(main),
        attrition=_attrition(main),
        looks=len(set(looks) - {0}),
        notes=notes + _unweighted(log),
    )


def _admissible(log: Log, evaluated: Mask) -> tuple[Mask, list[str], list[str]]:
    """Students with logged propensities, if there are enough; else everyone. Then notes, and doubts."""
    students, guessed = evaluated & log.random, evaluated & log.estimated
    notes = (
        [f"{fixed:,} students met no random choice, and are left out."]
        if (fixed := (evaluated & ~students).sum())
        else []
    )
    if not guessed.any():
        return students, notes, []
    if np.isfinite(log.corpus.outcome[students & ~guessed]).sum() >= MIN_STUDENTS:
        return students & ~guessed, [*notes, f"{guessed.sum():,} students have no propensities, and are left out."], []
    doubt = (
        "The log has no propensities, so they were estimated from the state and the problem. The estimates assume"
        " that nothing else swayed the tutor's choice; only a class with logged random choices can settle it."
    )
    return students, notes, [doubt]


def _unweighted(log: Log) -> list[str]:
    overridden = sum(int(decisions.overridden.sum()) for decisions in log.corpus.levels.values())
    note = (
        f"The tutor overrode {overridden:,} decisions. The estimates are of what a policy asks for, overrides and all."
    )
    return [note] if overridden else []


def _classical(difference: Difference, target: Target) -> dict[str, Estimate]:
    rows, students = difference.log.rows, int(difference.finished.sum())
    if not students:
        return {}
    at = difference.finished[rows.episode]
    log = estimators.Trajectories(
        np.unique(rows.episode[at], return_inverse=True)[1], target.ratio[at], rows.reward[at]
    )
    taken = rows.action[at, None] == np.arange(target.probabilities.shape[1])
    probabilities = np.where(np.isfinite(rows.propensity[at, None]), target.probabilities[at], taken)
    q, value = estimators.fitted_q(log, rows.summary[at], taken, probabilities)
    counts = np.ones((1, students))
    if log.effective_students >= INTERVAL_FROM and log.weight[log.last].mean() > 0.8:
        draws = np.random.default_rng(0).multinomial(students, np.full(students, 1 / students), RESAMPLES)
        counts = np.vstack([counts, draws])
    widening = np.sqrt(1 + REFIT_VARIANCE * difference.by_refit[difference.finished].mean())

    def estimate(estimator: Callable[[estimators.Trajectories, Array], Array], *, weighted: bool = True) -> Estimate:
        values = estimator(log, counts)
        gains = values - counts @ log.returns / students
        low = high = None
        if weighted and len(gains) > 1:
            low, high = gains[0] + widening * (np.quantile(gains[1:], (0.025, 0.975)) - gains[0])
        effective = log.effective_students if weighted else None
        return Estimate(
            gain=gains[0], low=low, high=high, value=values[0], students=students, effective_students=effective
        )

    return {
        "is": estimate(estimators.importance_sampling),
        "weighted_is": estimate(estimators.weighted_importance_sampling),
        "pdis": estimate(estimators.per_decision),
        "weighted_pdis": estimate(estimators.weighted_per_decision),
        "doubly_robust": estimate(partial(estimators.weighted_doubly_robust, q=q, value=value)),
        "fqe": estimate(partial(estimators.fitted_value, value=value), weighted=False),
    }


def _by_pretest(difference: Difference) -> dict[str, Estimate]:
    pretest = difference.log.corpus.pretest
    known = pretest[difference.finished & np.isfinite(pretest)]
    if not len(known):
        return {}
    halves = {"low": pretest <= np.median(known), "high": pretest > np.median(known)}
    return {name: difference.among(half).estimate() for name, half in halves.items()}


def _attrition(difference: Difference) -> Attrition:
    corpus, change = difference.log.corpus, Estimate(students=difference.students.sum())
    if change.students > 1:
        more, error = difference.leaving
        change = Estimate(gain=more, low=more - 1.96 * error, high=more + 1.96 * error, students=change.students)
    finished, unfinished = np.isfinite(corpus.outcome).sum(), corpus.unfinished.sum()
    dropped = len(corpus) - finished - unfinished
    return Attrition(students=len(corpus), finished=finished, dropped=dropped, unfinished=unfinished, change=change)
