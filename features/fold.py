"""Folds a log of events into student states. Live serving, import and the simulator all run this."""

from collections.abc import Callable
from functools import lru_cache
from math import nan
from typing import Any

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from features import state
from features.contract.events import DEFAULT_STUDY, LEVEL_OF, EventDict, Level, level_of, unix_seconds
from features.contract.identity import spell
from features.contract.study import Study
from features.curriculum import Curriculum
from features.records import Decision, Records
from features.resends import LATE, NO_ROOM, RESENT, admit, grow
from features.state import ENDED, SHOWN, WORKED, Student

Key = tuple[str, str]
"""Study and student."""

_WORK = frozenset(("attempt", "hint", "tell"))
_ROOMY_BYTES = 8 * (state.MAX_SKILLS - 257)
"""With no more rows than this, no one event can pass the limit."""


class Question(Struct, gc=False):
    """A request, with all that the answer may depend on as it stood then. Later events do not change it."""

    decision: Decision
    student: Student
    study: Study
    window: list[bytearray]
    """Up to three vectors of this level; the last is the current one."""
    arm: str | None
    """None for a student who did not consent."""
    in_test: bool
    facts: dict[str, Any]
    problem_shown_as: str | None
    last_shown: str | None
    shown_in_level: frozenset[str]


class Fold:
    """The states of many students. What happened collects in `records`, `questions`, `retries` and `changed`."""

    def __init__(
        self,
        study_named: Callable[[str], Study],
        *,
        answering: bool = False,
        first_seen: Callable[[Key], Student | None] = lambda key: None,
    ) -> None:
        """`answering` is for whoever will answer the questions. `first_seen` may supply a stored state."""
        self.students: dict[Key, Student] = {}
        self.changed: dict[Key, Student] = {}
        self.records = Records()
        self.questions: list[Question] = []
        self.retries: list[tuple[Key, Student, str]] = []
        self.curriculum = lru_cache(maxsize=256)(lambda name: Curriculum(study_named(name)))
        self._answering, self._first_seen = answering, first_seen

    def take_records(self) -> Records:
        records, self.records = self.records, Records()
        return records

    def apply(self, event: EventDict) -> None:
        """Apply one validated event, which the fold then owns. On `InvalidEvent`, nothing has changed."""
        key = (event.get("study") or DEFAULT_STUDY, event["student"])
        student = self.students.get(key)
        if student is None:
            key, student = self._find(key, event)
        kind = event["type"]
        if kind == "decision_request" or kind == "shown":
            event["level"] = level_of(event)
        elif kind == "forget":
            self.changed[key] = self.students[key] = Student(consent=False, forgotten=True)
            return
        if len(student.rows) > _ROOMY_BYTES:
            state.check_room(student, event)
        event["time"] = time = unix_seconds(event["time"])
        # Scores and rosters come from gradebooks, whose times say nothing of the student's work.
        paperwork = kind == "score" or kind == "enrol"
        fingerprint = xxh3_64_intdigest(event["id"].encode())
        while (seq := admit(student.window, fingerprint, nan if paperwork else time)) == NO_ROOM:
            grow(student.window)
        if seq == RESENT:
            if kind == "decision_request" and self._answering:
                self.retries.append((key, student, event["id"]))
            return
        self.changed[key] = student
        if not student.forgotten:
            self.records.events.append(event)
        if "class_id" in event:
            student.class_id = event["class_id"] or student.class_id
        if seq == LATE:
            return  # it is stored, and nothing moves
        event["seq"] = seq
        if paperwork:
            _enrol(student, event)
            return
        seconds, curriculum = state.tick(student, event, time), self.curriculum(key[0])
        if kind in _WORK:
            state.work(student, event, seconds, curriculum)
        else:
            state.pass_time(student, seconds)
            self._move(key, student, event, time, curriculum)

    def _find(self, key: Key, event: EventDict) -> tuple[Key, Student]:
        event["student"] = spell(key[1]) or key[1]
        key = (key[0], event["student"])
        if key not in self.students:
            self.students[key] = self._first_seen(key) or Student()
        return key, self.students[key]

    def _move(self, key: Key, student: Student, event: EventDict, time: float, curriculum: Curriculum) -> None:
        kind, problem = event["type"], event.get("problem")
        if kind == "decision_request":
            student.unechoed[event["level"]] = event["id"]
            self._decide(key, student, event, time, curriculum)
        elif kind == "shown":
            self._show(key, student, event, time, curriculum)
        elif kind == "problem_start":
            state.enter_problem(student, problem, curriculum, anew_from=WORKED)
            state.describe_problem(student, event, curriculum)
        elif kind == "restart":
            state.restart_problem(student, problem, curriculum)
        else:
            student.stage = ENDED

    def _show(self, key: Key, student: Student, event: EventDict, time: float, curriculum: Curriculum) -> None:
        """An echo names its request, or follows one. Any other `shown` is a decision that the tutor made itself."""
        level, named, problem = LEVEL_OF[event["action"]], event.get("decision"), event.get("problem")
        event["chosen_by"] = event.get("chosen_by") or ("policy" if named else "tutor")
        waiting = student.unechoed.pop(level, None)
        moved_on = student.stage >= (WORKED if level == "problem" else ENDED) or (
            problem and student.problem and problem != student.problem
        )
        event["decision"] = named or (None if moved_on else waiting) or event["id"]
        if event["decision"] == event["id"]:
            self._decide(key, student, event, time, curriculum)
        elif level == "problem":
            state.enter_problem(student, problem, curriculum, anew_from=ENDED + 1)
            state.describe_problem(student, event, curriculum)
        if level == "problem":
            student.stage = max(student.stage, SHOWN)
            student.last_shown = student.shown_as = event["action"]
            student.shown_in_level |= {event["action"]}

    def _decide(self, key: Key, student: Student, event: EventDict, time: float, curriculum: Curriculum) -> None:
        level: Level = event["level"]
        at_step, skills = level == "step", event.get("skills")
        state.enter_problem(student, event.get("problem"), curriculum, anew_from=ENDED if at_step else SHOWN)
        if not at_step:
            state.describe_problem(student, event, curriculum)
            skills = student.facts.get("skills")
        vector = state.decision_vector(student, event, at_step, curriculum)
        window = [*student.history.get(level, ()), vector]
        student.history[level] = window[-2:]
        decision = Decision(
            study=key[0],
            student=key[1],
            id=event["id"],
            seq=event["seq"],
            time_us=round(time * 1e6),
            level=level,
            problem=student.problem,
            step=event.get("step"),
            skill=skills[0] if skills else None,
            allowed=event.get("allowed"),
            received=event.get("received"),
        )
        if not student.forgotten:
            self.records.decisions.append(decision)
            self.records.states += vector
        if self._answering and event["type"] == "decision_request":
            self.questions.append(_question(decision, student, event, window, curriculum.study))


def _question(
    decision: Decision, student: Student, event: EventDict, window: list[bytearray], study: Study
) -> Question:
    if student.arm is None and student.consent:
        student.arm = study.arm_for(decision.student, student.class_id)
    return Question(
        decision=decision,
        student=student,
        study=study,
        window=window,
        arm=student.arm if student.consent else None,
        in_test=event.get("phase") == "test",
        facts=student.facts,
        problem_shown_as=student.shown_as,
        last_shown=student.last_shown,
        shown_in_level=student.shown_in_level,
    )


def _enrol(student: Student, event: EventDict) -> None:
    student.arm = student.arm or event.get("arm")
    if event.get("consent") is not None and not student.forgotten:
        student.consent = event["consent"]
