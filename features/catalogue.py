"""The 142 features. This one list drives the state's layout and update, the warehouse's columns and the docs.

A released feature never changes meaning: a new definition gets a new name.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from features.contract.study import SKILL_SLOTS
from features.counters import Cell, Span

Group = Literal["autonomy", "temporal", "problem_solving", "performance", "hints"]
Formula = Literal["value", "ratio", "elapsed"]
SESSION_FACTS = ("between_sessions_s",)
"""Every other stated fact is null again when a problem begins."""


@dataclass(frozen=True)
class Feature:
    name: str
    group: Group
    unit: str
    meaning: str
    lab_name: str
    formula: Formula
    cells: tuple[Cell, ...]
    step_only: bool


class Scope(NamedTuple):
    suffix: str
    wording: str
    subject: str
    span: Span = "overall"


SCOPES = {
    "overall": Scope("", "since the student began", "all"),
    "session": Scope("_in_session", "in this session", "all", "session"),
    "problem": Scope("_in_problem", "in this problem", "all", "problem"),
    "last_problem": Scope("_in_last_problem", "in the previous problem", "all", "last_problem"),
    "skill": Scope("_on_skill", "on the current skill", "skill"),
    "skill_session": Scope("_on_skill_in_session", "on the current skill in this session", "skill", "session"),
    "skill_problem": Scope("_on_skill_in_problem", "on the current skill in this problem", "skill", "problem"),
    "principle": Scope("_on_principle", "on the current principle", "principle"),
    "principle_session": Scope(
        "_on_principle_in_session", "on the current principle in this session", "principle", "session"
    ),
    "principle_last_problem": Scope(
        "_on_principle_in_last_problem", "on the current principle in the previous problem", "principle", "last_problem"
    ),
    "opening": Scope("_on_openings", "on the first step of each problem", "opening"),
    "select": Scope("_selecting", "on steps that select a rule", "select"),
} | {
    f"slot{slot}{kind}": Scope(f"_slot{slot}{kind}", f"on {steps} of skill slot {slot}", f"slot{slot}{kind}")
    for slot in range(1, SKILL_SLOTS + 1)
    for kind, steps in (("", "all steps"), ("_select", "select steps"), ("_apply", "apply steps"))
}
LAB_SLOTS = dict(enumerate(("Add2", "Add3", "Comp", "DeMor", "Inde", "Mutual"), start=1))


def family(group: Group, stem: str, unit: str, counters: str, meaning: str, **lab_names: str) -> list[Feature]:
    """One measure in each named scope. `counters` is `a`, the ratio `a/b`, or `a_at`, which gives the time since."""
    parts = counters.split("/")
    formula: Formula = "ratio" if len(parts) == 2 else "elapsed" if counters.endswith("_at") else "value"
    return [
        Feature(
            name=stem + scope.suffix + ("_s" if unit == "seconds" else ""),
            group=group,
            unit=unit,
            meaning=f"{meaning}, {scope.wording}.",
            lab_name=lab_name,
            formula=formula,
            cells=tuple(Cell(scope.subject, scope.span, part) for part in parts),
            step_only=scope.span == "problem",
        )
        for scope, lab_name in ((SCOPES[key], lab_name) for key, lab_name in lab_names.items())
    ]


def fact(name: str, unit: str, meaning: str, lab_name: str, *, group: Group = "problem_solving") -> list[Feature]:
    """A value that is stated, not counted. It is null until the tutor or the study file states it."""
    cell = Cell("facts", "overall", name)
    return [Feature(name, group, unit, meaning, lab_name, "value", (cell,), step_only=name.startswith("step_"))]


# fmt: off
_AUTONOMY = [
    family("autonomy", "told_since_elicit", "steps", "told_since_elicit", "Steps told since the last elicited one",
           overall="ntellsSinceElicit", skill="ntellsSinceElicitKC"),
    family("autonomy", "elicited_since_tell", "steps", "elicited_since_tell", "Steps elicited since the last told one",
           overall="nElicitSinceTell", skill="nElicitSinceTellKC"),
    family("autonomy", "elicited_share", "share", "elicited/steps", "Share of steps that were elicited",
           overall="pctElicit", skill="pctElicitKC", session="pctElicitSession", skill_session="pctElicitKCSession"),
    family("autonomy", "told_steps", "steps", "told", "Steps told",
           session="nTellSession", skill_session="nTellKCSession"),
]

_TEMPORAL = [
    family("temporal", "since_decision", "seconds", "decision_at", "Working time since the previous decision",
           skill="durationKCBetweenDecision"),
    family("temporal", "time", "seconds", "time", "Working time, between steps too",
           session="timeInSession", problem="timeOnCurrentProblem"),
    fact("between_sessions_s", "seconds", "The break before this session; null in the first.", "timeBetweenSession",
         group="temporal"),
    family("temporal", "step_time", "seconds", "step_time", "Time spent on steps",
           overall="timeOnTutoring", skill="timeOnTutoringKC", session="timeOnTutoringSession",
           problem="timeOnTutoringProblem"),
    family("temporal", "told_time", "seconds", "told_time", "Time spent reading told steps and worked examples",
           overall="timeOnTutoringWE", skill="timeOnTutoringKCWE", session="timeOnTutoringSessionWE",
           problem="timeOnTutoringProblemWE"),
    family("temporal", "elicited_time", "seconds", "elicited_time", "Time spent solving elicited steps",
           overall="timeOnTutoringPS", skill="timeOnTutoringKCPS", session="timeOnTutoringSessionPS",
           problem="timeOnTutoringProblemPS"),
    family("temporal", "mean_step", "seconds", "step_time/steps", "Mean time per step",
           overall="avgTimeOnStep", skill="avgTimeOnStepKC", session="avgTimeOnStepSession",
           problem="avgTimeOnStepProblem"),
    family("temporal", "mean_told_step", "seconds", "told_time/told", "Mean time per told step",
           overall="avgTimeOnStepWE", skill="avgTimeOnStepKCWE", session="avgTimeOnStepSessionWE",
           problem="avgTimeOnStepProblemWE"),
    family("temporal", "mean_elicited_step", "seconds", "elicited_time/elicited", "Mean time per elicited step",
           overall="avgTimeOnStepPS", skill="avgTimeOnStepKCPS", session="avgTimeOnStepSessionPS",
           problem="avgTimeOnStepProblemPS"),
    family("temporal", "last_elicited_step", "seconds", "last_elicited_time/any_elicited",
           "Time spent solving since the latest elicited step began", skill="timeOnLastStepKCPS"),
]

_PROBLEM_SOLVING = [
    family("problem_solving", "decisions", "decisions", "decisions", "Earlier decisions",
           skill="kcOrdering", skill_session="kcOrderingSession", skill_problem="kcOrderingPb"),
    family("problem_solving", "steps", "steps", "steps", "Steps, told or elicited",
           skill="nKCs", skill_session="nKCsSession"),
    family("problem_solving", "elicited_steps", "steps", "elicited", "Steps elicited",
           skill="nKCsAsPS", skill_session="nKCsSessionPS"),
    family("problem_solving", "first_try_rate", "share", "right_first/elicited",
           "How easy the problem is proving: the share of elicited steps right at the first try",
           problem="performanceDifficulty"),
    family("problem_solving", "numbers_per_word", "ratio", "numbers/words", "Numbers per word of the tutor's text",
           overall="quantitativeDegree"),
    family("problem_solving", "concepts", "concepts", "concepts", "Concepts in the tutor's text",
           session="nTutorConceptsSession"),
    family("problem_solving", "mean_concepts", "concepts", "concepts/texts", "Concepts per tutor message",
           overall="tutAverageConcepts", session="tutAverageConceptsSession"),
    family("problem_solving", "concepts_per_word", "ratio", "concepts/words", "Concepts per word of the tutor's text",
           overall="tutConceptsToWords", session="tutConceptsToWordsSession"),
    family("problem_solving", "mean_words", "words", "words/texts", "Words per tutor message",
           overall="tutAverageWords", session="tutAverageWordsSession"),
    family("problem_solving", "mean_elicited_words", "words", "elicited_words/elicited_texts",
           "Words per tutor message on elicited steps",
           overall="tutAverageWordsPS", session="tutAverageWordsSessionPS"),
    family("problem_solving", "principles", "principles", "principles", "Different principles met",
           session="nDistinctPrincipleInSession"),
    family("problem_solving", "principle_steps", "steps", "principle_steps", "Steps that use a principle",
           session="nPrincipleInSession"),
    fact("early_training", "flag", "1 in the student's first two problems.", "earlyTraining"),
    fact("easier_problem", "flag", "1 if the problem's difficulty is below the mean of the student's earlier ones.",
         "simpleProblem"),
    fact("new_level", "flag", "1 if the problem's curriculum level differs from the previous problem's.",
         "newLevelDifficulty"),
    fact("problem_principles", "principles", "Different principles in the problem; a skill without one counts as one.",
         "nPrincipleInProblem"),
    fact("problem_difficulty", "as given", "The problem's `difficulty`.", "problemDifficuly"),
    fact("problem_steps", "steps", "The problem's `n_steps`.", "problemCompexity"),
    fact("problem_category", "code", "The problem's `category`.", "problemCategory"),
    fact("step_difficulty", "as given", "The study file's `difficulty` of the step's skill.", "principleDifficulty"),
    fact("step_selects", "flag", "1 if the step selects a rule, 0 if it applies one.", "principleCategory"),
    *(fact(f"problem_uses_slot{slot}", "skills", f"How many of the problem's listed skills fall in skill slot {slot}.",
           f"n{rule}Prob") for slot, rule in LAB_SLOTS.items()),
]

_PERFORMANCE = [
    family("performance", "first_try_rate", "share", "right_first/elicited",
           "Share of elicited steps right at the first try",
           overall="pctCorrect", skill="pctCorrectKC", session="pctCorrectSession", skill_session="pctCorrectKCSession",
           principle="pctCorrectPrin", principle_session="pctCorrectPrinSession", opening="pctCorrectFirst",
           last_problem="pctCorrectLastProb", principle_last_problem="pctCorrectLastProbPrin",
           select="pctCorrectSelectMain",
           **{f"slot{slot}{kind}": f"pctCorrect{rule}{lab_kind}"
              for kind, lab_kind in (("_select", "Select"), ("_apply", "Apply"), ("", "All"))
              for slot, rule in LAB_SLOTS.items()}),
    family("performance", "correct_rate", "share", "correct/attempts", "Share of all attempts that were correct",
           overall="pctOverallCorrect", skill="pctOverallCorrectKC", session="pctOverallCorrectSession",
           skill_session="pctOverallCorrectKCSession"),
    family("performance", "right_first", "steps", "right_first", "Steps right at the first try",
           skill="nCorrectKC", skill_session="nCorrectKCSession"),
    family("performance", "wrong_attempts", "attempts", "wrong", "Wrong attempts",
           skill="nIncorrectKC", skill_session="nIncorrectKCSession"),
    family("performance", "steps_since_wrong", "steps", "steps_since_wrong", "Steps since the last wrong attempt",
           overall="nStepSinceLastWrong", skill="nStepSinceLastWrongKC", session="nStepSinceLastWrongSession",
           skill_session="nStepSinceLastWrongKCSession", principle="nStepSinceLastWrongPrin",
           principle_session="nStepSinceLastWrongPrinSession", opening="nStepsSinceLastWrongFirst"),
    family("performance", "told_since_wrong", "steps", "told_since_wrong", "Steps told since the last wrong attempt",
           overall="nWEStepSinceLastWrong", skill="nWEStepSinceLastWrongKC", session="nWEStepSinceLastWrongSession",
           skill_session="nWEStepSinceLastWrongKCSession", principle="nWEStepSinceLastWrongPrin",
           principle_session="nWEStepSinceLastWrongPrinSession", opening="nWEStepSinceLastWrongFirst"),
    family("performance", "right_since_wrong", "steps", "right_since_wrong",
           "Steps right at the first try since the last wrong attempt",
           overall="nCorrectPSStepSinceLastWrong", skill="nCorrectPSStepSinceLastWrongKC",
           skill_session="nCorrectPSStepSinceLastWrongKCSession", principle="nCorrectPSStepSinceLastWrongPrin",
           principle_session="nCorrectPSStepSinceLastWrongPrinSession", opening="nCorrectPSStepSinceLastWrongFirst"),
    family("performance", "since_wrong", "seconds", "wrong_at", "Working time since the last wrong attempt",
           skill="timeSinceLastWrongStepKC"),
]

_HINTS = [
    family("hints", "hints", "hints", "hints", "Hints, asked for or not",
           overall="nTotalHint", session="nTotalHintSession", skill="nHintKC", skill_session="nHintSessionKC",
           problem="nTotalHintProblem"),
    family("hints", "hinted_steps", "steps", "hinted_steps", "Steps with a hint", overall="totalStepsHint"),
    family("hints", "hinted_time", "seconds", "hinted_time", "Time on steps after their first hint",
           overall="totalTimeStepsHint"),
    family("hints", "mean_hinted_step", "seconds", "hinted_time/hinted_steps",
           "Mean time on a step after its first hint", overall="AvgTimeOnStepWithHint"),
    family("hints", "since_hint", "seconds", "hint_at", "Working time since the last hint",
           overall="durationSinceLastHint"),
    family("hints", "steps_since_hint", "steps", "steps_since_hint", "Steps since the last hint",
           overall="stepsSinceLastHint", skill="stepsSinceLastHintKC"),
]
# fmt: on

_ADDED: list[list[Feature]] = []
"""New features go at the end of this list, whatever their group: stored states hold features by position."""

_GROUPS = (_AUTONOMY, _TEMPORAL, _PROBLEM_SOLVING, _PERFORMANCE, _HINTS, _ADDED)
FEATURES = tuple(feature for group in _GROUPS for each_family in group for feature in each_family)
FIRST_FEATURES = 142
"""How many there were in stored format 1."""
NAMES = tuple(feature.name for feature in FEATURES)
