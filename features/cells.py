"""A student's counters as one flat float32 buffer, laid out from the catalogue, with its compiled update.

The buffer holds only the cells that some feature reads: first the fixed subjects, then a row for each
skill and principle in the order the student met them. A second buffer, of 64-bit numbers, holds where the current
skill's and principle's rows begin, and then each row's key. The layouts are part of the checkpoint format.
"""

from typing import get_args

import numpy as np
from numba import njit, types
from xxhash import xxh3_64_intdigest

from features.catalogue import FEATURES, Formula
from features.contract.study import SKILL_SLOTS
from features.counters import (
    APPLY,
    COUNTERS,
    DECISION,
    NEW_PRINCIPLE,
    OPENING,
    PRINCIPLE_STEP,
    SELECT,
    SKILL_ONLY,
    STEP,
    Amount,
    Cell,
    Counter,
    Span,
)

_CLOCK = Cell("all", "overall", "time")
_PRINCIPLE_STEPS = Cell("principle", "session", "steps")
_SLOT_SUBJECTS = [f"slot{slot}{kind}" for slot in range(1, SKILL_SLOTS + 1) for kind in ("", "_select", "_apply")]
_SUBJECTS = ["all", "facts", "opening", "select", *_SLOT_SUBJECTS, "skill", "principle"]
_ALL, _OPENINGS, _SELECTING, _SLOTS, SKILL, PRINCIPLE = map(
    _SUBJECTS.index, ("all", "opening", "select", "slot1", "skill", "principle")
)
_OVERALL, SESSION, PROBLEM, _LAST_PROBLEM = range(len(get_args(Span)))
_VALUE, _RATIO, _ELAPSED = range(len(get_args(Formula)))


def _cells() -> list[Cell]:
    read = {cell for feature in FEATURES for cell in feature.cells} | {_CLOCK, _PRINCIPLE_STEPS}
    rolled = {cell._replace(span="problem") for cell in read if cell.span == "last_problem"}
    return sorted(read | rolled, key=lambda cell: (_SUBJECTS.index(cell.subject), cell))


CELLS = _cells()
_START = np.searchsorted([_SUBJECTS.index(cell.subject) for cell in CELLS], range(len(_SUBJECTS) + 1))
_WIDTH = tuple(np.diff(_START).tolist())
_CLOCK_AT = CELLS.index(_CLOCK)
_PRINCIPLE_STEPS_AT = CELLS.index(_PRINCIPLE_STEPS) - int(_START[PRINCIPLE])

FACT_AT = {cell.counter: index for index, cell in enumerate(CELLS) if cell.subject == "facts"}
BLANK = np.array([np.nan if cell.subject == "facts" else 0 for cell in CELLS[: _START[SKILL]]], np.float32).tobytes()
NO_ROWS = bytes(16)


def row_key(subject: int, name: str | None) -> int:
    """A hash of a skill's or a principle's name, whose last bit tells which it is. Without a name, 0."""
    return xxh3_64_intdigest(name.encode()) >> 3 << 2 | 2 | subject - SKILL if name else 0


def row_keys(rows: bytearray) -> list[int]:
    return memoryview(rows).cast("q")[2:].tolist()


def add_row(buffer: bytearray, rows: bytearray, key: int) -> None:
    subject = SKILL + key % 2
    buffer += bytes(4 * _WIDTH[subject])
    rows += key.to_bytes(8, "little")


def _rule(cell: Cell) -> tuple[int, ...]:
    still = cell.subject == "facts" or cell.span == "last_problem"
    counter = Counter(0) if still else COUNTERS[cell.counter]
    return counter.on, get_args(Amount).index(counter.amount), counter.reset, counter.restart


def _span(cell: Cell) -> tuple[int, int]:
    """The cell's span, and how far away the cell is that it takes over when a problem ends."""
    source = cell._replace(span="problem") if cell.span == "last_problem" else cell
    return get_args(Span).index(cell.span), CELLS.index(source) - CELLS.index(cell)


_RULES = np.array([_rule(cell) for cell in CELLS])
_SPANS = np.array([_span(cell) for cell in CELLS])
_PLAN = np.array(
    [
        (
            get_args(Formula).index(feature.formula),
            _SUBJECTS.index(feature.cells[0].subject),
            CELLS.index(feature.cells[0]),
            CELLS.index(feature.cells[-1]),
            feature.step_only,
        )
        for feature in FEATURES
    ]
)

Floats = np.ndarray
Indices = np.ndarray
_BUFFER, _INT, _FLOAT = types.ByteArray(types.uint8, 1, "C"), types.int64, types.float64


@njit(inline="always")
def _bump(cells: Floats, subject: int, at: int, meaning: int, amounts: tuple[float, ...]) -> None:
    for index in range(_START[subject], _START[subject + 1]):
        cell = at + index - _START[subject]
        if meaning & (_RULES[index, 2] | _RULES[index, 3]):
            cells[cell] = 0
        if meaning & _RULES[index, 0] and not meaning & _RULES[index, 2]:
            cells[cell] += amounts[_RULES[index, 1]]


@njit(inline="always")
def _row(index: Indices, key: int) -> int:
    """Where the row begins: 0 for no key, and -1 if it has yet to be added."""
    if not key:
        return 0
    at = _START[SKILL]
    for row in range(2, len(index)):
        if index[row] == key:
            return at
        at += _WIDTH[SKILL + index[row] % 2]
    return -1


@njit(cache=True)
def _count(
    buffer: bytearray,
    rows: bytearray,
    meaning: int,
    seconds: float,
    words: float,
    concepts: float,
    numbers: float,
    skill: int,
    principle: int,
    slot: int,
) -> int:
    """Move every counter that one event concerns. A key of 0 and a slot of -1 mean that the event has none.

    Returns 0; or, having moved nothing, the key of a row to add first.
    """
    cells, index = np.frombuffer(buffer, np.float32), np.frombuffer(rows, np.int64)
    skill_at, principle_at = _row(index, skill), _row(index, principle)
    if skill_at < 0 or principle_at < 0:
        return skill if skill_at < 0 else principle
    # Marks are stored as the clock plus one, so that 0 can mean never.
    clock = cells[_CLOCK_AT] + (0.0 if meaning & SKILL_ONLY else seconds) + 1.0
    amounts = (1.0, seconds, words, concepts, numbers, clock)
    if skill_at:
        _bump(cells, SKILL, skill_at, meaning, amounts)
    if meaning & SKILL_ONLY:
        return 0
    if skill or principle:
        index[0], index[1] = skill_at, principle_at
    if principle_at:
        if meaning & STEP:
            meaning |= PRINCIPLE_STEP if cells[principle_at + _PRINCIPLE_STEPS_AT] else PRINCIPLE_STEP | NEW_PRINCIPLE
        _bump(cells, PRINCIPLE, principle_at, meaning, amounts)
    _bump(cells, _ALL, 0, meaning, amounts)
    if meaning & OPENING:
        _bump(cells, _OPENINGS, _START[_OPENINGS], meaning, amounts)
    if meaning & SELECT:
        _bump(cells, _SELECTING, _START[_SELECTING], meaning, amounts)
    if slot >= 0:
        subject = _SLOTS + 3 * slot
        _bump(cells, subject, _START[subject], meaning, amounts)
        if meaning & (SELECT | APPLY):
            subject += 1 if meaning & SELECT else 2
            _bump(cells, subject, _START[subject], meaning, amounts)
    return 0


@njit(inline="always")
def _close_row(cells: Floats, subject: int, at: int, span: int) -> None:
    # Sorting puts a subject's last_problem cells before its problem cells, so they are copied before the zeroing.
    for index in range(_START[subject], _START[subject + 1]):
        cell = at + index - _START[subject]
        if span == PROBLEM and _SPANS[index, 0] == _LAST_PROBLEM:
            cells[cell] = cells[cell + _SPANS[index, 1]]
        elif _SPANS[index, 0] == span:
            cells[cell] = 0


@njit(cache=True)
def _close(buffer: bytearray, rows: bytearray, span: int) -> None:
    """End a session or a problem."""
    cells = np.frombuffer(buffer, np.float32)
    _close_row(cells, _ALL, 0, span)
    at = _START[SKILL]
    for key in np.frombuffer(rows, np.int64)[2:]:
        _close_row(cells, SKILL + key % 2, at, span)
        at += _WIDTH[SKILL + key % 2]


@njit(cache=True)
def _decide(buffer: bytearray, rows: bytearray, vector: bytearray, skill: int, principle: int, at_step: int) -> int:
    """Write a decision's feature vector, then count the decision. Keys and the result are as for `_count`."""
    cells, index = np.frombuffer(buffer, np.float32), np.frombuffer(rows, np.int64)
    skill_at, principle_at = _row(index, skill), _row(index, principle)
    if skill_at < 0 or principle_at < 0:
        return skill if skill_at < 0 else principle
    if skill or principle:
        index[0], index[1] = skill_at, principle_at
    _read(cells, np.frombuffer(vector, np.float32), index[0], index[1], at_step)
    if index[0]:
        _bump(cells, SKILL, index[0], DECISION, (1.0, 0.0, 0.0, 0.0, 0.0, cells[_CLOCK_AT] + 1.0))
    return 0


@njit(inline="always")
def _read(cells: Floats, vector: Floats, skill_at: int, principle_at: int, at_step: int) -> None:
    """Undefined is NaN."""
    for index in range(len(_PLAN)):
        formula, subject = _PLAN[index, 0], _PLAN[index, 1]
        row = skill_at if subject == SKILL else principle_at
        vector[index] = np.nan
        if (subject >= SKILL and not row) or (_PLAN[index, 4] and not at_step):
            continue
        shift = row - _START[subject] if subject >= SKILL else 0
        first, last = cells[shift + _PLAN[index, 2]], cells[shift + _PLAN[index, 3]]
        if formula == _VALUE:
            vector[index] = first
        elif last:
            vector[index] = first / last if formula == _RATIO else max(cells[_CLOCK_AT] + np.float32(1) - first, 0)


# `compile` returns the machine code's entry point, which skips numba's per-call type dispatch.
count = _count.compile((_BUFFER, _BUFFER, _INT, _FLOAT, _FLOAT, _FLOAT, _FLOAT, _INT, _INT, _INT))
close = _close.compile((_BUFFER, _BUFFER, _INT))
decide = _decide.compile((_BUFFER, _BUFFER, _BUFFER, _INT, _INT, _INT))
