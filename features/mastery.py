"""The chance that a student's next first try on a skill is right, from that student's earlier first tries.

A logistic model on recency-weighted counts, as in recent-performance factors analysis (Galyardt and Goldin) and
logistic knowledge tracing (Pavlik, Eglington and Harrell-Williams, 2021). docs/mastery.md gives the formula and says
which logs the constants were fitted to.

A record is rows of 16 bytes in the machine's byte order: an int64 key, then successes and failures as float32. The
first row has key 0 and counts every step; a row for each skill follows, in the order the student met them. This is part
of the checkpoint format. Easiness never enters a record, so it can be changed at any time.
"""

from math import exp, log, log1p, nan
from struct import Struct

import numpy as np
from numba import njit, types

from features.jit import BUFFER, FLOAT, INT, kernel

# The share of a count that is kept at each further first try.
SUCCESS_DECAY = 0.65
FAILURE_DECAY = 0.95
OVERALL_DECAY = 0.95

# A skill's estimate, in logits.
INTERCEPT = -0.23
SUCCESS_WEIGHT = 1.02
FAILURE_WEIGHT = 0.20
OVERALL_WEIGHT = 0.68

# The estimate for a step that names no skill, in logits.
NO_SKILL_INTERCEPT = 0.08
NO_SKILL_WEIGHT = 1.00

NO_SKILL = 0
"""The same as `layout.NO_KEY`."""
OVERALL_ROW, MISSING_ROW = 0, -1
NEEDS_ROW = -1.0
ROW_BYTES = 16
KEYS_A_ROW, FLOATS_A_ROW = 2, 4
SUCCESSES, FAILURES = 2, 3
"""Places in a row that is read as four float32."""

_pack_row = Struct("qff").pack


def new_mastery() -> bytearray:
    """The record of a student who has tried nothing."""
    return bytearray(ROW_BYTES)


def observe(record: bytearray, skill: int, easiness: float, credit: float, is_main: bool) -> float:
    """Count one first try, with credit from 0 to 1, and return the skill's estimate afterwards.

    Call it once for each of a step's skills. Only the call that `is_main` moves the overall counts.
    """
    while (chance := _observe(record, skill, easiness, credit, is_main)) == NEEDS_ROW:
        record += _pack_row(skill, 0.0, 0.0)
    return chance


def estimate(record: bytearray, skill: int, easiness: float) -> float:
    """The chance of a right first try. `NO_SKILL` gives the overall chance: it has no easiness, and starts as NaN."""
    return _estimate(record, skill, easiness)


@njit(inline="always")
def _find_row(record: bytearray, skill: int) -> int:
    """Searches from the end, since students mostly work on the skills that they met last."""
    if len(record) == 0 or len(record) % ROW_BYTES:
        raise ValueError("not a mastery record; begin with new_mastery()")
    if skill == NO_SKILL:
        return OVERALL_ROW
    keys = np.frombuffer(record, np.int64)
    for row in range(len(record) // ROW_BYTES - 1, OVERALL_ROW, -1):
        if keys[KEYS_A_ROW * row] == skill:
            return row
    return MISSING_ROW


@njit(inline="always")
def _counts(cells: np.ndarray, row: int) -> tuple[float, float]:
    if row == MISSING_ROW:
        return 0.0, 0.0
    return np.float64(cells[FLOATS_A_ROW * row + SUCCESSES]), np.float64(cells[FLOATS_A_ROW * row + FAILURES])


@njit(inline="always")
def _count(cells: np.ndarray, row: int, credit: float, success_decay: float, failure_decay: float) -> None:
    successes, failures = _counts(cells, row)
    cells[FLOATS_A_ROW * row + SUCCESSES] = success_decay * successes + credit
    cells[FLOATS_A_ROW * row + FAILURES] = failure_decay * failures + (1 - credit)


@njit(inline="always")
def _chance(cells: np.ndarray, row: int, easiness: float) -> float:
    all_successes, all_failures = _counts(cells, OVERALL_ROW)
    overall = log((1 + all_successes) / (1 + all_failures))
    if row == OVERALL_ROW:
        if all_successes + all_failures == 0 and len(cells) == FLOATS_A_ROW:
            return nan
        logit = NO_SKILL_INTERCEPT + NO_SKILL_WEIGHT * overall
    else:
        successes, failures = _counts(cells, row)
        practice = SUCCESS_WEIGHT * log1p(successes) - FAILURE_WEIGHT * log1p(failures)
        logit = INTERCEPT + easiness + practice + OVERALL_WEIGHT * overall
    return 1 / (1 + exp(-logit))


@kernel(BUFFER, INT, FLOAT, FLOAT, types.boolean)
def _observe(record: bytearray, skill: int, easiness: float, credit: float, is_main: bool) -> float:
    """A kernel cannot grow a buffer, so for a new skill it changes nothing and returns `NEEDS_ROW`."""
    if not 0 <= credit <= 1:
        raise ValueError("credit must be from 0 to 1")
    row = _find_row(record, skill)
    if row == MISSING_ROW:
        return NEEDS_ROW
    cells = np.frombuffer(record, np.float32)
    if is_main:
        _count(cells, OVERALL_ROW, credit, OVERALL_DECAY, OVERALL_DECAY)
    if row != OVERALL_ROW:
        _count(cells, row, credit, SUCCESS_DECAY, FAILURE_DECAY)
    return _chance(cells, row, easiness)


@kernel(BUFFER, INT, FLOAT)
def _estimate(record: bytearray, skill: int, easiness: float) -> float:
    row = _find_row(record, skill)
    return _chance(np.frombuffer(record, np.float32), row, easiness)
