"""Keeps an import's memory bounded: the states of students with no recent event wait on disk."""

import sqlite3

from features.contract.identity import Key
from features.state import StudentState, decode_state, encode_state


class SpilledStates:
    def __init__(self) -> None:
        self._disk = sqlite3.connect("")  # a temporary file, which goes when it is closed
        self._disk.execute("CREATE TABLE states (study TEXT, student TEXT, state BLOB, PRIMARY KEY (study, student))")

    def spill(self, in_memory: dict[Key, StudentState], keep: set[Key]) -> None:
        states = ((*key, encode_state(in_memory.pop(key))) for key in in_memory.keys() - keep)
        self._disk.executemany("REPLACE INTO states VALUES (?, ?, ?)", states)

    def load(self, in_memory: dict[Key, StudentState], students: set[Key]) -> None:
        for key in students.difference(in_memory):
            if found := self._disk.execute("SELECT state FROM states WHERE (study, student) = (?, ?)", key).fetchone():
                in_memory[key] = decode_state(found[0])

    def close(self) -> None:
        self._disk.close()
