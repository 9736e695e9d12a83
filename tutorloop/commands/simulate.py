"""The `simulate` command."""

from pathlib import Path
from typing import Annotated

import typer

from tutorloop.api.ranges import SIMULATE_RANGES
from tutorloop.commands.options import StudyOption, within, workspace


def simulate(
    study: StudyOption = "demo",
    students: Annotated[int, within(SIMULATE_RANGES, "students", "How many.")] = 200,
    log: Annotated[
        Path | None, typer.Option("--log", "--out", help="Write JSON Lines, choosing at random. Needs no stack.")
    ] = None,
    roster: Annotated[Path | None, typer.Option(help="Write the class's roster, for `assign`, and stop.")] = None,
    seed: Annotated[
        int | None,
        within(SIMULATE_RANGES, "seed", "Picks the students.  [default: the first that the study has not taught]"),
    ] = None,
    effect: Annotated[float, within(SIMULATE_RANGES, "effect", "How much the action matters; at 0, not at all.")] = 1,
    only_steps: Annotated[bool, typer.Option("--only-steps", help="Leave only elicit or tell to decide.")] = False,
    think: Annotated[float, within(SIMULATE_RANGES, "think", "Seconds between decisions, to watch it live.")] = 0,
) -> None:
    """Teach a simulated class through the running stack, or write its log."""
    done = workspace().simulate(
        study=study,
        students=students,
        log=log,
        roster=roster,
        seed=seed,
        effect=effect,
        only_steps=only_steps,
        think=think,
    )
    print(done)
