"""A decision, explained to the researcher: what was served, and what each model version makes of that state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from features.catalogue import FEATURES, NAMES
from features.contract.errors import UserError
from features.contract.events import ACTIONS
from registry.policy import Mode, Policy, q_gap
from registry.serving.attribution import Situation, lead_and_effects
from registry.serving.deployment import CHALLENGER, CHAMPION, ServedModel, arm_named, mismatch, mode_and_exploration
from registry.store import Registry
from tutorloop.inspection.rebuild import Rebuilt
from tutorloop.rows import Row

FEATURES_SHOWN = 8
_RECORDED = (
    *("study", "student", "id", "time", "level", "problem", "step", "skill", "allowed", "arm", "action", "shown"),
    *("chosen_by", "overridden", "critical", "model", "model_version", "message"),
)


@dataclass(frozen=True)
class FeatureEffect:
    feature: str
    meaning: str
    value: float | None
    effect: float
    """How much of the best action's lead in Q is lost when this feature is hidden."""


@dataclass(frozen=True)
class VersionAnswer:
    model: str
    version: int
    served: bool
    q: dict[str, float]
    probabilities: dict[str, float]
    best: str | None
    critical: bool
    why_critical: str
    drivers: list[FeatureEffect]


@dataclass(frozen=True)
class DecisionDetails:
    decision: Row
    q: dict[str, float]
    probabilities: dict[str, float]
    """These two as recorded."""
    events: int
    state_matches: bool
    differences: list[Row]
    opinions: list[VersionAnswer]
    notes: list[str]

    @property
    def summary(self) -> str:
        decision = self.decision
        by = f"{decision['model']} version {decision['model_version']}" if decision["model"] else "no model"
        if decision["action"]:
            decided = f"tutorloop decided on {decision['action']}, with {by}"
        else:
            decided = "The choice was left to the student" if decision["arm"] else "tutorloop was not asked"
        arm = f", in the arm {decision['arm']}" if decision["arm"] else ""
        shown = f"The tutor showed {decision['shown']}, chosen by the {decision['chosen_by']}"
        return f"{decided}{arm}. {shown if decision['shown'] else 'The tutor has not said what it showed'}."

    @property
    def state_check(self) -> str:
        start = f"The state rebuilt from {self.events:,} raw events"
        if self.state_matches:
            return f"{start} equals the recorded one in all {len(NAMES)} features."
        first = "{feature} was {served} and is now {rebuilt}".format(**self.differences[0])
        return (
            f"{start} differs from the recorded one in {len(self.differences)} features: {first}. "
            "Were the study's skills or problems edited since? What follows uses the rebuilt state."
        )


@lru_cache
def meanings(slots: tuple[str, ...]) -> dict[str, str]:
    """What each feature means, with the study's own names for its skill slots."""
    texts = {feature.name: feature.meaning.replace("`", "") for feature in FEATURES}
    for number, slot in enumerate(slots, start=1):
        texts = {name: text.replace(f"skill slot {number}", slot) for name, text in texts.items()}
    return texts


def explain(rebuilt: Rebuilt, registry: Registry, against: list[str]) -> DecisionDetails:
    """`against` names other versions to ask; left empty, it is today's champion and challenger."""
    decision, opinions, notes = rebuilt.decision, [], []
    for name, version in dict.fromkeys(_versions(rebuilt, registry, against)):
        try:
            opinions.append(_version_answer(rebuilt, ServedModel(name, version, registry.policy(name, version))))
        except UserError as error:
            notes.append(f"{name} version {version} cannot be asked: {error}")
    actions = decision["allowed"] or ACTIONS[decision["level"]]
    q, chances = ({a: value for a in actions if (value := decision[f"{kind}_{a}"]) is not None} for kind in "qp")
    recorded, differences = {key: decision[key] for key in _RECORDED}, rebuilt.differences
    return DecisionDetails(recorded, q, chances, rebuilt.events, not differences, differences, opinions, notes)


def _versions(rebuilt: Rebuilt, registry: Registry, against: list[str]) -> Iterator[tuple[str, int]]:
    decision, name = rebuilt.decision, rebuilt.study.name
    if decision["model"]:
        yield decision["model"], decision["model_version"]
    for reference in against or (CHAMPION, CHALLENGER):
        if version := registry.version_of(name, reference):
            yield name, version
        elif against:
            raise UserError(f"--against: {name} has no version or alias {reference}; it has {registry.versions(name)}")


def _version_answer(rebuilt: Rebuilt, served: ServedModel) -> VersionAnswer:
    decision, study, policy = rebuilt.decision, rebuilt.study, served.policy
    if fault := mismatch(policy, study):
        raise UserError(fault)
    actions = ACTIONS[decision["level"]]
    allowed = np.isin(actions, decision["allowed"] or actions)
    window = rebuilt.window[:, [NAMES.index(name) for name in policy.features]]
    at = Situation(decision["level"], actions, window, rebuilt.depth, allowed, decision["problem"])
    mode, exploration = mode_and_exploration(study, arm_named(study, decision["arm"]))
    q, chances, critical = at.ask(policy, mode, exploration)
    known: dict[str, float] = {
        action: float(value)
        for action, value, ok in zip(actions, q, allowed, strict=True)
        if ok and not np.isnan(value)
    }
    best = max(known, key=known.__getitem__, default=None)
    return VersionAnswer(
        model=served.name,
        version=served.version,
        served=(served.name, served.version) == (decision["model"], decision["model_version"]),
        q=known,
        probabilities={action: float(p) for action, p, ok in zip(actions, chances, allowed, strict=True) if ok},
        best=best,
        critical=critical,
        why_critical=_why_critical(policy, at, critical) if len(known) > 1 else "There was no choice that it knows.",
        drivers=_drivers(policy, at, best, mode) if best and len(known) > 1 else [],
    )


def _why_critical(policy: Policy, at: Situation, critical: bool) -> str:
    level = policy.levels[at.level]
    threshold = level.by_problem.get(at.problem or "", level.pooled).gap_threshold
    gap = q_gap(at.ask(policy, "critical_optimal")[0][None], at.allowed[None])[0]
    side = "above" if gap > threshold else "not above"
    text = f"The gap between its best and worst action is {gap:.3g}, {side} the threshold of {threshold:.3g}."
    if (test := level.reward_test) and not gap > threshold:
        verdict = "But an action's inferred reward lies outside" if critical else "Every inferred reward lies within"
        text += f" {verdict} {test.low:.3g} to {test.high:.3g}."
    return text


def _drivers(policy: Policy, at: Situation, action: str, mode: Mode | None) -> list[FeatureEffect]:
    _, effects = lead_and_effects(policy, at, action, range(len(policy.features)), mode)
    meaning = meanings(policy.skill_slots)
    return [
        FeatureEffect(
            name := policy.features[column], meaning[name], float(at.window[-1, column]), float(effects[column])
        )
        for column in np.argsort(-np.abs(effects))[:FEATURES_SHOWN]
        if effects[column]
    ]
