"""Which actions are open to a decision. These hold in every arm."""

from collections.abc import Sequence
from functools import lru_cache

from features.contract.events import ACTIONS, Level
from features.contract.study import Study
from features.fold import Request

Actions = tuple[str, ...]
_UNAIDED = ("PS", "elicit")
_STEPS_OF: dict[str | None, Actions] = {"WE": ("tell",), "PS": ("elicit",)}


def allowed_actions(request: Request) -> Actions:
    study, decision = request.study, request.decision
    constraints = study.constraints
    limits: list[Actions | None] = [constraints.actions]
    if decision.level == "problem":
        listed = study.problems.get(decision.problem or "")
        limits.append(listed.allowed if listed else None)
        if constraints.last_in_level and request.facts.get("last_in_level"):
            limits.append((constraints.last_in_level,))
    elif not decision.allowed:
        limits.append(_STEPS_OF.get(request.problem_shown_as))
    if request.in_test:
        limits.append(_UNAIDED)
    if request.arm is None:
        limits.append(constraints.without_consent)
    return _narrow(decision.level, tuple(decision.allowed or ()), *limits)


@lru_cache(maxsize=4096)
def _narrow(level: Level, requested: Actions, *limits: Actions | None) -> Actions:
    """Apply each limit in turn, unless it would leave nothing: the tutor can only show what it said it can."""
    allowed: Actions = tuple(action for action in ACTIONS[level] if not requested or action in requested)
    for limit in limits:
        allowed = tuple(action for action in allowed if action in (limit or allowed)) or allowed
    return allowed


def still_to_choose(request: Request, allowed: Actions) -> Actions:
    """A student who chooses must meet a PS and a WE in each curriculum level, so the choice may narrow."""
    if request.decision.level == "step" or "curriculum_level" not in request.facts:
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
