"""What the simulated tutor teaches: nine probability skills under six principles, in three levels of four problems."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from features.contract.study import Study

DEMO = "demo"
SKILLS: dict[str, tuple[str, int]] = {
    "complement": ("complement", 1),
    "at_least_one": ("complement", 3),
    "two_events": ("addition", 2),
    "three_events": ("addition", 4),
    "disjoint": ("exclusion", 1),
    "product": ("independence", 2),
    "repeated_trials": ("independence", 4),
    "de_morgan": ("de_morgan", 5),
    "bayes": ("bayes", 6),
}
"""Each skill's principle and difficulty."""


class Step(NamedTuple):
    name: str
    skill: str
    kind: Literal["select", "apply"]


@dataclass(frozen=True)
class Exercise:
    name: str
    level: int
    category: int
    rules: tuple[str, ...]
    """The skills that the solution uses, in order. Each takes two steps: select the rule, then apply it."""
    last_in_level: bool = False

    @cached_property
    def steps(self) -> list[Step]:
        kinds: tuple[Literal["select", "apply"], ...] = ("select", "apply")
        return [Step(f"{kind}-{n}", skill, kind) for n, skill in enumerate(self.rules, 1) for kind in kinds]

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The problem as events and the study file describe it."""
        return {
            "skills": [step.skill for step in self.steps],
            "curriculum_level": str(self.level),
            "difficulty": sum(SKILLS[skill][1] for skill in self.rules),
            "category": self.category,
            "n_steps": len(self.steps),
            "last_in_level": self.last_in_level,
        }


EXERCISES = (
    Exercise("coins", 1, 0, ("complement", "disjoint")),
    Exercise("cards", 1, 0, ("two_events", "disjoint", "complement")),
    Exercise("dice", 1, 1, ("product", "two_events")),
    Exercise("raffle", 1, 1, ("disjoint", "product", "complement"), last_in_level=True),
    Exercise("alarms", 2, 1, ("at_least_one", "product", "repeated_trials")),
    Exercise("clubs", 2, 0, ("three_events", "two_events", "de_morgan")),
    Exercise("free-throws", 2, 2, ("repeated_trials", "at_least_one", "repeated_trials")),
    Exercise("survey", 2, 0, ("three_events", "de_morgan", "complement"), last_in_level=True),
    Exercise("screening", 3, 2, ("bayes", "product", "bayes")),
    Exercise("circuits", 3, 1, ("de_morgan", "at_least_one", "three_events", "disjoint")),
    Exercise("spam", 3, 2, ("bayes", "complement")),
    Exercise("factory", 3, 2, ("bayes", "three_events", "repeated_trials", "at_least_one"), last_in_level=True),
)


def study_settings(name: str = DEMO) -> dict[str, Any]:
    """The simulated tutor's study file, as TOML would give it."""
    return {
        "name": name,
        "simulated": True,
        "skills": {skill: {"principle": rule, "difficulty": hard} for skill, (rule, hard) in SKILLS.items()},
        "problems": {exercise.name: exercise.facts for exercise in EXERCISES},
        "constraints": {"last_in_level": "PS"},
        "reward": {"outcome": "gain", "dropped_after_days": 3},
    }


def simulated_study(name: str = DEMO, **changes: Any) -> Study:
    """The simulated tutor's study, with any top-level settings replaced."""
    return Study.model_validate(study_settings(name) | changes)
