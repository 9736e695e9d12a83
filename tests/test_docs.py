"""The docs' examples run. Those of integration.md and analysis.md are run by the gateway's and the views' tests."""

import re
import shlex
import tomllib
from pathlib import Path

import mlflow
import pytest
import typer

from benchmarks.simulated import store_class
from features.catalogue import NAMES
from features.contract.study import Study
from features.warehouse import Warehouse
from features.warehouse.home import Home
from registry.policy import Policy
from trainer.settings import train_settings
from tutorloop.cli import app
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.curriculum import simulated_study

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(language, *pages):
    texts = (PAGES[page].read_text(encoding="utf-8") for page in pages or PAGES)
    return [block for text in texts for block in re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)]


def test_every_command_line_parses():
    lines = [line for block in blocks("sh") for line in re.findall(r"(?m)^tutorloop ([^<\n]*)", block)]
    assert len(lines) > 30
    commands = typer.main.get_command(app).commands
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def test_every_study_file_is_valid():
    assert blocks("toml")
    for block in blocks("toml"):
        train_settings(Study.model_validate(tomllib.loads(block)).training)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8")) if heading else [""]
        assert heading in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings], target


def test_the_researchers_python_runs(tmp_path, monkeypatch):
    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    monkeypatch.setenv("TUTORLOOP_HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    quick = {"dqn": {"iterations": 5}, "infernet": {"max_epochs": 1}, "per_problem": False}
    study = simulated_study(name="default", simulated=True, training=quick)
    store_class(warehouse := Warehouse(Home(tmp_path)), Cohort(40, dropout=0, study=study))
    table = warehouse.connect().sql(f"SELECT student, level, {', '.join(NAMES)} FROM decisions LIMIT 9").df()

    names = {"mlflow": mlflow, "table": table}
    for block in blocks("python", "methods.md"):
        exec(block, names)
    assert (names["result"].recipe, names["task"].level) == ("ju", "step")
    assert len(names["model"].predict(table)) == 9

    names["policy"] = Policy.from_bytes(next(tmp_path.rglob("policy.safetensors")).read_bytes())
    (block,) = blocks("python", "research.md")
    exec(block.replace("students=300", "students=10"), names)
    assert abs(names["advantage"]) < 1
