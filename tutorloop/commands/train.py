"""`tutorloop train`."""

import json
import tomllib
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from features.contract.errors import UserError
from tutorloop.commands.options import JsonOption, StudyOption

if TYPE_CHECKING:
    from trainer.pipeline import Result

_OUTCOMES = {
    "gain": "post-test minus pretest",
    "sqrt_nlg": "(post-test - pretest) / sqrt(1 - pretest)",
    "nlg": "(post-test - pretest) / (1 - pretest)",
    "posttest": "the post-test",
    "table": "the sum of the table's rewards",
}


def train(
    study: StudyOption = "default",
    recipe: Annotated[
        str | None, typer.Option(help="default; dqn (GP rewards, one DQN); ausin or ju (the papers).")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed and data give the same model.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu (the default), cuda or cuda:N.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change any setting, as in --set dqn.iterations=5000."),
    ] = None,
    show_settings: Annotated[
        bool, typer.Option("--show-settings", help="Print the recipe's settings, and stop.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Learn a policy from the students who have finished, and register it as the challenger."""
    from trainer.settings import train_settings
    from tutorloop.settings import load_settings

    flags = {"recipe": recipe, "seed": seed, "device": device}
    changed = dict(map(_parse_change, changes or ())) | {
        key: value for key, value in flags.items() if value is not None
    }
    settings = load_settings()
    chosen = settings.home.resolve(study)
    checked = train_settings(chosen.training, changed)
    if show_settings:
        print(json.dumps(checked.in_use(), indent=2))
        return

    from features.warehouse import Warehouse
    from registry.store import Registry
    from trainer import pipeline
    from tutorloop.progress import show_progress

    with show_progress() as progress:
        result = pipeline.train(Warehouse(settings.home), Registry(settings.tracking_uri), chosen, changed, progress)
    evidence = {"verdict": result.evidence.verdict, "evidence": result.evidence.model_dump(mode="json")}
    print(json.dumps(asdict(result) | evidence) if as_json else _summary(result))


def _parse_change(change: str) -> tuple[str, Any]:
    """The value is TOML, as in the study file, but a word needs no quotes."""
    key, equals, text = change.partition("=")
    if not equals:
        raise UserError(f"--set {change}: write it as KEY=VALUE; --show-settings lists the keys")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text.strip()


def _summary(result: "Result") -> str:
    from trainer.evidence.text import summary

    decisions = " and ".join(f"{count:,} {level}-level" for level, count in result.data.decisions.items())
    others = [
        f"{count:,} {status.replace('_', ' ')}"
        for status, count in result.data.episodes.items()
        if status != "complete"
    ]
    students = f"{result.students:,} {'simulated ' * result.data.simulated}students"
    return "\n".join(
        [
            f"Read {decisions} decisions; {students} have an outcome" + (f" ({', '.join(others)})." if others else "."),
            f"The outcome is {_OUTCOMES[result.data.measure]}.",
            *result.notes,
            f"Registered {result.study} version {result.version} as the challenger, in {result.seconds:.0f} s.",
            summary(result.evidence),
            "`tutorloop evaluate` shows the whole evidence.",
        ]
    )
