"""Which decision a request or a `shown` event belongs to: its point, its level, and the request that it echoes."""

from features.contract.events import ACTIONS, LEVEL_OF, EventDict, InvalidEvent
from features.contract.points import check_offer, level_of
from features.contract.study import Study
from features.problems import is_another_problem
from features.stages import ECHO_TOO_LATE_FROM
from features.state import Asked, StudentState

MAX_POINTS = 64
"""For one student."""
REMEMBERED_REQUESTS = 16


def place(state: StudentState, event: EventDict, study: Study) -> None:
    """Fill in the event's `point` and `level`, or refuse it. The state does not change."""
    if "attributes" in event or "default" in event:
        check_offer(event)
    if event["type"] == "shown" and (asked := _echoed(state, event)):
        event["point"], event["level"] = asked.point, event.get("level") or asked.level
        return
    event["level"] = level = level_of(event)
    event["point"] = point = event.get("point") or level
    if point not in state.history and len(state.history) >= MAX_POINTS:
        raise InvalidEvent(
            f"point: a student can meet {MAX_POINTS} points, and {point!r} is one more; a point is a kind of decision,"
            " so send what varies as `problem`, `step` or `context`"
        )
    if event["type"] == "decision_request" and not event.get("allowed"):
        listed = study.points.get(point)
        if listed and listed.actions:
            event["allowed"] = list(listed.actions)
        elif point not in ACTIONS:
            raise InvalidEvent(f"allowed: list the actions that the tutor can show at the point {point!r}")
        if event.get("default") not in (None, *(event.get("allowed") or ACTIONS[point])):
            raise InvalidEvent(f"default: {event['default']!r} is not an action of this point; send `allowed` too")


def await_echo(state: StudentState, request: EventDict, own_actions: bool) -> None:
    built_in = [action for action in request["allowed"] if action in LEVEL_OF] if own_actions else []
    state.unechoed[request["point"]] = request["id"]
    state.asked[request["id"]] = Asked(request["point"], request["level"], built_in)
    if len(state.asked) > REMEMBERED_REQUESTS:
        del state.asked[next(iter(state.asked))]


def take_echo(state: StudentState, shown: EventDict) -> str:
    """The id of its decision. An echo names its request, or follows one; any other is the tutor's own decision."""
    waiting = state.unechoed.pop(shown["point"], None)
    moved_on = state.stage in ECHO_TOO_LATE_FROM[shown["level"]] or is_another_problem(state, shown.get("problem"))
    decision = shown.get("decision") or (None if moved_on else waiting) or shown["id"]
    state.asked.pop(decision, None)
    return decision


def _echoed(state: StudentState, shown: EventDict) -> Asked | None:
    if named := shown.get("decision"):
        return state.asked.get(named)
    if point := shown.get("point"):
        return state.asked.get(state.unechoed.get(point, ""))
    if not state.asked or shown.get("level") or shown.get("allowed"):
        return None
    latest, action = next(reversed(state.asked.values())), shown["action"]
    return latest if action not in LEVEL_OF or action in latest.built_in else None
