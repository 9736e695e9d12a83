"""Keeps track of a student's current problem, and of the features that describe it."""

from typing import Any

from features import kernels, layout
from features.contract.events import EventDict
from features.curriculum import Curriculum, stated
from features.stages import FRESH, TRIGGERS, Stage
from features.state import StudentState, set_fact

EARLY_PROBLEMS = 2
_FEATURE_OF_FACT = {"difficulty": "problem_difficulty", "n_steps": "problem_steps", "category": "problem_category"}


def is_another_problem(state: StudentState, name: str | None) -> bool:
    return name != state.problem and name is not None and state.problem is not None


def advance_problem(state: StudentState, trigger: str, name: str | None, curriculum: Curriculum) -> Stage:
    """Follow a row of the stage table, for an event that names this problem. Returns the stage that it met there."""
    row = TRIGGERS[trigger]
    if state.stage in row.begins_problem_from or is_another_problem(state, name):
        _begin_problem(state)
    if name and not state.problem:
        state.problem = name
        _set_facts(state, curriculum.problem_facts(name) | state.facts, curriculum)
    met = state.stage
    state.stage = row.then.get(met, met)
    return met


def describe_problem(state: StudentState, event: EventDict, curriculum: Curriculum) -> None:
    if facts := stated(event):
        _set_facts(state, state.facts | facts, curriculum)


def restart_problem(state: StudentState, name: str | None, curriculum: Curriculum) -> None:
    name, facts = (state.problem, state.facts) if name in (None, state.problem) else (name, {})
    advance_problem(state, "restart", name, curriculum)
    describe_problem(state, facts, curriculum)


def _begin_problem(state: StudentState) -> None:
    kernels.end_span(state.cells, state.rows, layout.PROBLEM)
    if (difficulty := state.facts.get("difficulty")) is not None:
        state.difficulty_sum += difficulty
        state.difficulty_count += 1
    state.previous_curriculum_level = state.facts.get("curriculum_level", state.previous_curriculum_level)
    state.problem, state.stage, state.shown_as = None, FRESH, None
    state.facts, state.open_steps = {}, {}
    state.problems += 1
    set_fact(state, "early_training", state.problems <= EARLY_PROBLEMS)


def _set_facts(state: StudentState, facts: dict[str, Any], curriculum: Curriculum) -> None:
    if (curriculum_level := facts.get("curriculum_level")) is not None:
        set_fact(state, "new_level", curriculum_level != state.previous_curriculum_level)
        if curriculum_level != state.facts.get("curriculum_level", state.previous_curriculum_level):
            state.shown_in_curriculum_level = frozenset()
    if "difficulty" in facts and state.difficulty_count:
        set_fact(state, "easier_problem", facts["difficulty"] < state.difficulty_sum / state.difficulty_count)
    for fact, feature in _FEATURE_OF_FACT.items():
        if fact in facts:
            set_fact(state, feature, facts[fact])
    if skills := facts.get("skills"):
        for feature, value in curriculum.skill_features(tuple(skills)).items():
            set_fact(state, feature, value)
    state.facts = facts
