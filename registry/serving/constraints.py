"""Which actions are open to a decision. These hold in every arm."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from features.contract.events import ACTIONS, LEVEL_OF
from features.contract.study import Study
from features.fold import Request

Actions = tuple[str, ...]
_UNAIDED = ("PS", "elicit")
_STEPS_OF: dict[str | None, Actions] = {"WE": ("tell",), "PS": ("elicit",)}


def allowed_actions(request: Request) -> Actions:
    """Each limit applies in turn, unless it would leave nothing: the tutor can only show what it said it can."""
    study, decision = request.study, request.decision
    point = study.points.get(decision.point)
    limits = [point.actions if point else None, *(_built_in_limits(request) if decision.point in ACTIONS else ())]
    outside_research = request.arm is None
    if decision.default_action and (outside_research or request.in_test):
        limits.append((decision.default_action,))
    if not decision.own_actions:
        return _narrow_built_in(decision.level, tuple(decision.allowed or ()), *limits)
    allowed = _narrow(tuple(decision.allowed or ()), limits)
    return allowed[:1] if outside_research else allowed


def _built_in_limits(request: Request) -> list[Actions | None]:
    """At the points `problem` and `step`. A list of built-in actions says nothing of the tutor's own."""
    study, decision = request.study, request.decision
    constraints = study.constraints
    own = tuple(action for action in decision.actions if action not in LEVEL_OF) if decision.own_actions else ()
    limits: list[Actions | None] = [constraints.actions + own]
    if decision.level == "problem":
        listed = study.problems.get(decision.problem or "")
        limits.append(listed.allowed + own if listed and listed.allowed else None)
        if constraints.last_in_level and request.facts.get("last_in_level"):
            limits.append((constraints.last_in_level,))
    elif not decision.allowed:
        limits.append(_STEPS_OF.get(request.problem_shown_as))
    if request.in_test:
        limits.append(_UNAIDED)
    if request.arm is None:
        limits.append(constraints.without_consent)
    return limits


@lru_cache(maxsize=4096)
def _narrow_built_in(level: str, requested: Actions, *limits: Actions | None) -> Actions:
    return _narrow(tuple(action for action in ACTIONS[level] if not requested or action in requested), limits)


def _narrow(allowed: Actions, limits: Iterable[Actions | None]) -> Actions:
    for limit in map(set, filter(None, limits)):
        allowed = tuple(action for action in allowed if action in limit) or allowed
    return allowed


def still_to_choose(request: Request, allowed: Actions) -> Actions:
    """A student who chooses must meet a PS and a WE in each curriculum level, so the choice may narrow."""
    if request.decision.level == "step" or request.decision.own_actions or "curriculum_level" not in request.facts:
        return allowed
    later = _later_in_curriculum_level(request.study, request)
    if later is None:
        return allowed
    certain = {actions[0] for actions in later if len(actions) == 1}
    missing = tuple(
        a for a in allowed if a != "FWE" and a not in request.shown_in_curriculum_level and a not in certain
    )
    return missing if len(missing) > sum(len(actions) > 1 for actions in later) else allowed


def _later_in_curriculum_level(study: Study, request: Request) -> Sequence[Actions] | None:
    """What each later problem of the curriculum level allows, in the study file's order; None if it cannot tell."""
    if request.facts.get("last_in_level"):
        return []
    curriculum_level, forced = request.facts["curriculum_level"], study.constraints.last_in_level
    names = [name for name, problem in study.problems.items() if problem.curriculum_level == curriculum_level]
    if request.decision.problem not in names:
        return None
    later = (study.problems[name] for name in names[names.index(request.decision.problem) + 1 :])
    return [(forced,) if forced and p.last_in_level else p.allowed or ACTIONS["problem"] for p in later]
