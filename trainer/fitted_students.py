"""Whom a version was fitted on, as keyed hashes, so that a run's files name no student."""

import hmac
from collections import defaultdict
from typing import Literal, Self

import numpy as np
from pydantic import Field

from registry.layers import Mask
from registry.store import Registry
from trainer.corpus import Corpus
from trainer.evidence.record import Frozen

FITTED_STUDENTS_FILE = "students.json"


def student_hash(study: str, student: str, key: bytes) -> str:
    return hmac.digest(key, f"roster\0{study}\0{student}".encode(), "sha256").hex()[:16]


def _hashes(corpus: Corpus, key: bytes) -> list[str]:
    return [student_hash(study, student, key) for study, student in zip(corpus.study, corpus.student, strict=True)]


class FittedStudents(Frozen):
    format: Literal[1, 2] = 2
    key_check: str
    """Tells whether a home has the key that made the hashes. With another, every student would look new."""
    students: list[str]
    units: dict[str, list[str]] = Field(default_factory=dict)
    """Where episodes were units: those of each student. Their later ones are new to the version."""

    @classmethod
    def of(cls, corpus: Corpus, key: bytes) -> Self:
        hashes, units = _hashes(corpus, key), defaultdict(list)
        for student, unit in zip(hashes, () if corpus.unit is None else corpus.unit.tolist(), strict=False):
            units[student].append(unit)
        return cls(key_check=student_hash("", "", key), students=sorted(set(hashes)), units=units)

    def members(self, corpus: Corpus, key: bytes) -> Mask | None:
        """[episode], or None if this key cannot tell."""
        if self.key_check != student_hash("", "", key):
            return None
        hashes, units = _hashes(corpus, key), [""] * len(corpus) if corpus.unit is None else corpus.unit.tolist()
        seen = [not unit or unit in self.units.get(own, [unit]) for own, unit in zip(hashes, units, strict=True)]
        return np.isin(hashes, self.students) & np.array(seen, bool)


def read_fitted_students(registry: Registry, name: str, version: int) -> FittedStudents | None:
    stored = registry.read(name, version, FITTED_STUDENTS_FILE)
    return FittedStudents.model_validate_json(stored) if stored else None


def drop_student(registry: Registry, key: bytes, study: str, student: str) -> list[tuple[str, int]]:
    """Remove a stored id from every version's list, and return the versions that were fitted on that student."""
    gone, found = student_hash(study, student, key), []
    for name in registry.names():
        for version in registry.versions(name):
            if (fitted := read_fitted_students(registry, name, version)) and gone in fitted.students:
                fitted.students.remove(gone)
                fitted.units.pop(gone, None)
                registry.write(name, version, FITTED_STUDENTS_FILE, fitted.model_dump_json().encode())
                found.append((name, version))
    return found
