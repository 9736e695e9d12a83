"""`tutorloop train`."""

import json
import tomllib
from typing import Annotated, Any

import typer

from tutorloop import UserError
from tutorloop.commands.options import JsonOption, StudyOption, show, workspace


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
    given: dict[str, Any] = {"study": study, "recipe": recipe, "seed": seed, "device": device}
    given["settings"] = dict(map(_parse_change, changes or ()))
    if show_settings:
        print(json.dumps(workspace().training_settings(**given), indent=2))
        return
    show(workspace().train(**given), as_json)
    if not as_json:
        print("`tutorloop evaluate` shows the whole evidence.")


def _parse_change(change: str) -> tuple[str, Any]:
    """The value is TOML, as in the study file, but a word needs no quotes."""
    key, equals, text = change.partition("=")
    if not equals:
        raise UserError(f"--set {change}: write it as KEY=VALUE; --show-settings lists the keys")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text.strip()
