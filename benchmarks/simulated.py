"""A simulated class's corpus, made as a real one is: events, the fold, the warehouse."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import tomlkit

from features.contract.events import validate
from features.contract.study import Study
from features.fold import Fold
from features.records import Records
from features.warehouse import Warehouse
from features.warehouse.frames import frames
from features.warehouse.home import Home
from registry.policy import Policy
from registry.teacher import Teacher
from trainer.corpus import Corpus
from trainer.loading import load_corpus
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.drivers import log


def recording_teacher(study: Study, policies: Mapping[str, Policy] | None = None) -> Teacher:
    return Teacher(study, policies, ledger=Records())


def store_records(warehouse: Warehouse, records: Records) -> None:
    """Store a worker's records, as the sink would."""
    with warehouse.batch() as batch:
        for table, frame in frames(records.packed(), "live").items():
            batch.add(table, frame.with_columns(received=pl.lit(datetime.now(UTC))))


def store_ledger(warehouse: Warehouse, teacher: Teacher) -> None:
    """Move what a recording teacher has kept so far into the warehouse."""
    store_records(warehouse, teacher.ledger)
    teacher.ledger = Records()


def store_study(home: Home, study: Study) -> None:
    settings = tomlkit.dumps(study.model_dump(mode="json", exclude_defaults=True, exclude_none=True))
    (home.folder("studies") / f"{study.name}.toml").write_text(settings)


def store_class(warehouse: Warehouse, cohort: Cohort) -> None:
    """Store the study's file, and the log of the class under a tutor that chooses at random."""
    study, events = cohort.study, log(cohort)
    store_study(warehouse.home, study)
    fold = Fold(lambda name: study)
    with warehouse.batch() as batch:
        while chunk := list(islice(events, 50_000)):
            for table, frame in frames(fold.apply(map(validate, chunk)).records.packed(), "import").items():
                batch.add(table, frame)


def simulated_corpus(cohort: Cohort) -> Corpus:
    with TemporaryDirectory() as folder:
        store_class(warehouse := Warehouse(Home(Path(folder))), cohort)
        return load_corpus(warehouse, cohort.study)[0]
