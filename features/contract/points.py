"""Where a decision is made and what it offers, from what a request or a `shown` event says."""

from collections.abc import Collection

from features.contract.events import ACTIONS, LEVEL_OF, EventDict, InvalidEvent

_BUILT_IN = frozenset(LEVEL_OF)
_BUILT_IN_FOLDED = frozenset(map(str.casefold, LEVEL_OF))


def has_own_actions(point: str, allowed: Collection[str] | None) -> bool:
    """Whether the decision is outside the built-in points and their actions."""
    return point not in ACTIONS or not _BUILT_IN.issuperset(allowed or ())


def level_of(event: EventDict) -> str:
    """The level that an event states or implies."""
    point, level, allowed = event.get("point"), event.get("level"), event.get("allowed") or ()
    if point and point not in ACTIONS:
        return level or "step"
    if point and level and point != level:
        raise InvalidEvent(f"level: the point {point} is always at the {point} level; give the point another name")
    level, built_in = level or point, _BUILT_IN.issuperset(allowed)
    if not built_in and all(action.casefold() in _BUILT_IN_FOLDED for action in allowed):
        raise InvalidEvent(f"allowed: write {', '.join(LEVEL_OF)} in that case, or name a point of your own")
    if not level:
        action = event.get("action") or next(iter(allowed), "")
        level = (built_in and LEVEL_OF.get(action)) or ("step" if event.get("step") else "problem")
    for action in allowed if built_in else ():
        if LEVEL_OF[action] != level:
            raise InvalidEvent(
                f"allowed: {action} is not a {level} action; use {', '.join(ACTIONS[level])}, or a point of your own"
            )
    return level


def check_offer(event: EventDict) -> None:
    """Refuse attributes or a default that do not fit `allowed`. Left out, that is the actions with attributes."""
    attributes, default = event.get("attributes"), event.get("default")
    if attributes:
        event["allowed"] = allowed = event.get("allowed") or list(attributes)
        if stray := attributes.keys() - allowed:
            raise InvalidEvent(f"attributes: {min(stray)!r} is not in allowed; give an object for each allowed action")
    if default and default not in (event.get("allowed") or [default]):
        raise InvalidEvent(f"default: {default!r} is not in allowed; the tutor's own choice must be one of them")
