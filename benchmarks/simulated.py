"""A simulated class's corpus, by the same road as a real one: events, the fold, the warehouse."""

from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

from features.contract.events import validate
from features.contract.study import Study
from features.fold import Fold
from features.warehouse import Warehouse
from features.warehouse.frames import frames
from features.warehouse.home import Home
from trainer.corpus import Corpus
from trainer.loading import load_corpus
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.drivers import log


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
            for event in chunk:
                fold.apply(validate(event))
            for table, frame in frames(fold.take_records().packed(), "import").items():
                batch.add(table, frame)


def simulated_corpus(cohort: Cohort) -> Corpus:
    with TemporaryDirectory() as folder:
        store_class(warehouse := Warehouse(Home(Path(folder))), cohort)
        return load_corpus(warehouse, cohort.study)[0]
