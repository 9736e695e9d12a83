"""Small logs with a known best action: PS pays where x0 is positive, and WE where it is negative."""

from dataclasses import replace

import numpy as np
import polars as pl

from registry.layers import Dense, Network
from registry.policy import Head, PointPolicy, Policy
from tests.registry.policies import unit_scaler
from trainer.corpus import Corpus, Decisions


def by_sign(state, action):
    return np.sign(state[:, 0]) * (action == 1)


def nothing(state, action):
    return np.zeros(len(action))


def logged(
    students=300,
    steps=4,
    *,
    pay=by_sign,
    noise=1.0,
    chances=None,
    actions=("WE", "PS"),
    features=3,
    seed=0,
    level="problem",
):
    """`steps` is one length or one for each student; `chances` maps the states to the logging probabilities."""
    rng, episode = np.random.default_rng(seed), np.repeat(np.arange(students), steps)
    state = rng.standard_normal((len(episode), features), np.float32)
    p = chances(state) if chances else np.full((len(episode), len(actions)), 1 / len(actions))
    action = (rng.random((len(p), 1)) >= p.cumsum(1)[:, :-1]).sum(1)
    outcome = np.bincount(episode, pay(state, action)) + noise * rng.standard_normal(students)
    decisions = Decisions(
        actions=actions,
        episode=episode,
        state=state,
        action=action,
        decided=action,
        allowed=np.ones(p.shape, bool),
        propensity=p[np.arange(len(p)), action],
        probabilities=p,
        overridden=np.zeros(len(p), bool),
        reward=outcome[episode] * (np.diff(episode, append=-1) != 0),
        problem=np.full(len(p), ""),
        parent=np.full(len(p), -1),
    )
    return Corpus(
        features=tuple(f"x{column}" for column in range(features)),
        skill_slots=(),
        study=np.full(students, "default"),
        student=np.array([f"pupil-{seed}-{number}" for number in range(students)]),
        pretest=rng.random(students),
        outcome=outcome,
        unfinished=np.zeros(students, bool),
        points={level: decisions},
    )


def changed(corpus, level="problem", **columns):
    return replace(corpus, points=corpus.points | {level: replace(corpus.points[level], **columns)})


def without_propensities(corpus):
    decisions = corpus.points["problem"]
    return changed(corpus, propensity=decisions.propensity * np.nan, probabilities=decisions.probabilities * np.nan)


def two_levels(students, *, cost):
    """Only a faded example has steps. It costs `cost`, and each of its two steps pays 1 if rightly chosen, else -1."""
    problems = logged(students, 2, actions=("PS", "FWE"), pay=lambda state, action: -cost * action)
    parent = np.repeat(np.flatnonzero(problems.points["problem"].action), 2)
    steps = logged(len(parent), 1, actions=("elicit", "tell"), seed=1).points["problem"]
    steps = replace(steps, episode=parent // 2, parent=parent, reward=np.zeros(len(parent)))
    earned = np.bincount(steps.episode, np.sign(steps.state[:, 0]) * (2 * steps.action - 1), students)
    return replace(problems, outcome=problems.outcome + earned, points=problems.points | {"step": steps})


def linear_policy(slope=1.0, level=0.0):
    """Q(PS) - Q(WE) = slope * x0 + level."""
    network = Network([Dense(np.array([[0, slope]]), np.array([0, level]))])
    return Policy(("x0",), (), {"problem": PointPolicy(("WE", "PS"), unit_scaler(1), Head(network, 0.5))})


def decision_table(students, **options):
    """Two logged decisions a student, with the one feature that matters."""
    decisions = (corpus := logged(students, 2, **options)).points["problem"]
    table = {"student": corpus.student[decisions.episode], "action": np.array(decisions.actions)[decisions.action]}
    return pl.DataFrame(
        table | {"propensity": decisions.propensity, "reward": decisions.reward, "x0": decisions.state[:, 0]}
    )
