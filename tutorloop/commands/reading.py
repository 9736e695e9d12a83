"""The options that say how to read a log, shared by `import` and `replay`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from features.contract.errors import UserError
from tutorloop.commands.options import StudyOption

if TYPE_CHECKING:
    from features.logs.readers.inputs import Options


def _options(
    study: StudyOption = "default",
    columns: Annotated[
        list[str] | None, typer.Option("--map", metavar="OURS=THEIRS", help="Name a column, as in student=Learner.")
    ] = None,
    action_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The condition or problem type that says what was shown.")
    ] = None,
    actions: Annotated[
        list[str] | None,
        typer.Option("--action", metavar="VALUE=ACTION", help="What one of its values means, as in example=WE."),
    ] = None,
    skill_model: Annotated[str | None, typer.Option(metavar="NAME", help="Which DataShop KC model to read.")] = None,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="For times that name no zone.")] = "UTC",
    dates: Annotated[Literal["mdy", "dmy"] | None, typer.Option(help="How to read 1/2/2024.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16.")] = "utf-8-sig",
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Count a wrong row and go on.")] = False,
) -> "Options":
    from features.logs.readers.inputs import Options
    from features.logs.readers.sequence import ACTION_NAMED
    from features.logs.readers.values import key, zone
    from tutorloop.settings import load_settings

    zone(timezone)
    try:
        b"    ".decode(encoding, "replace")
    except (LookupError, UnicodeError):
        raise UserError(f"--encoding: {encoding!r} is not known; try utf-8, cp1252 or utf-16") from None
    meanings = _pairs("--action", actions, str.rpartition)
    if unknown := [action for action in meanings.values() if key(action) not in ACTION_NAMED]:
        raise UserError(f"--action: {unknown[0]!r} is not an action; use {', '.join(ACTION_NAMED.values())}")
    if meanings and not action_column:
        raise UserError("--action needs --action-column, the column that holds those values")
    return Options(
        study=load_settings().home.resolve(study).name,
        columns=_pairs("--map", columns, str.partition),
        action_column=action_column,
        actions={value: ACTION_NAMED[key(action)] for value, action in meanings.items()},
        skill_model=skill_model,
        timezone=timezone,
        dates=dates,
        encoding=encoding,
        skip_bad_rows=skip_bad_rows,
    )


def _pairs(option: str, texts: list[str] | None, split: Callable[[str, str], tuple[str, str, str]]) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        left, _, right = map(str.strip, split(text, "="))
        if not (left and right):
            raise UserError(f"{option} {text!r}: expected two names joined by =")
        pairs[left] = right
    return pairs


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the reading options, and passes them to it as `options`."""
    shared = inspect.signature(_options).parameters
    own = [each for name, each in inspect.signature(command).parameters.items() if name != "options"]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]

    @wraps(command)
    def with_options(**given: Any) -> None:
        command(options=_options(**{name: given.pop(name) for name in shared}), **given)

    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options
