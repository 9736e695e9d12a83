"""Simulated classes, taught in process and stored as the sink stores them."""

import json

import tomlkit
from typer.testing import CliRunner

from benchmarks.simulated import store_ledger
from features.warehouse import Warehouse
from tutorloop.cli import app
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.curriculum import study_settings
from tutorloop.simulation.drivers import teach


def save_study(home, name="demo", **changes):
    (home.folder("studies") / f"{name}.toml").write_text(tomlkit.dumps(study_settings(name) | changes))
    return home.study(name)


def teach_and_store(home, teacher, students, **cohort):
    taught = teach(Cohort(students, study=teacher.deployment.study, **cohort), teacher.send)
    store_ledger(Warehouse(home), teacher)
    return taught


def rows(home, query):
    with Warehouse(home).connect() as connection:
        return connection.execute(query).fetchall()


def run(home, *arguments, exit_code=0):
    """A command's output. A UserError is raised."""
    environment = {"TUTORLOOP_HOME": str(home.path), "MLFLOW_TRACKING_URI": None, "TUTORLOOP_BROKER": None}
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout


def run_json(home, *arguments, exit_code=0):
    return json.loads(run(home, *arguments, "--json", exit_code=exit_code))
