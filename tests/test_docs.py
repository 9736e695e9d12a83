"""The docs' examples run. Those of integration.md and analysis.md are run by the gateway's and the views' tests."""

import ast
import re
import shlex
import tomllib
from pathlib import Path

import mlflow
import numpy as np
import pytest
import typer

from benchmarks.simulated import store_class
from features.catalogue import NAMES
from features.contract.study import Study
from features.warehouse import Warehouse
from registry.layers import Dense, Network, Scaler
from registry.policy import Head, PointPolicy, Policy
from registry.store import Registry
from tests.trainer.logs import decision_table
from trainer.pipeline import train
from trainer.settings import train_settings
from tutorloop import Workspace
from tutorloop.cli import app
from tutorloop.settings import load_settings
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.curriculum import simulated_study

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md")))}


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


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory, as a reader of the docs has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    return tmp_path


def run_blocks(page, **names):
    for block in blocks("python", page):
        exec(block, names)
    return names


def test_the_readme_goes_from_data_to_a_verdict_in_ten_statements(folder, capsys):
    decision_table(200).write_csv("decisions.csv")
    run_blocks("README.md")
    assert capsys.readouterr().out.endswith("\nbetter\n")
    assert len(ast.parse("".join(blocks("python", "README.md"))).body) <= 10


def test_the_python_page_trains_on_a_simulated_class(folder):
    exec(blocks("python", "python.md")[0].replace("students=300", "students=40"), names := {})
    assert (len(names["gains"]), names["gains"]["outcome"].count()) == (40, names["trained"].run.students)


def test_the_contributors_learner_finds_a_planted_effect(folder):
    Workspace().import_data(decision_table(600))
    result = run_blocks("contributing.md")["result"]
    assert (result.run.recipe, result.verdict) == ("custom", "better")


def test_the_methods_python_runs_as_do_the_imports_that_released_docs_show(folder):
    quick = {"dqn": {"iterations": 5}, "infernet": {"max_epochs": 1}, "per_problem": False}
    study = simulated_study(name="default", simulated=True, training=quick)
    settings = load_settings()
    store_class(warehouse := Warehouse(settings.home), Cohort(40, dropout=0, study=study))
    table = Workspace().sql(f"SELECT student, level, {', '.join(NAMES)} FROM decisions LIMIT 9").to_pandas()

    names = run_blocks("methods.md", mlflow=mlflow, table=table)
    assert (names["result"].run.recipe, names["task"].level) == ("ju", "step")
    assert len(names["model"].predict(table)) == 9
    result = train(warehouse, Registry(settings.tracking_uri), settings.home.study("default"), {"recipe": "default"})
    assert (result.version, result.recipe) == (2, "default")


def test_the_true_gain_tells_good_teaching_from_its_reverse(folder):
    """Simulated students learn more from practice once they are competent, and from being told before that."""
    registry, (block,) = Registry(load_settings().tracking_uri), blocks("python", "research.md")
    scaler = Scaler(np.zeros(1), np.ones(1), np.full(1, 0.5), np.ones(1))

    def advantage(slope):
        head = Head(Network([Dense(np.array([[0, slope]]), np.zeros(2))]), 0)
        levels = {
            "problem": PointPolicy(("WE", "PS"), scaler, head),
            "step": PointPolicy(("tell", "elicit"), scaler, head),
        }
        policy = Policy(("first_try_rate",), simulated_study().slots, levels)
        registry.set_alias("demo", "challenger", registry.register("demo", policy))
        exec(block.replace("students=300", "students=100"), names := {})
        return names["advantage"]

    assert advantage(1) > 0.02
    assert advantage(-1) < -0.02
