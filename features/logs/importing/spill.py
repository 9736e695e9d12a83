"""Keeps an import's memory bounded: the states of students who have gone quiet wait on disk."""

import sqlite3

from msgspec import msgpack

from features.fold import Fold, Key
from features.state import Student

_decode = msgpack.Decoder(Student).decode


class SpilledStates:
    def __init__(self) -> None:
        self._disk = sqlite3.connect("")  # a temporary file, which goes when it is closed
        self._disk.execute("CREATE TABLE states (study TEXT, student TEXT, state BLOB, PRIMARY KEY (study, student))")

    def put_away(self, fold: Fold) -> None:
        """Take from the fold each student who has not changed since the last call."""
        quiet = fold.students.keys() - fold.changed.keys()
        states = ((*key, msgpack.encode(fold.students.pop(key))) for key in quiet)
        self._disk.executemany("REPLACE INTO states VALUES (?, ?, ?)", states)
        fold.changed.clear()

    def wake(self, fold: Fold, students: set[Key]) -> None:
        for key in students.difference(fold.students):
            if found := self._disk.execute("SELECT state FROM states WHERE (study, student) = (?, ?)", key).fetchone():
                fold.students[key] = _decode(found[0])

    def close(self) -> None:
        self._disk.close()
