"""The message that tells a student why this comes next."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from features.catalogue import NAMES
from features.contract.events import ACTIONS
from features.contract.messages import MESSAGES
from features.contract.study import Arm, Study
from registry.layers import Floats
from registry.policy import Policy
from registry.serving.attribution import Situation, lead_and_effects


class Reason(NamedTuple):
    """A message that is true of a student whenever `feature` lies from `low` to `high`."""

    message: str
    feature: str
    low: float
    high: float
    scale: int = 1


REASONS = (
    Reason("reason_accurate", "first_try_rate", 0.6, 1, scale=100),
    Reason("reason_effortful", "first_try_rate", 0, 0.5),
    Reason("reason_accurate_on_skill", "first_try_rate_on_skill", 0.6, 1, scale=100),
    Reason("reason_effortful_on_skill", "first_try_rate_on_skill", 0, 0.5),
    Reason("reason_last_problem_clean", "first_try_rate_in_last_problem", 1, 1),
    Reason("reason_last_problem_effortful", "first_try_rate_in_last_problem", 0, 0.5),
    Reason("reason_streak", "right_since_wrong", 3, inf),
    Reason("reason_watched", "told_since_elicit", 3, inf),
    Reason("reason_worked", "elicited_since_tell", 3, inf),
    Reason("reason_hints", "hints_in_session", 3, inf),
    Reason("reason_new_skill", "steps_on_skill", 0, 0),
)
COLUMN = {name: column for column, name in enumerate(NAMES)}
EXPLAINABLE = tuple(dict.fromkeys(reason.feature for reason in REASONS))
LEAST_SHARE_OF_LEAD = 0.02


def driving_features(policy: Policy, situation: Situation, action: str) -> list[str]:
    """Of the features that a student can be told, those that favoured `action`, strongest first.

    Empty unless the model prefers the action, so that a random or deliberately poor draw is given no false reason.
    """
    names = [name for name in EXPLAINABLE if name in policy.features]
    lead, effects = lead_and_effects(policy, situation, action, [policy.features.index(name) for name in names])
    return [names[i] for i in np.argsort(-effects) if lead > 0 and effects[i] > LEAST_SHARE_OF_LEAD * lead]


def tells_students(study: Study, arm: Arm, point: str) -> bool:
    """A point's own messages go to every arm, unless the study compares arms with explanations and without."""
    if arm.explanations != "off":
        return True
    listed = study.points.get(point)
    return bool(listed and listed.messages) and all(each.explanations == "off" for each in study.arms.values())


def explain_to_student(
    study: Study, arm: Arm, point: str, action: str | None, features: Floats, drivers: Sequence[str] = ()
) -> str | None:
    """The message for an action, or for the student's own choice, after the strongest driver's reason if it has one."""
    listed = study.points.get(point)
    text = listed.messages.get(action or "") if listed else None
    if text is None and arm.explanations != "off" and (not action or action in ACTIONS.get(point, ())):
        opens_level = action == "WE" and features[COLUMN["new_level"]] == 1
        text = _text(study, "WE_new_level" if opens_level else action or "choice")
    reason = _reason(study, features, drivers) if arm.explanations == "personalised" else ""
    return f"{reason} {text or ''}".strip() or None


def _reason(study: Study, features: Floats, drivers: Sequence[str]) -> str:
    for name in drivers:
        value = float(features[COLUMN[name]])
        for reason in REASONS:
            if reason.feature == name and reason.low <= value <= reason.high and _text(study, reason.message):
                # Rounded down, since "100%" must never be said of 99.6%.
                return _text(study, reason.message, int(value * reason.scale + 1e-4))
    return ""


def _text(study: Study, key: str, value: int = 0) -> str:
    return study.messages.get(key, MESSAGES[key]).format(value=value)
