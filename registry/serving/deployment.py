"""A deployment: a study file together with the model versions that serve under it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from features.catalogue import NAMES
from features.contract.study import Study
from registry.policy import Policy

CHAMPION, CHALLENGER = "champion", "challenger"


@dataclass(frozen=True, eq=False)
class ServedModel:
    name: str
    version: int
    policy: Policy


@dataclass(frozen=True, eq=False)
class Deployment:
    study: Study
    models: Mapping[str, ServedModel] = field(default_factory=dict)
    """By the alias or pinned version that an arm names. Without its model, an arm explores at random."""


def wanted_models(study: Study) -> set[str]:
    """The aliases and pinned versions that a study's decisions can use."""
    wanted = {arm.model for arm in study.arms.values() if arm.needs_model}
    if CHAMPION in wanted and (study.serving.challenger_share or study.serving.shadow):
        wanted.add(CHALLENGER)
    return wanted


def mismatch(policy: Policy, study: Study) -> str | None:
    """Why this policy cannot read this study's states, if it cannot."""
    if foreign := [name for name in policy.features if name not in NAMES]:
        return f"it reads {len(foreign)} features that workers do not compute, such as {foreign[0]!r}"
    if policy.skill_slots != study.slots:
        return f"it was trained with skill slots {list(policy.skill_slots)}, and the study has {list(study.slots)}"
    return None
