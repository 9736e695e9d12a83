"""The decision rule. The same request under the same deployment always gets the same decision."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from features.catalogue import NAMES
from features.contract.events import ACTIONS, Level
from features.contract.study import Arm
from features.fold import Request
from features.layout import VECTOR_BYTES
from features.records import Decision
from registry.policy import WINDOW, Floats, Indices, Mask, Mode, Policy
from registry.serving.attribution import Situation
from registry.serving.constraints import Actions, allowed_actions, still_to_choose
from registry.serving.deployment import CHALLENGER, CHAMPION, Deployment, ServedModel, arm_named, mode_and_exploration
from registry.serving.explanations import driving_features, explain_to_student

Probabilities = list[float]
"""In the order of the level's actions."""

_PADDING = [[bytearray(VECTOR_BYTES)] * (WINDOW - depth) for depth in range(WINDOW + 1)]


class _Group(NamedTuple):
    """What requests must share to go through a model together."""

    study: str
    arm: str | None
    level: Level
    by_challenger: bool


def decide(requests: Sequence[Request], deployment_of: Callable[[str], Deployment]) -> list[Decision]:
    """A decision for each request, in order."""
    groups: dict[tuple[str, str | None, Level, bool], list[int]] = {}
    for index, request in enumerate(requests):
        decision, share = request.decision, request.study.serving.challenger_share
        by_challenger = share > 0 and request.study.draw(CHALLENGER, decision.student) < share
        groups.setdefault((decision.study, request.arm, decision.level, by_challenger), []).append(index)
    decided: dict[int, Decision] = {}
    for shared, indices in groups.items():
        group, members = _Group(*shared), [requests[index] for index in indices]
        decided.update(zip(indices, _decide_group(group, members, deployment_of(group.study)), strict=True))
    return [decided[index] for index in range(len(requests))]


def _decide_group(group: _Group, requests: list[Request], deployment: Deployment) -> Iterator[Decision]:
    study, models = deployment.study, deployment.models
    arm = arm_named(study, group.arm)
    challenger = models.get(CHALLENGER) if arm.needs_model and arm.model == CHAMPION else None
    model = challenger if group.by_challenger and challenger else models.get(arm.model) if arm.needs_model else None
    shadow = challenger if study.serving.shadow else None

    open_actions = list(map(allowed_actions, requests))
    outputs = _ask(model, requests, open_actions, *mode_and_exploration(study, arm))
    shadow_outputs = _ask(shadow, requests, open_actions, mode="full", exploration=0)
    for request, allowed, (q, probabilities, critical), (_, shadow_probabilities, _) in zip(
        requests, open_actions, outputs, shadow_outputs, strict=True
    ):
        if arm.policy != "model" or not model:
            allowed, probabilities = _by_rule(request, arm, allowed, probabilities if critical else None)
        action = _draw(request, probabilities) if probabilities else None
        yield replace(
            request.decision,
            arm=group.arm,
            allowed=allowed,
            action=action,
            probabilities=probabilities,
            q=q,
            critical=critical,
            model=model.name if model else None,
            model_version=model.version if model else None,
            message=None if arm.explanations == "off" else _message(request, arm, model, allowed, action),
            shadow_version=shadow.version if shadow else None,
            shadow_action=ACTIONS[group.level][np.argmax(shadow_probabilities)] if shadow_probabilities else None,
        )


def _ask(
    model: ServedModel | None, requests: list[Request], allowed: list[Actions], mode: Mode | None, exploration: float
) -> Sequence[tuple[list[float] | None, Probabilities | None, bool | None]]:
    """Each request's Q-values, probabilities and criticality; without a model, None."""
    if not model:
        return [(None, None, None)] * len(requests)
    level, problems = requests[0].decision.level, [request.decision.problem for request in requests]
    inputs = _inputs(requests, allowed, model.policy)
    q, probabilities, critical = model.policy.choose(level, ACTIONS[level], *inputs, problems, mode, exploration)
    return list(zip(q.tolist(), probabilities.tolist(), critical.tolist(), strict=True))


def _inputs(requests: list[Request], allowed: list[Actions], policy: Policy) -> tuple[Floats, Indices, Mask]:
    level, count = requests[0].decision.level, len(requests)
    rows = b"".join([row for request in requests for row in (*_PADDING[len(request.window)], *request.window)])
    windows = np.frombuffer(rows, np.float32).reshape(count, WINDOW, len(NAMES))
    masks = b"".join([_mask(level, actions) for actions in allowed])
    depth = np.array([len(request.window) for request in requests])
    return windows[:, :, _columns(policy)], depth, np.frombuffer(masks, bool).reshape(count, -1)


@lru_cache(maxsize=64)
def _columns(policy: Policy) -> slice | list[int]:
    return slice(None) if policy.features == NAMES else [NAMES.index(name) for name in policy.features]


@lru_cache
def _mask(level: Level, allowed: Actions) -> bytes:
    return bytes(action in allowed for action in ACTIONS[level])


def _by_rule(
    request: Request, arm: Arm, allowed: Actions, if_critical: Probabilities | None
) -> tuple[Actions, Probabilities | None]:
    """The options and their probabilities in an arm that no model leads. A student's own choice has none.

    `if_critical` holds a model's probabilities, where it found the state critical.
    """
    chosen = allowed
    if arm.policy == "expert":
        wanted = ("PS", "WE") if request.last_shown == "WE" else ("WE", "PS")
        chosen = (next(action for action in (*wanted, *allowed) if action in allowed),)
    elif arm.policy in ("student_choice", "student_choice_critical"):
        chosen = still_to_choose(request, allowed)
        if if_critical and chosen == allowed:
            return allowed, if_critical
        if len(allowed := chosen) > 1:
            return allowed, None
    return allowed, [(action in chosen) / len(chosen) for action in ACTIONS[request.decision.level]]


def _draw(request: Request, probabilities: Probabilities) -> str | None:
    decision, drawn = request.decision, None
    left = request.study.draw(decision.student, decision.id)
    for action, probability in zip(ACTIONS[decision.level], probabilities, strict=True):
        if probability and left >= 0:
            drawn, left = action, left - probability
    return drawn


def _message(request: Request, arm: Arm, model: ServedModel | None, allowed: Actions, action: str | None) -> str | None:
    decision, drivers = request.decision, []
    if arm.explanations == "personalised" and model and action:
        windows, depth, masks = _inputs([request], [allowed], model.policy)
        situation = Situation(decision.level, ACTIONS[decision.level], windows[0], depth[0], masks[0], decision.problem)
        drivers = driving_features(model.policy, situation, action)
    return explain_to_student(request.study, arm, action, np.frombuffer(request.window[-1], np.float32), drivers)
