"""The researcher's commands: init, power, assign, report, explain and console."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from features.contract.errors import UserError
from tutorloop.commands.options import JsonOption, StudyOption

if TYPE_CHECKING:
    from tutorloop.settings import Settings


def _settings() -> "Settings":
    from tutorloop.settings import load_settings

    return load_settings()


def init(
    name: Annotated[str, typer.Argument(help="The study's name, or the path of a TOML file to write.")] = "default",
    after: Annotated[
        str | None, typer.Option(metavar="STUDY", help="Copy this study, train on it and start from its champion.")
    ] = None,
    simulated: Annotated[bool, typer.Option("--simulated", help="For the simulated class and its tutor.")] = False,
) -> None:
    """Write a commented study file. A name goes to the home's studies folder."""
    from tutorloop.design.study_file import create_study_file

    path = create_study_file(_settings().home, name, after=after, simulated=simulated)
    print(f"Wrote {path}\nSet its arms, then see what it can detect: tutorloop power --study {name}")


def power(
    study: StudyOption = "default",
    students: Annotated[int | None, typer.Option(min=1, max=10**7, help="How many will finish, in all.")] = None,
    d: Annotated[float | None, typer.Option(min=0.001, max=10, help="The effect to detect, as Cohen's d.")] = None,
    pretest_r: Annotated[float, typer.Option(min=0, max=0.99, help="Correlation of pretest and post-test.")] = 0,
    class_size: Annotated[int, typer.Option(min=1, max=10_000, help="Where classes are assigned.")] = 25,
    icc: Annotated[float, typer.Option(min=0, max=1, help="Share of variance between classes, likewise.")] = 0.15,
    wanted: Annotated[float, typer.Option("--power", min=0.5, max=0.999, help="The chance of detecting it.")] = 0.8,
    as_json: JsonOption = False,
) -> None:
    """Before a study starts: the smallest effect that it can detect, or the students that it needs."""
    from tutorloop.report.power import Design, plan, plan_text

    design = Design.of(_settings().home.resolve(study), wanted, pretest_r, class_size, icc)
    result = plan(design, students, d)
    print(json.dumps(result) if as_json else plan_text(design, result))


def assign(
    roster: Annotated[Path, typer.Argument(help="A spreadsheet with student, class, pretest, consent, excluded.")],
    study: StudyOption = "default",
    columns: Annotated[
        list[str] | None, typer.Option("--map", metavar="OURS=THEIRS", help="Name a column, as in student=Email.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write each student's arm to this CSV file.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the draw, and send nothing.")] = False,
) -> None:
    """Draw arms in blocks stratified on the pretest, and send them to the workers.

    Run it again after editing the roster: arms stay, and consent and exclusions are updated.
    """
    from features.logs.readers.inputs import Options
    from tutorloop.design import assignment, enrolment
    from tutorloop.design.roster import read_roster

    settings = _settings()
    design = settings.home.resolve(study)
    if design.name not in {"default", *settings.home.studies()}:
        raise UserError(f"study {design.name} has no file, and so no arms; write one: tutorloop init {design.name}")
    entries, found = read_roster(roster, Options(columns=dict(text.partition("=")[::2] for text in columns or ())))
    drawn = assignment.assign(settings.home, design, entries)
    if not dry_run:
        drawn = enrolment.enrol(settings, design, drawn)
    print(enrolment.summary(design, drawn, found), "Nothing was sent." if dry_run else "The workers have it.", sep="\n")
    if out:
        enrolment.write_arms(out, drawn)


def report(
    study: StudyOption = "default",
    out: Annotated[Path | None, typer.Option(help="The HTML file.  [default: STUDY-report.html]")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a study's results as one HTML file. With --json, print them, and write the file only if --out is given."""
    from tutorloop.report.page import analyse, write_report

    home = _settings().home
    design = home.resolve(study)
    path = out or Path(f"{design.name}-report.html")
    analysis = analyse(home, design) if as_json and not out else write_report(home, design, path)
    print(json.dumps(analysis.to_json()) if as_json else f"{analysis.text()}\nWrote {path}")


def explain(
    decision_id: Annotated[str, typer.Argument(help="The id of the request, as in the view `decisions`.")],
    study: Annotated[str | None, typer.Option(help="Needed only if several decisions have this id.")] = None,
    student: Annotated[str | None, typer.Option(help="Likewise.")] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="VERSION", help="Another version or alias to ask.  [default: champion, challenger]"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Rebuild a decision's state from raw events, and show why it went as it did. Exits 1 if the states differ."""
    import msgspec

    from features.warehouse import Warehouse
    from registry.store import Registry
    from tutorloop.inspection import explanation, rebuild, text

    settings = _settings()
    home = settings.home
    with Warehouse(home).connect() as connection:
        decision = rebuild.find_decision(connection, home, decision_id, study and home.resolve(study).name, student)
        rebuilt = rebuild.rebuild(connection, home, decision)
    found = explanation.explain(rebuilt, Registry(settings.tracking_uri), against or [])
    print(msgspec.json.encode(found).decode() if as_json else text.render(found))
    raise typer.Exit(0 if found.state_matches else 1)


def console(
    listen: Annotated[str, typer.Option(help="Change it only inside a container: there is no login.")] = "127.0.0.1",
) -> None:
    """Serve the console alone, to look at a home whose stack is not running. `up` serves it too."""
    from streams.service import serve
    from tutorloop.console.server import run_console

    settings = _settings()
    serve(lambda stop: run_console(settings, stop, listen))
