"""How a resend is recognised, and how a request that is sent again gets the same reply.

A student's recent ids are one buffer of 64-bit numbers: how many events have counted, four times, and a ring of the
ids' hashes. The first time is the newest among the blocks of ids that have begun to leave the ring. The others are
the newest of each later block. The ring grows to its full size a block at a time.
"""

from math import inf
from struct import pack

import numpy as np
from msgspec import json
from numba import types

from features.jit import BUFFER, FLOAT, kernel

BLOCK = 64
RESENT, LATE, NO_ROOM = 0, -1, -2
STORED_REPLIES = 16
_RING = 3 * BLOCK


def grow(recent_ids: bytearray) -> None:
    recent_ids += bytes(8 * BLOCK)


def no_recent_ids(seq: int = 0) -> bytearray:
    return bytearray(pack("q4d", seq, -inf, -inf, -inf, -inf))


def counted(recent_ids: bytearray) -> int:
    """The `seq` of the student's latest event."""
    return int.from_bytes(recent_ids[:8], "little")


@kernel(BUFFER, types.uint64, FLOAT)
def admit(recent_ids: bytearray, fingerprint: int, time: float) -> int:
    """Add an event, and return its number, from 1; or else RESENT, LATE or NO_ROOM. A NaN time is never late."""
    count, times = np.frombuffer(recent_ids, np.int64), np.frombuffer(recent_ids, np.float64)[1:5]
    seq, ids, resent = count[0], np.frombuffer(recent_ids, np.uint64)[5:], False
    if len(ids) < min(seq + 1, _RING):
        return NO_ROOM
    for at in range(min(seq, _RING)):
        resent |= ids[at] == fingerprint
    if resent:
        return RESENT
    # It could be a resend of an id that has left the ring. Events that all share one time are not.
    if time <= times[0] and time < times.max():
        return LATE
    count[0], ids[seq % _RING] = seq + 1, fingerprint
    if time > times[3]:
        times[3] = time
    if not count[0] % BLOCK:
        # Capped by the blocks that stay, or one timestamp in the future would make all that follows late.
        times[0] = min(max(times[0], times[1]), max(times[2], times[3]))
        times[1], times[2], times[3] = times[2], times[3], -inf
    return count[0]


def store_reply(replies: list[bytes], reply: bytes) -> None:
    """`reply` is a JSON object that begins with the request's id."""
    replies.append(reply)
    del replies[:-STORED_REPLIES]


def stored_reply(replies: list[bytes], request: str) -> bytes | None:
    start = json.encode({"id": request})[:-1] + b","
    return next((reply for reply in reversed(replies) if reply.startswith(start)), None)
