"""d3rlpy's DQN and discrete CQL on the logged rewards, in its default networks, exported as policies."""

import contextlib
import sys

import numpy as np
import torch

from registry.layers import Dense, Network
from registry.policy import Head, PointPolicy, Policy
from trainer.checks import learnable_actions
from trainer.corpus import Corpus, Decisions
from trainer.scaling import fit_scaler


def fit(corpus: Corpus, algorithm: str, steps: int) -> Policy:
    """`algorithm` is "DQN" or "DiscreteCQL". Each level is a task of its own."""
    corpus = corpus.take(np.isfinite(corpus.outcome))
    levels = {name: _fit_level(d, algorithm, steps) for name, d in corpus.points.items() if learnable_actions(d)}
    return Policy(corpus.features, corpus.skill_slots, levels)


def _fit_level(decisions: Decisions, algorithm: str, steps: int) -> PointPolicy:
    scaler = fit_scaler(decisions.state)
    state, last = scaler(decisions.state), np.diff(decisions.episode, append=-1) != 0
    with contextlib.redirect_stdout(sys.stderr):
        import d3rlpy

        d3rlpy.seed(0)
        dataset = d3rlpy.dataset.MDPDataset(state, decisions.action, decisions.reward.astype(np.float32), last)
        config = getattr(d3rlpy.algos, f"{algorithm}Config")
        model = config(batch_size=200, learning_rate=3e-4, gamma=1.0, target_update_interval=250).create()
        model.fit(dataset, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    *hidden, output = (part for part in model.impl.q_function[0].modules() if isinstance(part, torch.nn.Linear))
    network = Network([*(_dense(layer, "relu") for layer in hidden), _dense(output, "identity")])
    if np.mean(network(state[:500, None]).argmax(1) == model.predict(state[:500])) < 0.99:
        raise SystemExit("the exported network does not choose as d3rlpy does")
    return PointPolicy(decisions.actions, scaler, Head(network, 0.0))


def _dense(layer: torch.nn.Linear, activation: str) -> Dense:
    return Dense(layer.weight.detach().numpy().T, layer.bias.detach().numpy(), activation)
