"""One training run: read the corpus, fit, and register the result as the challenger."""

import json
import shutil
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from features.contract.errors import UserError
from features.contract.study import Study
from features.warehouse import Warehouse
from registry.profile import PROFILE_FILE, write_profile
from registry.serving.deployment import CHALLENGER, mismatch
from registry.store import Registry, Run
from trainer.advantage import learner as default
from trainer.checks import check_corpus
from trainer.evaluation import Judge, version_tags
from trainer.evidence.record import Evidence
from trainer.learner import Learner, Progress, Report, silent
from trainer.loading import Source, load_corpus
from trainer.settings import TrainSettings, train_settings


@dataclass(frozen=True)
class Result:
    study: str
    version: int
    model_uri: str
    recipe: str
    students: int
    """Those with an outcome."""
    data: Source
    metrics: dict[str, float]
    chosen: dict[str, Any]
    notes: list[str]
    seconds: float
    evidence: Evidence


def train(
    warehouse: Warehouse,
    registry: Registry,
    study: Study,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Result:
    """`settings` change those in the study's `[training]` table, as in `{"recipe": "ju", "dqn.k": 3}`."""
    started, progress = time.time(), progress or silent
    own = train_settings(study.training, settings or {})
    checkpoints = warehouse.home.folder("checkpoints") / f"{study.name}.{own.recipe}"
    own = own.model_copy(update={"checkpoints": own.checkpoints or checkpoints})
    learner = find_learner(own)
    registry.version_of(study.name, CHALLENGER)  # a registry that is down should fail before the work, not after
    progress("Reading the corpus", 0)
    corpus, source = load_corpus(warehouse, study)
    notes = source.notes + check_corpus(corpus, own.min_students)
    if ignored := own.ignored():
        notes.append(f"The default learner ignores these settings: {', '.join(ignored)}. The other recipes use them.")
    progress("Reading the corpus", 1)

    fit, evidence = Judge(registry, study, warehouse.home.key(), progress).fit(corpus, learner, own)
    notes += fit.report.notes
    states = {str(level): decisions.state for level, decisions in corpus.levels.items()}
    fit.report.files[PROFILE_FILE] = write_profile(corpus.features, states)
    if fault := mismatch(fit.policy, study):
        notes.append(f"Workers cannot serve this model: {fault}. It still loads as an MLflow pyfunc.")

    progress("Registering", 0)
    version = registry.register(study.name, fit.policy, _run(own, source, fit.report, evidence, notes, started))
    registry.set_alias(study.name, CHALLENGER, version)
    shutil.rmtree(checkpoints, ignore_errors=True)
    progress("Registering", 1)
    return Result(
        study=study.name,
        version=version,
        model_uri=f"models:/{study.name}/{version}",
        recipe=own.recipe,
        students=int(np.isfinite(corpus.outcome).sum()),
        data=source,
        metrics=fit.report.metrics,
        chosen=fit.report.chosen,
        notes=notes,
        seconds=time.time() - started,
        evidence=evidence,
    )


def find_learner(settings: TrainSettings) -> Learner:
    if settings.recipe == "default":
        return default.fit
    if not find_spec("torch"):
        raise UserError(f'the recipe {settings.recipe} needs torch; run `pip install ".[train]"` in the checkout')
    from trainer.papers.induction import fit

    return fit


def _run(
    settings: TrainSettings, source: Source, report: Report, evidence: Evidence, notes: list[str], started: float
) -> Run:
    stated = settings.in_use()
    documents = {"settings.json": stated, "data.json": asdict(source), "notes.json": notes}
    return Run(
        params=_dotted(stated) | _dotted({"chosen": report.chosen}),
        metrics=report.metrics,
        curves=report.curves,
        files=report.files | {name: json.dumps(content, indent=2).encode() for name, content in documents.items()},
        tags={
            "recipe": settings.recipe,
            "corpus_sha256": source.sha256,
            "complete_episodes": str(source.episodes["complete"]),
            "simulated": json.dumps(source.simulated),
            **version_tags(evidence),
        },
        started=started,
    )


def _dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= {f"{key}.{k}": v for k, v in _dotted(value).items()} if isinstance(value, Mapping) else {key: value}
    return flat
