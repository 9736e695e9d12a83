"""`tutorloop evaluate`, `promote` and `rollback`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from features.contract.errors import UserError
from tutorloop.commands.options import JsonOption, StudyOption

if TYPE_CHECKING:
    from features.contract.study import Study
    from features.warehouse.home import Home
    from registry.store import Registry
    from trainer.evidence.record import Evidence

RANDOM = "random"


def evaluate(
    version: Annotated[
        str, typer.Argument(help="A version's number or alias, or `random` for the uniformly random policy.")
    ] = "challenger",
    study: StudyOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Estimate how much better a version would teach than what now serves, from today's corpus."""
    from trainer.evidence.text import render

    home, chosen, registry = _open(study)
    number = None if version == RANDOM else _find(registry, chosen, version)
    evidence = _judge(home, chosen, registry, number)
    if as_json:
        print(json.dumps({"study": chosen.name, "version": number, **evidence.model_dump(mode="json")}))
    else:
        print(f"{_title(chosen, number)}\n{render(evidence)}")


def promote(
    version: Annotated[str, typer.Argument(help="A version's number or alias.")] = "challenger",
    study: StudyOption = "default",
    override: Annotated[
        str | None,
        typer.Option(
            "--override", "--reason", metavar="REASON", help="Promote without a `better` verdict. The reason is kept."
        ),
    ] = None,
) -> None:
    """Show a version's evidence, and make it the champion if the verdict is `better`."""
    from registry.serving.deployment import CHAMPION, mismatch
    from trainer.evidence.text import render
    from trainer.promotion import promote_version

    home, chosen, registry = _open(study)
    number = _find(registry, chosen, version)
    if number == registry.version_of(chosen.name, CHAMPION):
        print(f"{chosen.name} version {number} is already the champion.")
        return
    try:
        evidence = _judge(home, chosen, registry, number)
        print(f"{_title(chosen, number)}\n{render(evidence)}\n", flush=True)
    except UserError as error:
        evidence = None
        print(f"There is no evidence: {error}\n", flush=True)
    promote_version(registry, chosen, number, evidence, override)
    print(f"{chosen.name} version {number} is now the champion.")
    if fault := mismatch(registry.policy(chosen.name, number), chosen):
        print(f"Workers cannot serve it, and keep what they have: {fault}. It loads as an MLflow pyfunc.")


def rollback(
    study: StudyOption = "default",
    every: Annotated[bool, typer.Option("--all", help="Undo every promotion, so that no version serves.")] = False,
) -> None:
    """Make the previous champion the champion again. Each call goes one further back."""
    from registry.serving.deployment import CHAMPION

    _, chosen, registry = _open(study)
    if not every:
        print(f"{chosen.name} version {registry.roll_back(chosen.name, CHAMPION)} is the champion again.")
        return
    if registry.version_of(chosen.name, CHAMPION):
        registry.clear_alias(chosen.name, CHAMPION)
    inherited = "by the champion of a study in its train_on, or else " * bool(chosen.train_on)
    print(f"{chosen.name} has no champion, so it is taught {inherited}at random.")


def _open(study: str) -> tuple["Home", "Study", "Registry"]:
    from registry.store import Registry
    from tutorloop.settings import load_settings

    settings = load_settings()
    return settings.home, settings.home.resolve(study), Registry(settings.tracking_uri)


def _find(registry: "Registry", study: "Study", reference: str) -> int:
    if version := registry.version_of(study.name, reference):
        return version
    known = registry.versions(study.name)
    remedy = (
        f"its versions run from {known[0]} to {known[-1]}"
        if known
        else "run `tutorloop train`, or name another --study"
    )
    raise UserError(f"the study {study.name} has no version {reference!r}; {remedy}")


def _judge(home: "Home", study: "Study", registry: "Registry", version: int | None) -> "Evidence":
    from features.warehouse import Warehouse
    from trainer import pipeline
    from tutorloop.progress import show_progress

    with show_progress() as progress:
        return pipeline.evaluate(Warehouse(home), registry, study, version, progress)


def _title(study: "Study", version: int | None) -> str:
    policy = f"version {version}" if version else "under the uniformly random policy"
    return f"{study.name} {policy}{' (simulated students)' * study.is_simulated}"
