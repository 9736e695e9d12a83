"""Brings what was stored under a shorter catalogue up to today's. A feature that was added since is null there."""

from functools import cache

import numpy as np
from xxhash import xxh3_64_hexdigest

from features import layout
from features.catalogue import FEATURES, FIRST_FEATURES, NAMES
from features.contract.errors import UserError
from features.counters import Cell

_FIRST_NAMES_HASH = "04254ea7c28cac76"
_ROWS = ("skill", "principle")


def widened_vectors(vectors: bytes | bytearray, features: int) -> bytes:
    """`vectors` are float32 rows of this many features, end to end."""
    _check_catalogue(features <= len(NAMES))
    rows = np.frombuffer(vectors, np.float32).reshape(-1, features)
    return np.pad(rows, ((0, 0), (0, len(NAMES) - features)), constant_values=np.nan).tobytes()


def widened_cells(cells: bytearray, rows: bytearray) -> bytearray:
    """A new counter is NaN, which stays until its session or problem ends: the student's past was not counted."""
    kinds = [0, *(1 + key % 2 for key in layout.row_keys(rows))]
    stored = np.frombuffer(cells, np.float32)
    # Catalogues only grow, so two that need as many cells need the same ones.
    fitting = (np.concatenate([_held(count)[kind] for kind in kinds]) for count in range(FIRST_FEATURES, len(NAMES)))
    held = next((mask for mask in fitting if mask.sum() == len(stored)), np.zeros(0, bool))
    _check_catalogue(held.any())
    widened = np.full(len(held), np.nan, np.float32)
    widened[held] = stored
    return bytearray(widened.tobytes())


@cache
def _held(features: int) -> list[np.ndarray]:
    """Which of today's cells the first features have: of the fixed ones, of a skill's row, and of a principle's."""
    had = set(layout.cells_of(FEATURES[:features]))

    def kind(cell: Cell) -> int:
        return 1 + _ROWS.index(cell.subject) if cell.subject in _ROWS else 0

    return [np.array([cell in had for cell in layout.CELLS if kind(cell) == each]) for each in range(3)]


def _check_catalogue(fits: object) -> None:
    if not fits or xxh3_64_hexdigest(" ".join(NAMES[:FIRST_FEATURES]).encode()) != _FIRST_NAMES_HASH:
        raise UserError(
            "a student's state was written with other features than features/catalogue.py lists; run the release that"
            " wrote it, or add new features only at the catalogue's end"
        )
