"""One student's rolling state, and its stored form."""

from math import inf
from struct import Struct as Packing
from typing import Any

from msgspec import Struct, field, msgpack

from features import layout
from features.contract.errors import UserError
from features.resends import no_recent_ids
from features.stages import ENDED, Stage
from features.steps import OpenSteps

_FLOAT = Packing("f")


class StudentState(Struct, array_like=True, gc=False):
    """Checkpoints store these fields by position: add new ones at the end, with a default."""

    cells: bytearray = field(default_factory=lambda: bytearray(layout.BLANK))
    rows: bytearray = field(default_factory=lambda: bytearray(layout.NO_ROWS))
    recent_ids: bytearray = field(default_factory=no_recent_ids)

    latest_s: float = -inf
    session: str | None = None

    problem: str | None = None
    stage: Stage = ENDED
    problems: int = 0
    facts: dict[str, Any] = {}
    shown_as: str | None = None
    open_steps: OpenSteps = {}
    previous_curriculum_level: str | None = None
    difficulty_sum: float = 0.0
    difficulty_count: int = 0

    history: dict[str, list[bytearray]] = {}
    """The last two decision vectors of each level."""
    unechoed: dict[str, str] = {}
    """The latest request of each level, until the tutor says what it showed."""
    replies: list[bytes] = []
    last_shown: str | None = None
    shown_in_curriculum_level: frozenset[str] = frozenset()

    class_id: str | None = None
    arm: str | None = None
    consent: bool = True
    forgotten: bool = False


encode_state, _decode = msgpack.Encoder().encode, msgpack.Decoder(StudentState).decode


def decode_state(stored: bytes) -> StudentState:
    """The kernels check no bounds, so a state that another catalogue laid out must never reach them."""
    state = _decode(stored)
    other_vectors = any(len(vectors[-1]) != layout.VECTOR_BYTES for vectors in state.history.values())
    if other_vectors or len(state.cells) != layout.expected_bytes(state.rows):
        raise UserError(
            "a student's checkpoint was written with other features than features/catalogue.py lists;"
            " run the release that wrote it, or begin anew under another TUTORLOOP_TOPIC_PREFIX"
        )
    return state


def set_fact(state: StudentState, name: str, value: float) -> None:
    """Set a feature that is stated, not counted."""
    _FLOAT.pack_into(state.cells, layout.CELL_BYTES * layout.FACT_CELL[name], value)
