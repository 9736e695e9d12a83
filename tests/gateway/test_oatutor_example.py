"""The OATutor glue, on made-up records and problems that have the shapes of OATutor's."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from features.contract.study import read_study
from tests.gateway.calls import stored
from tests.gateway.front import serving

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "oatutor"
PRELUDE = """
import { choose, client, report } from "./tutorloop.js";
const student = client.student(process.argv[1]);
const step = (problemType, hints, ...knowledgeComponents) =>
  ({ problemType, knowledgeComponents, hints: { DefaultPathway: Array(hints).fill({}) }, stepAnswer: ["secret"] });
const problem = (id, probMastery, steps = [step("TextBox", 1, "add")]) => ({ id, probMastery, steps });
const heuristic = (problems, completed) =>
  problems.find(({ id, probMastery }) => !completed.has(id) && probMastery !== null && probMastery < 0.95);
const context = { firebase: { student }, heuristic, bktParams: { add: { probMastery: 0.4 } } };
"""

pytestmark = pytest.mark.skipif(not shutil.which("npx"), reason="needs npx")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oatutor")
    shutil.copy(EXAMPLE / "tutorloop.js", folder)
    (folder / "package.json").write_text('{"type": "module"}')
    tsc = ["npx", "--yes", "-p", "typescript@5.9", "tsc", "--target", "es2022", "--module", "es2022", "--noCheck"]
    subprocess.run([*tsc, "--outDir", folder, ROOT / "tutorloop" / "client.ts"], cwd=folder, check=True, timeout=300)
    return folder


@pytest.fixture
def front(guarded):
    with serving() as front:
        front.gateway = guarded
        yield front


@pytest.fixture
def run(folder, front):
    def run(student, script, close_ms=30_000):
        settings = {"URL": front.url, "STUDY": "algebra", "TOKEN_URL": f"{front.url}/token"}
        env = os.environ | {f"REACT_APP_TUTORLOOP_{name}": value for name, value in settings.items()}
        source = f"{PRELUDE}{script}; await client.close({close_ms});"
        command = ["node", "--input-type=module", "-e", source, student]
        return subprocess.check_output(command, cwd=folder, env=env, text=True, timeout=60).strip()

    return run


def test_answers_and_hints_are_reported_without_what_was_typed(run, front):
    typed = dict.fromkeys(("input", "hintInput", "correctAnswer", "feedback", "dynamicHint", "bioInfo"), "secret")
    on_step = typed | {"problemID": "p1", "stepID": "p1a", "knowledgeComponents": ["add", "carry"]}
    records = [
        typed | {"problemID": "p1"},
        on_step | {"eventType": "answerStep", "isCorrect": False},
        on_step | {"eventType": "unlockHint", "isCorrect": None},
        on_step | {"eventType": "hintScaffoldLog", "isCorrect": None, "hintIsCorrect": True},
        on_step | {"eventType": "requestDynamicHint", "isCorrect": False},
        on_step | {"eventType": "answerStep", "isCorrect": True},
        {"eventType": "mouseLog"},
    ]
    run("oat-typist", f"for (const record of {json.dumps(records)}) report(student, record)")
    events = list(front.accepted.values())
    kinds = [(event["type"], event.get("correct")) for event in events]
    assert kinds == [("attempt", False), ("hint", None), ("hint", None), ("attempt", True)]
    assert {(event["problem"], event["step"], *event["skills"]) for event in events} == {("p1", "p1a", "add", "carry")}
    assert "secret" not in str(front.posts)


def test_a_long_lesson_offers_the_pick_and_the_least_mastered_eligible_problems(run, front, school):
    script = """
    const pick = problem("pick", 0.9, [step("MultipleChoice", 2, "add"), step("TextBox", 5, "carry", "add")]);
    const rest = Array.from({ length: 300 }, (_, at) => problem(`p${299 - at}`, (299 - at) / 1000));
    const problems = [problem("done", 0), problem("unrelated", null), problem("mastered", 0.99), ...rest, pick];
    console.log((await choose(pick, problems, new Set(["done"]), context)).id)"""
    chosen = run("oat-long", script)
    query = "select allowed, default_action, shown, attributes from decisions where student = ? and shown is not null"
    [(allowed, default, shown, attributes)] = stored(school, 1, query, "oat-long")
    assert allowed == ["pick", *(f"p{number}" for number in range(199))]
    assert (default, shown) == ("pick", chosen)
    described = {"bkt_skill": 0.4, "bkt_problem": 0.9, "steps": 2, "hints_per_step": 3.5, "multiple_choice": 0.5}
    assert json.loads(attributes)["pick"] == {"skill": "add", **described}
    assert "secret" not in str(front.posts)


def test_in_an_outage_the_heuristic_chooses(run, front):
    front.fail()
    script = """
    const problems = [problem("other", 0.1), problem("pick", 0.1)];
    console.log((await choose(problems[1], problems, new Set(), context)).id, client.unconfirmed().at(-1).chosen_by)"""
    assert run("oat-offline", script, close_ms=0) == "pick fallback"


def test_the_heuristic_is_the_control():
    study = read_study(EXAMPLE / "study.toml")
    assert study.arms[study.report.control].policy == "default"
