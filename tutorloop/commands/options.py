"""Options that several commands share."""

from typing import Annotated

import typer

StudyOption = Annotated[str, typer.Option("--study", help="A study's name, or the path of its TOML file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
