"""Removes a student who withdraws consent from everything that tutorloop keeps, and says what it cannot reach."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator

from aiokafka.errors import KafkaError

from features.contract.errors import UserError
from features.contract.identity import is_personal, spell
from features.warehouse import Warehouse
from features.warehouse.erasure import erase_students, rows_of
from features.warehouse.pseudonyms import Pseudonymiser
from registry.store import Registry
from streams.control.withdrawals import queue_withdrawal, send_withdrawals
from trainer.fitted_students import drop_student
from tutorloop.blocking import run_blocking
from tutorloop.settings import Settings

_PSEUDONYM = re.compile(r"p-[0-9a-f]{20}")


def studies_of(warehouse: Warehouse, student: str, chosen: list[str]) -> list[str]:
    """The studies to forget the student in. An id that recurs may be another person's, so that needs a choice."""
    if not spell(student):
        raise UserError("the student's id is empty")
    if chosen:
        return chosen
    pseudonymiser = Pseudonymiser(warehouse.home)
    found = list(rows_of(warehouse, pseudonymiser.alias(student)))
    earlier = pseudonymiser.forgotten_in(pseudonymiser.alias(student))
    if len({*found, *earlier}) > 1 and found and "@" not in student:
        options = " ".join(f"--study {study}" for study in found)
        raise UserError(f"{student} is an id in several studies, perhaps of different people; choose from {options}")
    if not (found or earlier):
        raise UserError(f"no study has a student {student!r}; check the spelling, or bar the id anyway with --study")
    return sorted({*found, *earlier})


def forget(settings: Settings, warehouse: Warehouse, student: str, studies: list[str]) -> Iterator[str]:
    """Yields what was done, as it is done. Running it again is harmless, and finishes what a failure left."""
    alias = Pseudonymiser(warehouse.home).alias(student)
    rows: Counter[str] = Counter()
    for study, counts in rows_of(warehouse, alias).items():
        rows.update(counts if study in studies else {})
    erase_students(warehouse, {(study, alias) for study in studies})
    yield f"Forgot {student}{f' (stored as {alias})' * is_personal(student)} in {', '.join(studies)}."
    erased = ", ".join(f"{count:,} {table}" for table, count in rows.items()) or "no rows"
    yield f"  Warehouse: erased {erased}. Later events, imports and rebuilds leave the student out."
    yield f"  Live state: {_tell_workers(settings, warehouse, student, studies)}"
    models = _clear_runs(settings, alias, studies)
    yield "  Run artifacts: cleared."
    yield "Still holding the student:"
    yield f"  Kafka, if they were taught live: their events, until retention ({settings.retention_days:g} days)."
    listed = ", ".join(models) or "none, beyond any that an earlier forget listed"
    yield f"  Models whose weights learned from them, until retrained and deleted: {listed}."
    yield "  Your own files: imported logs, rosters, study files, earlier exports and reports, and backups of the home."


def _tell_workers(settings: Settings, warehouse: Warehouse, student: str, studies: list[str]) -> str:
    if not (settings.broker or warehouse.snapshot().manifest.offsets or (settings.home.path / "kafka").exists()):
        return "there is none, as this home has never served a tutor."
    if _PSEUDONYM.fullmatch(student):
        return "NOT erased. Workers know the name or address behind this pseudonym: run forget with that too."
    queue_withdrawal(settings.home, studies, student)
    try:
        run_blocking(send_withdrawals(settings.home, settings.kafka))
    except (UserError, KafkaError):
        return "Kafka is not reachable, so the request is queued. It is sent when `tutorloop up` or the sink starts."
    return "Kafka has the request, and the student's worker erases the state on reading it."


def _clear_runs(settings: Settings, alias: str, studies: list[str]) -> list[str]:
    """Returns the model versions that were trained on the student."""
    home = settings.home
    heirs = [name for name, study in home.studies().items() if set(study.train_on) & set(studies)]
    for name in {*studies, *heirs}:
        for unfinished in (home.path / "checkpoints").glob(f"{name}.*"):  # one for each recipe
            shutil.rmtree(unfinished)
    if not settings.mlflow_uri and not (home.path / "mlflow.db").exists():
        return []
    registry = Registry(settings.tracking_uri)
    fitted = {version for study in studies for version in drop_student(registry, home.key(), study, alias)}
    return [f"{name} version {version}" for name, version in sorted(fitted)]
