"""What a study and an event together say about a skill or a problem."""

from functools import lru_cache
from math import nan
from typing import Any

from msgspec import Struct

from features.cells import PRINCIPLE, SKILL, row_key
from features.contract.events import EventDict, ProblemFacts
from features.contract.study import SKILL_SLOTS, Problem, Skill, Study

_STATED = (*ProblemFacts.__annotations__, "skills")
_UNLISTED_SKILL, _UNLISTED_PROBLEM = Skill(), Problem()


class Place(Struct, frozen=True):
    principle: str | None
    skill_key: int
    principle_key: int
    slot: int
    """-1 for none."""
    difficulty: float


class Curriculum:
    """A study's look-ups, cached for the per-event path."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.place = lru_cache(maxsize=16_384)(self._place)
        self.listed = lru_cache(maxsize=4_096)(self._listed)
        self.makeup = lru_cache(maxsize=4_096)(self._makeup)

    def _place(self, skill: str | None, principle: str | None) -> Place:
        listed = self.study.skills.get(skill or "", _UNLISTED_SKILL)
        principle = principle or listed.principle
        slot = self.study.slot_of(skill, principle)
        return Place(
            principle=principle,
            skill_key=row_key(SKILL, skill),
            principle_key=row_key(PRINCIPLE, principle),
            slot=-1 if slot is None else slot,
            difficulty=nan if listed.difficulty is None else listed.difficulty,
        )

    def _listed(self, problem: str | None) -> dict[str, Any]:
        """The study file's facts about a problem."""
        return stated(self.study.problems.get(problem or "", _UNLISTED_PROBLEM).model_dump(exclude_defaults=True))

    def _makeup(self, skills: tuple[str, ...]) -> dict[str, float]:
        """The features that follow from a problem's skills."""
        places = [self.place(skill, None) for skill in skills]
        slots = [place.slot for place in places]
        principles = {place.principle or skill for place, skill in zip(places, skills, strict=True)}
        uses = {f"problem_uses_slot{slot + 1}": slots.count(slot) for slot in range(SKILL_SLOTS)}
        return {"problem_principles": len(principles), **uses}


def stated(event: EventDict) -> dict[str, Any]:
    """The facts that an event gives about its problem."""
    return {key: value for key in _STATED if (value := event.get(key)) is not None}
