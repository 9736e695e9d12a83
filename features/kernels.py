"""The compiled update of a student's counters, and the feature vector that is read from them."""

import numpy as np
from numba import njit

from features.counters import APPLY, DECISION, NEW_PRINCIPLE, OPENING, PRINCIPLE_STEP, SELECT, SKILL_ONLY, STEP
from features.jit import BUFFER, FLOAT, INT, kernel
from features.layout import (
    ALL_STEPS,
    AMOUNT,
    CLOCK_CELL,
    DENOMINATOR,
    FIRST_CELL,
    FIRST_KEY,
    FIRST_SLOT,
    FORMULA,
    GROWS_ON,
    LAST_PROBLEM,
    NO_KEY,
    NO_SLOT,
    NUMERATOR,
    OPENING_STEPS,
    PRINCIPLE,
    PRINCIPLE_STEPS_OFFSET,
    PROBLEM,
    PROBLEM_FACT_CELLS,
    RATIO,
    RESET_ON,
    RESTART_ON,
    SELECT_STEPS,
    SKILL,
    SOURCE_OFFSET,
    SPAN,
    STEP_ONLY,
    SUBJECT,
    SUBJECTS_A_SLOT,
    VALUE,
    WIDTH,
)

Floats = np.ndarray
Indices = np.ndarray
Amounts = tuple[float, float, float, float, float, float]
"""In the order of `counters.Amount`."""

NO_ROW, MISSING_ROW = 0, -1


@njit(inline="always")
def _amounts(cells: Floats, seconds: float, words: float, concepts: float, numbers: float, flags: int) -> Amounts:
    # A time is stored as the clock plus one, so that 0 can mean never.
    clock = cells[CLOCK_CELL] + (0.0 if flags & SKILL_ONLY else seconds) + 1.0
    return 1.0, seconds, words, concepts, numbers, clock


@njit(inline="always")
def _time_amounts(cells: Floats, seconds: float) -> Amounts:
    return _amounts(cells, seconds=seconds, words=0.0, concepts=0.0, numbers=0.0, flags=0)


@njit(inline="always")
def _update(cells: Floats, subject: int, row: int, flags: int, amounts: Amounts) -> None:
    """Move the counters of one subject, whose cells begin at `row`."""
    for index in range(FIRST_CELL[subject], FIRST_CELL[subject + 1]):
        cell = row + index - FIRST_CELL[subject]
        if flags & (RESET_ON[index] | RESTART_ON[index]):
            cells[cell] = 0
        if flags & GROWS_ON[index] and not flags & RESET_ON[index]:
            cells[cell] += amounts[AMOUNT[index]]


@njit(inline="always")
def _find_row(index: Indices, key: int) -> int:
    if key == NO_KEY:
        return NO_ROW
    row = FIRST_CELL[SKILL]
    for at in range(FIRST_KEY, len(index)):
        if index[at] == key:
            return row
        row += WIDTH[SKILL + index[at] % 2]
    return MISSING_ROW


@kernel(BUFFER, INT, FLOAT)
def count_time(buffer: bytearray, flags: int, seconds: float) -> None:
    """Count time that belongs to no step."""
    cells = np.frombuffer(buffer, np.float32)
    _update(cells, ALL_STEPS, FIRST_CELL[ALL_STEPS], flags, _time_amounts(cells, seconds))


@kernel(BUFFER, BUFFER, INT, FLOAT, FLOAT, FLOAT, FLOAT, INT, INT, INT)
def count_work(
    buffer: bytearray,
    rows: bytearray,
    flags: int,
    seconds: float,
    words: float,
    concepts: float,
    numbers: float,
    skill: int,
    principle: int,
    slot: int,
) -> int:
    """Move every counter that an event on a step concerns. `skill` and `principle` are row keys.

    Returns NO_KEY; or, having moved nothing, the key of a row to add first.
    """
    cells, index = np.frombuffer(buffer, np.float32), np.frombuffer(rows, np.int64)
    skill_row, principle_row = _find_row(index, skill), _find_row(index, principle)
    if skill_row == MISSING_ROW or principle_row == MISSING_ROW:
        return skill if skill_row == MISSING_ROW else principle
    amounts = _amounts(cells, seconds, words, concepts, numbers, flags)
    if skill_row:
        _update(cells, SKILL, skill_row, flags, amounts)
    if flags & SKILL_ONLY:
        return NO_KEY
    if skill or principle:
        index[0], index[1] = skill_row, principle_row
    if principle_row:
        if flags & STEP:
            flags |= PRINCIPLE_STEP if cells[principle_row + PRINCIPLE_STEPS_OFFSET] else PRINCIPLE_STEP | NEW_PRINCIPLE
        _update(cells, PRINCIPLE, principle_row, flags, amounts)
    _update(cells, ALL_STEPS, FIRST_CELL[ALL_STEPS], flags, amounts)
    if flags & OPENING:
        _update(cells, OPENING_STEPS, FIRST_CELL[OPENING_STEPS], flags, amounts)
    if flags & SELECT:
        _update(cells, SELECT_STEPS, FIRST_CELL[SELECT_STEPS], flags, amounts)
    if slot != NO_SLOT:
        subject = FIRST_SLOT + SUBJECTS_A_SLOT * slot
        _update(cells, subject, FIRST_CELL[subject], flags, amounts)
        if flags & (SELECT | APPLY):
            subject += 1 if flags & SELECT else 2
            _update(cells, subject, FIRST_CELL[subject], flags, amounts)
    return NO_KEY


@njit(inline="always")
def _end_span_of(cells: Floats, subject: int, row: int, span: int) -> None:
    # Sorting puts a subject's last_problem cells before its problem cells, so they are copied before the zeroing.
    for index in range(FIRST_CELL[subject], FIRST_CELL[subject + 1]):
        cell = row + index - FIRST_CELL[subject]
        if span == PROBLEM and SPAN[index] == LAST_PROBLEM:
            cells[cell] = cells[cell + SOURCE_OFFSET[index]]
        elif SPAN[index] == span:
            cells[cell] = 0


@kernel(BUFFER, BUFFER, INT)
def end_span(buffer: bytearray, rows: bytearray, span: int) -> None:
    """End a session or a problem."""
    cells = np.frombuffer(buffer, np.float32)
    for subject in range(SKILL):
        _end_span_of(cells, subject, FIRST_CELL[subject], span)
    row = FIRST_CELL[SKILL]
    for key in np.frombuffer(rows, np.int64)[FIRST_KEY:]:
        _end_span_of(cells, SKILL + key % 2, row, span)
        row += WIDTH[SKILL + key % 2]
    if span == PROBLEM:
        for cell in PROBLEM_FACT_CELLS:
            cells[cell] = np.nan


@njit(inline="always")
def _read_features(cells: Floats, vector: Floats, skill_row: int, principle_row: int, at_step: int) -> None:
    """An undefined feature is NaN."""
    for feature in range(len(FORMULA)):
        subject = SUBJECT[feature]
        row = skill_row if subject == SKILL else principle_row
        vector[feature] = np.nan
        if (subject >= SKILL and row == NO_ROW) or (STEP_ONLY[feature] and not at_step):
            continue
        shift = row - FIRST_CELL[subject] if subject >= SKILL else 0
        value, denominator = cells[shift + NUMERATOR[feature]], cells[shift + DENOMINATOR[feature]]
        if FORMULA[feature] == VALUE:
            vector[feature] = value
        elif FORMULA[feature] == RATIO:
            vector[feature] = value / denominator if denominator else np.nan
        elif value:
            vector[feature] = max(cells[CLOCK_CELL] + np.float32(1) - value, 0)


@kernel(BUFFER, BUFFER, BUFFER, INT, INT, INT)
def read_at_decision(
    buffer: bytearray, rows: bytearray, vector: bytearray, skill: int, principle: int, at_step: int
) -> int:
    """Write a decision's feature vector, then count the decision. Keys and the result are as for `count_work`."""
    cells, index = np.frombuffer(buffer, np.float32), np.frombuffer(rows, np.int64)
    skill_row, principle_row = _find_row(index, skill), _find_row(index, principle)
    if skill_row == MISSING_ROW or principle_row == MISSING_ROW:
        return skill if skill_row == MISSING_ROW else principle
    if skill or principle:
        index[0], index[1] = skill_row, principle_row
    _read_features(cells, np.frombuffer(vector, np.float32), index[0], index[1], at_step)
    if index[0]:
        _update(cells, SKILL, index[0], DECISION, _time_amounts(cells, 0.0))
    return NO_KEY
