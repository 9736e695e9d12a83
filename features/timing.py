"""Working time and sessions, from the gaps between one student's events."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Protocol

SESSION_GAP_S = 1800.0
MAX_WORKING_GAP_S = 600.0
CLOCK_FAULT_S = 86_400.0
"""A step back of more than this sets the clock back, so that one time far in the future cannot stop it for good."""


class Clock(Protocol):
    latest_s: float
    session: str | None


@dataclass(slots=True)
class _NewClock:
    latest_s: float = -inf
    session: str | None = None


def tick(clock: Clock, time_s: float, session: str | None) -> tuple[float, float | None]:
    """Move the clock to an event. Returns the working time before it; and the break, if it begins a later session."""
    gap_s, renamed = time_s - clock.latest_s, False
    if gap_s > 0 or gap_s < -CLOCK_FAULT_S:
        clock.latest_s = time_s
    if session is not None and session != clock.session:
        renamed, clock.session = clock.session is not None, session
    if gap_s > SESSION_GAP_S or renamed:
        return 0.0, max(gap_s, 0) if gap_s < inf else None
    return 0.0 if gap_s < 0 else gap_s if gap_s < MAX_WORKING_GAP_S else MAX_WORKING_GAP_S, None


def working_seconds(times_s: Iterable[float], sessions: Iterable[str | None]) -> float:
    """The working time in a student's events, which come in the order in which they counted."""
    clock = _NewClock()
    return sum([tick(clock, time_s, session)[0] for time_s, session in zip(times_s, sessions, strict=True)])
