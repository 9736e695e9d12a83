"""Teaches two simulated classes in OATutor through a running stack: one to learn from, and one to test the model."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
import tomlkit
from scipy.stats import ttest_ind

from tutorloop import NotPromoted, Workspace

HERE = Path(__file__).parent
LANGUAGE_OF_ALGEBRA = "17CoNZBN-iKJD-YpdZ9bs8xo"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("code", help="a checkout of CAHLR/OATutor")
    parser.add_argument("content", help="a checkout of CAHLR/OATutor-Content")
    parser.add_argument("--lesson", default=LANGUAGE_OF_ALGEBRA, help="an id in coursePlans.json")
    parser.add_argument("--students", type=int, nargs=2, default=(1500, 500), metavar=("FIRST", "SECOND"))
    parser.add_argument("--seed", type=int, default=1)
    options, workspace = parser.parse_args(), Workspace()
    first, second = f"oatutor-{options.seed}a", f"oatutor-{options.seed}b"
    if not workspace.status().healthy:
        raise SystemExit("Start `tutorloop up` first, with the same home.")

    write_study(workspace, first)
    teach(workspace, first, options.students[0], options)
    print(workspace.train(study=first))
    write_study(workspace, second, after=first)
    try:
        workspace.promote(study=first)
    except NotPromoted:
        print("The verdict is not `better`. Overriding it, to see how the model really teaches.")
        workspace.promote(study=first, override="simulated students")
    wait_for(lambda: workspace.status().to_dict()["kafka"]["serving"].get(second, {}).get("models"))
    teach(workspace, second, options.students[1], options)
    print(workspace.report(study=second, out=f"{second}-report.html"))


def write_study(workspace: Workspace, name: str, after: str | None = None) -> None:
    study = tomlkit.parse((HERE / "study.toml").read_text())
    study.update(name=name, simulated=True)
    if after:
        study["train_on"] = [after]
        study["arms"]["tutorloop"]["share"] = 1
    workspace.init(name).write_text(tomlkit.dumps(study))


def teach(workspace: Workspace, study: str, students: int, options: argparse.Namespace) -> None:
    gateway = workspace.status().to_dict()["pages"]["gateway"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "typescript@5.9"], check=True)
        env = {"REACT_APP_TUTORLOOP_URL": gateway, "REACT_APP_TUTORLOOP_STUDY": study}
        env["NODE_PATH"] = f"{folder}/node_modules"
        command = ["node", HERE / "teach.mjs", options.code, options.content, options.lesson, str(students)]
        gains = json.loads(subprocess.check_output(command, env=os.environ | env))

    query = "select student, arm from episodes where study = $study and posttest is not null"
    wait_for(lambda: len(workspace.sql(query, study=study)) == students)
    taught = workspace.sql(query, study=study).with_columns(gain=pl.col("student").replace_strict(gains))
    ours, theirs = (taught.filter(arm=arm)["gain"].to_numpy() for arm in ("tutorloop", "heuristic"))
    low, high = ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    print(
        f"{study}: the true gain is {ours.mean():.3f} with tutorloop and {theirs.mean():.3f} with the heuristic; "
        f"the difference is {ours.mean() - theirs.mean():+.3f} [{low:+.3f}, {high:+.3f}]."
    )


def wait_for(condition: Callable[[], bool], timeout_s: float = 120) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("The stack did not catch up; see `tutorloop status`.")
        time.sleep(1)


if __name__ == "__main__":
    main()
