"""One student's rolling state, and how an event moves it. No clock, socket or randomness."""

from math import inf, nan
from struct import Struct as Packing
from typing import Any

from msgspec import Struct, field

from features import cells
from features import counters as meanings
from features.catalogue import NAMES
from features.contract.events import EventDict, InvalidEvent
from features.counters import ELICITING, PASSING, TELLING
from features.curriculum import Curriculum, stated
from features.resends import empty_window

SESSION_GAP_S = 1800.0
MAX_WORKING_GAP_S = 600.0
CLOCK_FAULT_S = 86_400.0
MAX_SKILLS = 1000
MAX_OPEN_STEPS = 32

FRESH, SHOWN, WORKED, ENDED = range(4)
"""How far the current problem has come."""

_FLOAT = Packing("f")
_KINDS = {None: 0, "select": meanings.SELECT, "apply": meanings.APPLY}
_SELECTS = {None: nan, "select": 1.0, "apply": 0.0}
_FACTS = {"difficulty": "problem_difficulty", "n_steps": "problem_steps", "category": "problem_category"}
_PROBLEM_FACTS = [name for name in cells.FACT_AT if name != "between_sessions_s"]
_FIRST_FACT = 4 * cells.FACT_AT[_PROBLEM_FACTS[0]]
_NO_FACTS = cells.BLANK[_FIRST_FACT : _FIRST_FACT + 4 * len(_PROBLEM_FACTS)]
_CARRIED = meanings.HINTED | meanings.OPENING


class Student(Struct, array_like=True, gc=False):
    """Checkpoints store these fields by position: add new ones at the end, with a default."""

    cells: bytearray = field(default_factory=lambda: bytearray(cells.BLANK))
    rows: bytearray = field(default_factory=lambda: bytearray(cells.NO_ROWS))
    window: bytearray = field(default_factory=empty_window)

    clock: float = -inf
    session: str | None = None

    problem: str | None = None
    stage: int = ENDED
    problems: int = 0
    facts: dict[str, Any] = {}
    shown_as: str | None = None
    open_steps: dict[str | None, int] = {}
    """Steps that were begun and not solved, with the meanings that their next events inherit."""
    previous_level: str | None = None
    difficulty_sum: float = 0.0
    difficulty_count: int = 0

    history: dict[str, list[bytearray]] = {}
    """The last two decision vectors of each level."""
    unechoed: dict[str, str] = {}
    """The latest request of each level, until the tutor says what it showed."""
    replies: list[bytes] = []
    last_shown: str | None = None
    shown_in_level: frozenset[str] = frozenset()

    class_id: str | None = None
    arm: str | None = None
    consent: bool = True
    forgotten: bool = False


def tick(student: Student, event: EventDict, time: float) -> float:
    """Move the clock and, after a break, start a session. Returns the seconds of work since the last event."""
    gap, session = time - student.clock, event.get("session")
    if gap > 0 or gap < -CLOCK_FAULT_S:  # one timestamp far in the future must not stop the clock for good
        student.clock = time
    renamed = session is not None and session != student.session
    if gap > SESSION_GAP_S or (renamed and student.session is not None):
        if gap < inf:
            _set_fact(student, "between_sessions_s", max(gap, 0))
            cells.close(student.cells, student.rows, cells.SESSION)
        gap = 0.0
    if renamed:
        student.session = session
    return 0.0 if gap < 0 else gap if gap < MAX_WORKING_GAP_S else MAX_WORKING_GAP_S


def pass_time(student: Student, seconds: float) -> None:
    """Time before an event that is not on a step. In a worked example, it was spent reading."""
    if seconds:
        reading = student.shown_as == "WE" and student.stage != ENDED
        meaning = PASSING | TELLING if reading else PASSING
        cells.count(student.cells, student.rows, meaning, seconds, 0.0, 0.0, 0.0, 0, 0, -1)


def work(student: Student, event: EventDict, seconds: float, curriculum: Curriculum) -> None:
    """An attempt, a hint or a told step."""
    get = event.get
    if student.stage == ENDED or get("problem") != student.problem:
        enter_problem(student, get("problem"), curriculum, anew_from=ENDED)
    meaning = _step_meaning(student, event) | _KINDS[get("step_kind")]
    student.stage = WORKED
    words, concepts, numbers = get("words"), 0.0, 0.0
    if words is None:
        words = 0.0
    else:
        meaning |= meanings.TEXT | (meanings.ELICITED_TEXT if meaning & ELICITING else 0)
        concepts, numbers = get("concepts") or 0, get("numbers") or 0
    skills, buffer, rows = get("skills"), student.cells, student.rows
    place = curriculum.place(skills[0] if skills else None, get("principle"))
    skill, principle, slot = place.skill_key, place.principle_key, place.slot
    while lacking := cells.count(buffer, rows, meaning, seconds, words, concepts, numbers, skill, principle, slot):
        cells.add_row(buffer, rows, lacking)
    if skills and len(skills) > 1:
        meaning |= meanings.SKILL_ONLY
        for name in list(dict.fromkeys(skills))[1:]:
            skill = curriculum.place(name, None).skill_key
            while cells.count(buffer, rows, meaning, seconds, words, concepts, numbers, skill, 0, -1):
                cells.add_row(buffer, rows, skill)


def _step_meaning(student: Student, event: EventDict) -> int:
    """A step begins with its first attempt, hint or telling, and ends once it is answered correctly or told."""
    kind, step, open_steps = event["type"], event.get("step"), student.open_steps
    carried = open_steps.pop(step, None)
    if carried is None:
        meaning = PASSING if student.stage == WORKED else PASSING | meanings.OPENING
        if kind == "tell":
            return meaning | TELLING | meanings.TOLD
        meaning |= ELICITING | meanings.ELICITED
    else:
        meaning = PASSING | ELICITING | carried
    if kind == "tell":
        return meaning
    if kind == "hint":
        meaning |= meanings.HINT if meaning & meanings.HINTED else meanings.HINT | meanings.FIRST_HINT
        # A hint that nobody asked for leaves the first try still to come.
        untried = event.get("asked") is False and meaning & (meanings.ELICITED | meanings.UNTRIED)
        open_steps[step] = meaning & _CARRIED | meanings.HINTED | (meanings.UNTRIED if untried else 0)
    elif event["correct"]:
        first = meaning & (meanings.ELICITED | meanings.UNTRIED)
        return meaning | meanings.CORRECT | (meanings.RIGHT_FIRST if first else 0)
    else:
        meaning |= meanings.WRONG
        open_steps[step] = meaning & _CARRIED
    if len(open_steps) > MAX_OPEN_STEPS:
        del open_steps[next(iter(open_steps))]
    return meaning


def check_room(student: Student, event: EventDict) -> None:
    """Refuse an event that would take a student past the limit on skills and principles."""
    named = [(cells.PRINCIPLE, event.get("principle")), *((cells.SKILL, skill) for skill in event.get("skills") or ())]
    held = {0, *cells.row_keys(student.rows)}
    new = {(name, subject) for subject, name in named if cells.row_key(subject, name) not in held}
    if new and len(held) - 1 + len(new) > MAX_SKILLS:
        raise InvalidEvent(
            f"skills: a student can have {MAX_SKILLS:,} skills and principles; {min(new)[0]!r} is one more"
        )


def enter_problem(student: Student, name: str | None, curriculum: Curriculum, *, anew_from: int) -> None:
    """Begin a problem if this is another one, or the current one has reached the stage `anew_from`."""
    if student.stage >= anew_from or (name and student.problem and name != student.problem):
        _begin_problem(student)
    if name and not student.problem:
        student.problem = name
        _state_facts(student, curriculum.listed(name) | student.facts, curriculum)


def describe_problem(student: Student, event: EventDict, curriculum: Curriculum) -> None:
    if facts := stated(event):
        _state_facts(student, student.facts | facts, curriculum)


def restart_problem(student: Student, name: str | None, curriculum: Curriculum) -> None:
    same = name is None or name == student.problem
    name, facts = (student.problem, student.facts) if same else (name, {})
    enter_problem(student, name, curriculum, anew_from=FRESH)
    describe_problem(student, facts, curriculum)


def _begin_problem(student: Student) -> None:
    cells.close(student.cells, student.rows, cells.PROBLEM)
    if (difficulty := student.facts.get("difficulty")) is not None:
        student.difficulty_sum += difficulty
        student.difficulty_count += 1
    student.previous_level = student.facts.get("curriculum_level", student.previous_level)
    student.problem, student.stage, student.shown_as = None, FRESH, None
    student.facts, student.open_steps = {}, {}
    student.problems += 1
    student.cells[_FIRST_FACT : _FIRST_FACT + len(_NO_FACTS)] = _NO_FACTS
    _set_fact(student, "early_training", student.problems <= 2)


def _state_facts(student: Student, facts: dict[str, Any], curriculum: Curriculum) -> None:
    level = facts.get("curriculum_level")
    if level is not None:
        _set_fact(student, "new_level", level != student.previous_level)
        if level != student.facts.get("curriculum_level", student.previous_level):
            student.shown_in_level = frozenset()
    if "difficulty" in facts and student.difficulty_count:
        _set_fact(student, "easier_problem", facts["difficulty"] < student.difficulty_sum / student.difficulty_count)
    for key, name in _FACTS.items():
        if key in facts:
            _set_fact(student, name, facts[key])
    if skills := facts.get("skills"):
        for name, value in curriculum.makeup(tuple(skills)).items():
            _set_fact(student, name, value)
    student.facts = facts


def _set_fact(student: Student, name: str, value: float) -> None:
    _FLOAT.pack_into(student.cells, 4 * cells.FACT_AT[name], value)


def decision_vector(student: Student, event: EventDict, at_step: bool, curriculum: Curriculum) -> bytearray:
    """The 142 features as float32 bytes, after which the decision is counted."""
    skills = event.get("skills") if at_step else student.facts.get("skills")
    place = curriculum.place(skills[0] if skills else None, event.get("principle"))
    if at_step:
        _set_fact(student, "step_difficulty", place.difficulty)
        _set_fact(student, "step_selects", _SELECTS[event.get("step_kind")])
    vector = bytearray(4 * len(NAMES))
    while lacking := cells.decide(student.cells, student.rows, vector, place.skill_key, place.principle_key, at_step):
        cells.add_row(student.cells, student.rows, lacking)
    return vector
