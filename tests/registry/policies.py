"""Small policies for tests."""

import numpy as np

from registry.layers import Dense, Lstm, Network, Scaler
from registry.policy import CandidatePolicy, Head, PointPolicy, Policy

PROBLEM_ACTIONS, STEP_ACTIONS = ("WE", "PS", "FWE"), ("elicit", "tell")


def unit_scaler(width):
    return Scaler(np.full(width, -1e6), np.full(width, 1e6), np.zeros(width), np.ones(width))


def constant_network(values, width):
    return Network([Dense(np.zeros((width, len(values))), np.array(values))])


def constant_policy(features, q, *, gap_threshold=0.5, skill_slots=(), mode="full"):
    """The same Q-values in every state, such as q={"problem": {"WE": 1, "PS": 0}}."""
    width = len(features)
    levels = {
        level: PointPolicy(
            tuple(values), unit_scaler(width), Head(constant_network(list(values.values()), width), gap_threshold)
        )
        for level, values in q.items()
    }
    return Policy(tuple(features), tuple(skill_slots), levels, mode)


def linear_scorer(weights):
    """A candidate's Q is the weighted sum of these inputs."""
    network = Network([Dense(np.array([[*weights.values()]]).T, np.zeros(1))])
    return CandidatePolicy((), tuple(weights), unit_scaler(len(weights)), Head(network, 0.5))


def random_network(rng, width, outputs, *, k=1, lstm=False, hidden=(16,)):
    def weights(rows, columns):
        return rng.normal(0, rows**-0.5, (rows, columns))

    cells = [Lstm(weights(width, 32), weights(8, 32), rng.normal(size=32))] if lstm else []
    sizes = [8 if lstm else width * k, *hidden]
    dense = [Dense(weights(a, b), rng.normal(size=b) / 10, "relu") for a, b in zip(sizes, hidden, strict=False)]
    return Network([*dense, Dense(weights(sizes[-1], outputs), np.zeros(outputs))], k, cells)


def random_policy(features, *, seed=0, k=1, lstm=False, hidden=(16,), skill_slots=()):
    """Both levels, with Q-values that depend on the last k states."""
    rng, width = np.random.default_rng(seed), len(features)
    scaler = Scaler(np.full(width, -20), np.full(width, 20), np.zeros(width), np.full(width, 0.2))
    levels = {
        level: PointPolicy(
            actions, scaler, Head(random_network(rng, width, len(actions), k=k, lstm=lstm, hidden=hidden), 0.3)
        )
        for level, actions in (("problem", PROBLEM_ACTIONS), ("step", STEP_ACTIONS))
    }
    return Policy(tuple(features), tuple(skill_slots), levels)
