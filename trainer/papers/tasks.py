"""Turns a corpus into a learning task for each decision point, with its rewards."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from features.contract.errors import UserError
from registry.layers import Indices, Mask, Scaler
from registry.policy import RewardTest
from trainer.checks import learnable_actions
from trainer.corpus import Corpus, Decisions
from trainer.episodes import position
from trainer.learner import Diagnostics, Progress, silent
from trainer.papers.credit import Credit, Inferred, Vector
from trainer.papers.critical import fit_reward_test
from trainer.papers.gp import infer_gp
from trainer.papers.infernet import infer_net
from trainer.papers.qlearning import Job
from trainer.papers.samples import Samples, make_samples, number_runs
from trainer.scaling import fit_scaler
from trainer.settings import TrainSettings

FIXED_OPTIONS = {"WE": "tell", "PS": "elicit"}


@dataclass(frozen=True)
class Task:
    level: str
    """The point: `problem`, `step`, or one of the tutor's own, which stands outside that hierarchy."""
    decisions: Decisions
    actions: tuple[str, ...]
    scaler: Scaler
    samples: Samples
    credit: Credit
    inferred: Inferred
    reward_test: RewardTest | None

    def job(self, settings: TrainSettings) -> Job:
        name = f"the {self.level}-level {settings.dqn.label}"
        return Job(name, self.samples, self.inferred.reward, settings)


def choose_students(count: int, settings: TrainSettings) -> Mask:
    """A seeded `validation_share` of them."""
    return np.random.default_rng(settings.seed).permutation(count) < max(1, round(count * settings.validation_share))


def make_tasks(
    corpus: Corpus, settings: TrainSettings, progress: Progress = silent, diagnostics: Diagnostics | None = None
) -> Iterator[Task]:
    """The outcome is split over problems, and then each faded problem's share over its steps."""
    tasks: dict[str, Task] = {}
    corpus, diagnostics = corpus.take(np.isfinite(corpus.outcome)), diagnostics or Diagnostics()
    for level in sorted(corpus.points, key=lambda point: (point != "problem", point != "step", point)):
        decisions = corpus.points[level]
        if decisions.candidates:
            diagnostics.notes.append(
                f"No {level}-level policy was learned: only the default learner scores candidates."
            )
            continue
        rows = (decisions.action >= 0) & ~_fixed_by_option(corpus, level)
        actions, students = learnable_actions(decisions.take(rows)), len(np.unique(decisions.episode[rows]))
        if not actions or students < max(3, settings.min_students // 2):
            diagnostics.notes.append(
                f"No {level}-level policy was learned: too few students met a choice at that level."
            )
            continue
        local = level == "step" and ("problem" in tasks or settings.per_problem)
        run = number_runs(decisions.episode, *((decisions.parent, decisions.problem) if local else ()))
        scaler = fit_scaler(decisions.state[rows])
        samples = make_samples(decisions, rows, actions, scaler, run)
        credit = _credit(corpus, decisions, samples, tasks.get("problem") if level == "step" else None, settings)
        inferred = _infer(level, decisions, samples, credit, settings, progress)
        reward_test = None
        if settings.learner == "critical_dqn" and settings.critical.reward_test and inferred.network:
            reward_test = fit_reward_test(inferred.network, samples, settings.critical)
        tasks[level] = Task(level, decisions, actions, scaler, samples, credit, inferred, reward_test)
        _describe(tasks[level], settings, diagnostics)
        yield tasks[level]
    if not tasks and all(decisions.candidates for decisions in corpus.points.values()):
        raise UserError(f"the recipe {settings.recipe} needs named actions; for candidates, use --recipe default")
    if not tasks:
        raise UserError("no level has two actions to compare among the students left to fit; gather more students")


def _fixed_by_option(corpus: Corpus, level: str) -> Mask:
    """The steps of a WE that were all told, and those of a PS that were all elicited: nobody chose them."""
    steps, problems = corpus.points[level], corpus.points.get("problem")
    if level != "step" or problems is None:
        return np.zeros(len(steps), bool)
    implied = [steps.actions.index(s) if (s := FIXED_OPTIONS.get(a)) in steps.actions else -2 for a in problems.actions]
    implied_at_row = np.append(np.array([*implied, -2])[problems.action], -2)[steps.parent]
    departures = np.bincount(steps.parent + 1, (steps.action != implied_at_row) & (steps.action >= 0))
    return departures[steps.parent + 1] == 0


def _credit(
    corpus: Corpus, decisions: Decisions, samples: Samples, above: Task | None, settings: TrainSettings
) -> Credit:
    episode, parent = decisions.episode[samples.row], decisions.parent[samples.row]
    group, total = number_runs(episode), corpus.outcome[episode]
    if settings.rewards == "delayed":
        group = samples.run
    elif above and np.isin(parent, above.samples.row).all():
        shares = above.credit.shares(above.inferred.reward)
        group, total = number_runs(parent), shares[np.searchsorted(above.samples.row, parent)]
    first = position(group) == 0
    students, student = np.unique(episode[first], return_inverse=True)
    return Credit(
        state=samples.state,
        action=samples.action,
        n_actions=samples.allowed.shape[1],
        group=group,
        weight=settings.discount ** position(group),
        total=total[first],
        held_out=choose_students(len(students), settings)[student],
    )


def _infer(
    level: str, decisions: Decisions, samples: Samples, credit: Credit, settings: TrainSettings, progress: Progress
) -> Inferred:
    task = f"Inferring {level}-level rewards"
    if settings.rewards == "gp":
        return infer_gp(credit, settings.gp, settings.seed, progress, task)
    if settings.rewards == "infernet":
        return infer_net(credit, settings, progress, task)
    return Inferred(delayed_reward(decisions, samples), credit.held_out_error(credit.fitting_mean))


def delayed_reward(decisions: Decisions, samples: Samples) -> Vector:
    """The rewards as logged. Steps that are learned problem by problem get their student's outcome as each one ends."""
    episode = decisions.episode[samples.row]
    if samples.run[-1] > number_runs(episode)[-1]:
        return np.bincount(decisions.episode, decisions.reward)[episode] * samples.last
    kept = np.isin(decisions.episode, episode)
    return np.bincount(_nearest_sample(decisions.episode, samples.row)[kept], decisions.reward[kept], len(samples))


def _nearest_sample(episode: Indices, rows: Indices) -> Indices:
    """For each decision, the last sample up to it in its episode, or else the first after it. No reward is lost."""
    before = np.searchsorted(rows, np.arange(len(episode)), "right") - 1
    return before + ((before < 0) | (episode[rows[before]] != episode))


def _describe(task: Task, settings: TrainSettings, diagnostics: Diagnostics) -> None:
    prefix, inferred = f"{task.level}/reward", task.inferred
    of_the_mean = task.credit.held_out_error(task.credit.fitting_mean)
    diagnostics.metrics |= {
        f"{prefix}/held_out_rmse": inferred.held_out_error,
        f"{prefix}/rmse_of_the_mean": of_the_mean,
    }
    diagnostics.chosen |= {f"{prefix}/{name}": value for name, value in inferred.chosen.items()}
    diagnostics.curves |= {f"{prefix}/{name}": curve for name, curve in inferred.curves.items()}
    if inferred.variance is not None:
        diagnostics.metrics[f"{prefix}/posterior_sd"] = float(np.sqrt(inferred.variance.mean()))
    if task.reward_test:
        diagnostics.chosen |= {f"{prefix}/low": task.reward_test.low, f"{prefix}/high": task.reward_test.high}
    if inferred.network:
        diagnostics.notes.append(
            f"{task.level.capitalize()}-level rewards ({settings.rewards}): held-out error"
            f" {inferred.held_out_error:.3g}, against {of_the_mean:.3g} for predicting the mean."
        )
    elif settings.learner == "critical_dqn":
        diagnostics.notes.append(f"Delayed rewards have no model, so only the Q gap marks critical {task.level}s.")
