"""The `simulate` command."""

from pathlib import Path
from typing import Annotated

import typer

from tutorloop.commands.options import StudyOption


def simulate(
    study: StudyOption = "demo",
    students: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many.")] = 200,
    log: Annotated[
        Path | None, typer.Option("--log", "--out", help="Write JSON Lines, choosing at random. Needs no stack.")
    ] = None,
    roster: Annotated[Path | None, typer.Option(help="Write the class's roster, for `assign`, and stop.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Picks the students.  [default: the first that the study has not taught]")
    ] = None,
    effect: Annotated[float, typer.Option(min=0, max=5, help="How much the action matters; at 0, not at all.")] = 1,
    only_steps: Annotated[bool, typer.Option("--only-steps", help="Leave only elicit or tell to decide.")] = False,
    think: Annotated[float, typer.Option(min=0, max=600, help="Seconds between decisions, to watch it live.")] = 0,
) -> None:
    """Teach a simulated class through the running stack, or write its log."""
    import asyncio

    from tutorloop.settings import load_settings
    from tutorloop.simulation import running

    settings = load_settings()
    design = running.simulated(settings.home, study)
    cohort = running.cohort_for(settings.home, design, students, seed, effect, only_steps, live=not (log or roster))
    if roster:
        running.write_roster(cohort, roster)
        print(f"Wrote the roster of {students:,} simulated students to {roster}")
    if log:
        print(f"Wrote {running.write_log(cohort, log):,} events of {students:,} simulated students to {log}")
        print(f"Load them with: tutorloop import {log} --study {design.name}")
    if not (log or roster):
        print(running.outcome_text(cohort, asyncio.run(running.run_live(settings, cohort, think))))
