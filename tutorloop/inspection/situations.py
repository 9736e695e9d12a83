"""A stored decision as a policy sees it, and what each of the policy's inputs means."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from features.catalogue import FEATURES
from features.contract.events import ACTIONS
from features.inputs import Inputs
from registry.layers import Floats
from registry.policy import Policy
from registry.serving.attribution import Situation
from registry.serving.states import reader_of
from tutorloop.rows import Row

_NAMED = {
    "mastery": "The chance that the next first try on the skill is right",
    "skill_mastery": "The student's mastery of the candidate's skill",
    "is_default": "The candidate is the tutor's own choice",
    "context": "From the tutor's context",
    "attribute": "The candidate's attribute",
    "score": "The student's latest score on this test",
    "default": "The tutor's own choice",
    "action": "Whether a candidate is the one so named",
}


def situation_of(policy: Policy, decision: Row, vectors: Floats, inputs: Sequence[Inputs]) -> Situation:
    """`vectors` is [3, catalogue], and `inputs` go with its last rows."""
    point, reader, default = decision["point"], reader_of(policy), decision["default_action"]
    actions = tuple(decision["allowed"] or ACTIONS.get(point) or [decision["shown"]])
    attributes = reader.attributes(point, actions, decision["attributes"], decision["masteries"], default)
    window, allowed = reader.windows(vectors[None], [inputs])[0], np.ones(len(actions), bool)
    return Situation(point, actions, window, len(inputs), allowed, decision["problem"], default, attributes)


def input_names(policy: Policy, point: str) -> tuple[str, ...]:
    """In the order in which `lead_and_effects` numbers them."""
    return policy.features + (policy.attributes_at(point) or ())


def meaning(name: str, slots: tuple[str, ...]) -> str:
    return _catalogue(slots).get(name) or _NAMED.get(name.partition("=")[0].partition(".")[0], "A table's column")


@lru_cache
def _catalogue(slots: tuple[str, ...]) -> dict[str, str]:
    """With the study's own names for its skill slots."""
    texts = {feature.name: feature.meaning.replace("`", "") for feature in FEATURES}
    for number, slot in enumerate(slots, start=1):
        texts = {name: text.replace(f"skill slot {number}", slot) for name, text in texts.items()}
    return texts
