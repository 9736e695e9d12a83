"""When a step begins and ends, and what an attempt, a hint or a telling means within it."""

from features.contract.events import EventDict
from features.counters import (
    CORRECT,
    ELICITED,
    ELICITING,
    FIRST_HINT,
    HINT,
    HINTED,
    OPENING,
    PASSING,
    RIGHT_FIRST,
    TELLING,
    TOLD,
    UNTRIED,
    WRONG,
)

ENDS_A_STEP = ("correct", "tell")
"""Of the outcomes correct, incorrect, hint and tell. Any of them begins a step; an ungraded answer does not."""
MAX_OPEN_STEPS = 32

FIRST_TRY = ELICITED | UNTRIED

OpenSteps = dict[str | None, int]
"""Steps that have begun and not ended, with the flags that their next events inherit."""

_INHERITED = HINTED | OPENING
_BEGINS_TOLD, _BEGINS_ELICITED = PASSING | TELLING | TOLD, PASSING | ELICITING | ELICITED


def advance_step(open_steps: OpenSteps, event: EventDict, first_in_problem: bool) -> int:
    """Update `open_steps` with the event, and return its flags."""
    outcome, step = event["type"], event.get("step")
    if outcome == "attempt":
        if (correct := event.get("correct")) is None:
            return PASSING | ELICITING | open_steps.get(step, 0) & _INHERITED
        outcome = "correct" if correct else "incorrect"
    if (inherited := open_steps.pop(step, None)) is not None:
        flags = PASSING | ELICITING | inherited
    else:
        flags = (_BEGINS_TOLD if outcome == "tell" else _BEGINS_ELICITED) | (OPENING if first_in_problem else 0)
    passed_on = flags & _INHERITED
    if outcome == "correct":
        flags |= CORRECT | RIGHT_FIRST if flags & FIRST_TRY else CORRECT
    elif outcome == "incorrect":
        flags |= WRONG
    elif outcome == "hint":
        flags |= HINT if flags & HINTED else HINT | FIRST_HINT
        # A hint that nobody asked for leaves the first try still to come.
        passed_on |= HINTED | UNTRIED if flags & FIRST_TRY and event.get("asked") is False else HINTED
    if outcome not in ENDS_A_STEP:
        open_steps[step] = passed_on
        if len(open_steps) > MAX_OPEN_STEPS:
            del open_steps[next(iter(open_steps))]
    return flags
