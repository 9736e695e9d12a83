"""What a study and an event together say about a skill or a problem."""

from functools import lru_cache
from math import nan
from typing import Any

from msgspec import Struct

from features.contract.events import EventDict, ProblemFacts
from features.contract.study import SKILL_SLOTS, Problem, Skill, Study
from features.layout import NO_SLOT, PRINCIPLE, SKILL, row_key

_STATED = (*ProblemFacts.__annotations__, "skills")
_UNLISTED_SKILL, _UNLISTED_PROBLEM = Skill(), Problem()


class SkillFacts(Struct, frozen=True):
    """Which counters a skill moves, and how hard it is."""

    principle: str | None
    skill_key: int
    principle_key: int
    slot: int
    difficulty: float
    easiness: float


class Curriculum:
    """A study's look-ups, cached for the per-event path."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.skill = lru_cache(maxsize=16_384)(self._skill)
        self.problem_facts = lru_cache(maxsize=4_096)(self._problem_facts)
        self.skill_features = lru_cache(maxsize=4_096)(self._skill_features)

    def _skill(self, skill: str | None, principle: str | None) -> SkillFacts:
        listed = self.study.skills.get(skill or "", _UNLISTED_SKILL)
        principle = principle or listed.principle
        slot = self.study.slot_of(skill, principle)
        return SkillFacts(
            principle=principle,
            skill_key=row_key(SKILL, skill),
            principle_key=row_key(PRINCIPLE, principle),
            slot=NO_SLOT if slot is None else slot,
            difficulty=nan if listed.difficulty is None else listed.difficulty,
            easiness=self.study.easiness.get(skill or "", 0.0),
        )

    def _problem_facts(self, problem: str | None) -> dict[str, Any]:
        """The study file's facts about a problem."""
        return stated(self.study.problems.get(problem or "", _UNLISTED_PROBLEM).model_dump(exclude_defaults=True))

    def _skill_features(self, skills: tuple[str, ...]) -> dict[str, float]:
        """The features that follow from a problem's skills."""
        known = [self.skill(skill, None) for skill in skills]
        slots = [facts.slot for facts in known]
        principles = {facts.principle or skill for facts, skill in zip(known, skills, strict=True)}
        uses = {f"problem_uses_slot{slot + 1}": slots.count(slot) for slot in range(SKILL_SLOTS)}
        return {"problem_principles": len(principles), **uses}


def stated(event: EventDict) -> dict[str, Any]:
    """The facts that an event gives about its problem."""
    return {key: value for key in _STATED if (value := event.get(key)) is not None}
