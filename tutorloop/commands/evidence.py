"""`tutorloop evaluate`, `promote` and `rollback`."""

from typing import Annotated

import typer

from tutorloop import NotPromoted
from tutorloop.commands.options import JsonOption, StudyOption, show, workspace


def evaluate(
    version: Annotated[
        str, typer.Argument(help="A version's number or alias, or `random` for the uniformly random policy.")
    ] = "challenger",
    study: StudyOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Estimate how much better a version would teach than what now serves, from today's corpus."""
    show(workspace().evaluate(version, study=study), as_json)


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
    try:
        print(workspace().promote(version, study=study, override=override))
    except NotPromoted as refusal:
        print(f"{refusal.evidence}\n", flush=True)
        raise


def rollback(
    study: StudyOption = "default",
    every: Annotated[bool, typer.Option("--all", help="Undo every promotion, so that no version serves.")] = False,
) -> None:
    """Make the previous champion the champion again. Each call goes one further back."""
    print(workspace().rollback(study=study, all=every))
