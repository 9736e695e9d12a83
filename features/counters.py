"""The parts that features are made of: the flags that describe an event, and the counters that they move."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# An event's flags. These are plain ints, as the compiled update needs.
PASSING = 1 << 0  # any event: time passes
TELLING = 1 << 1  # the time went on reading a solution
ELICITING = 1 << 2  # the time went on solving a step
TOLD = 1 << 3  # a step began, and the tutor solved it
ELICITED = 1 << 4  # a step began with an attempt or a hint
RIGHT_FIRST = 1 << 5  # ...and with a correct attempt
CORRECT = 1 << 6
WRONG = 1 << 7
HINT = 1 << 8
FIRST_HINT = 1 << 9  # the step's first hint
HINTED = 1 << 10  # the step has had a hint
TEXT = 1 << 11  # the event gives a word count
ELICITED_TEXT = 1 << 12
PRINCIPLE_STEP = 1 << 13  # a step began that has a principle
NEW_PRINCIPLE = 1 << 14  # ...the first with that principle in this session
DECISION = 1 << 15
OPENING = 1 << 16  # on the first step of a problem
SELECT = 1 << 17
APPLY = 1 << 18
SKILL_ONLY = 1 << 19  # only the skill's own counters move, as for a skill after the main one
UNTRIED = 1 << 20  # the step has had only hints that nobody asked for
STEP = TOLD | ELICITED

Amount = Literal["one", "seconds", "words", "concepts", "numbers", "clock"]
Span = Literal["overall", "session", "problem", "last_problem"]


@dataclass(frozen=True)
class Counter:
    """Grows by `amount` on any of the flags in `on`. `reset` zeroes it; `restart` zeroes it before it grows."""

    on: int
    amount: Amount = "one"
    reset: int = 0
    restart: int = 0


COUNTERS = {
    "time": Counter(PASSING, "seconds"),
    "step_time": Counter(TELLING | ELICITING, "seconds"),
    "told_time": Counter(TELLING, "seconds"),
    "elicited_time": Counter(ELICITING, "seconds"),
    "last_elicited_time": Counter(ELICITING, "seconds", restart=ELICITED),
    "any_elicited": Counter(ELICITED, restart=ELICITED),
    "steps": Counter(STEP),
    "told": Counter(TOLD),
    "elicited": Counter(ELICITED),
    "right_first": Counter(RIGHT_FIRST),
    "attempts": Counter(CORRECT | WRONG),
    "correct": Counter(CORRECT),
    "wrong": Counter(WRONG),
    "told_since_elicit": Counter(TOLD, reset=ELICITED),
    "elicited_since_tell": Counter(ELICITED, reset=TOLD),
    "steps_since_wrong": Counter(STEP, reset=WRONG),
    "told_since_wrong": Counter(TOLD, reset=WRONG),
    "right_since_wrong": Counter(RIGHT_FIRST, reset=WRONG),
    "hints": Counter(HINT),
    "hinted_steps": Counter(FIRST_HINT),
    "hinted_time": Counter(HINTED, "seconds"),
    "steps_since_hint": Counter(STEP, reset=HINT),
    "wrong_at": Counter(WRONG, "clock", restart=WRONG),
    "hint_at": Counter(HINT, "clock", restart=HINT),
    "decision_at": Counter(DECISION, "clock", restart=DECISION),
    "decisions": Counter(DECISION),
    "texts": Counter(TEXT),
    "words": Counter(TEXT, "words"),
    "concepts": Counter(TEXT, "concepts"),
    "numbers": Counter(TEXT, "numbers"),
    "elicited_texts": Counter(ELICITED_TEXT),
    "elicited_words": Counter(ELICITED_TEXT, "words"),
    "principle_steps": Counter(PRINCIPLE_STEP),
    "principles": Counter(NEW_PRINCIPLE),
}


class Cell(NamedTuple):
    """One number in a student's state: a counter over the steps of a subject, within a span."""

    subject: str
    span: Span
    counter: str
