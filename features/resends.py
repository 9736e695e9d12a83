"""The window of a student's recent event ids, by which a resend is dropped."""

from math import inf

import numpy as np
from numba import njit, types

from features.events import EventDict
from features.state import Student

BLOCK = 64
"""Ids leave the window a block at a time, so it holds a student's last 128 to 192."""


@njit(cache=True)
def _holds(recent_ids: bytearray, fingerprint: int) -> bool:
    found = False
    for recent in np.frombuffer(recent_ids, np.uint64):
        found |= recent == fingerprint
    return found


holds = _holds.compile((types.ByteArray(types.uint8, 1, "C"), types.uint64))


def is_late(student: Student, time: float) -> bool:
    """Whether an event could be a resend of one that has left the window. Events that all share one time are not."""
    return time <= student.newest_times[0] and time < max(student.newest_times)


def remember(student: Student, event: EventDict, fingerprint: int, time: float = -inf) -> None:
    """Number the event and add its id to the window.

    `newest_times` holds the newest time among the ids that have left the window, then that of each block within it.
    """
    event["seq"] = student.seq = seq = student.seq + 1
    student.recent_ids += fingerprint.to_bytes(8, "little")
    times = student.newest_times
    if time > times[-1]:
        times[-1] = time
    if not seq % BLOCK:
        # Capped by the blocks that stay, or one timestamp in the future would make all that follows late.
        left = min(max(times[:2]), max(times[2:]))
        student.newest_times = [left, *times[2:], -inf]
        del student.recent_ids[: -2 * BLOCK * 8]
