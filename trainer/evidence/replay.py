"""What a holdout's models would have done at each logged decision of one point."""

import numpy as np

from registry.layers import Floats, Indices, Mask
from registry.policy import PointPolicy, Policy, draw_probabilities
from trainer.corpus import Corpus
from trainer.episodes import Array
from trainer.evidence.holdout import Holdout


def replay(corpus: Corpus, point: str, holdout: Holdout | None, exploration: float) -> tuple[Array, Array]:
    """Probabilities and Q-values [decision, action]. Where no model is evaluated, every allowed action is as likely."""
    decisions = corpus.points[point]
    allowed, count = decisions.allowed, decisions.allowed.sum(1).clip(1)
    probabilities, q = allowed / count[:, None], np.zeros(allowed.shape)
    for policy, evaluated in holdout.models if holdout else ():
        at = np.flatnonzero(evaluated[decisions.episode] & allowed.any(1))
        default = None if decisions.default is None else decisions.default[at, None] == np.arange(allowed.shape[1])
        q[at], critical = _values(policy, corpus, point, at)
        probabilities[at] = draw_probabilities(q[at], allowed[at], critical, policy.mode, exploration, default)
    return probabilities, q


def _values(policy: Policy, corpus: Corpus, point: str, at: Indices) -> tuple[Floats, Mask]:
    """Q-values and criticality."""
    decisions, own = corpus.points[point], policy.at(point)
    offered, allowed, problems = decisions.candidates, decisions.allowed[at], decisions.problem[at]
    rows = corpus.state(point, policy.features, at), decisions.episode[at]
    if offered and isinstance(own, PointPolicy):  # it was trained before the tutor sent attributes
        column = {action: number for number, action in enumerate(own.actions)}
        place = np.array([*(column.get(name, -1) for name in offered.names), -1])[offered.name[at]]
        known = np.zeros((len(at), len(own.actions) + 1), bool)
        np.put_along_axis(known, place, True, axis=1)
        q, _, critical = policy.replay(point, (*own.actions, ""), *rows, known, problems)
        return np.take_along_axis(q, place, axis=1), critical
    wanted = policy.attributes_at(point)
    attributes = offered.columns(wanted, at) if offered and wanted is not None else None
    q, _, critical = policy.replay(point, decisions.actions, *rows, allowed, problems, attributes=attributes)
    return q, critical
