import json

import pytest
from typer.testing import CliRunner

from features.contract.errors import UserError
from features.warehouse.home import Home
from registry.store import Registry, Run
from tests.features.logs import event, json_lines, lesson
from tests.registry.policies import constant_policy
from tests.tutorloop import classes
from trainer.fitted_students import FITTED_STUDENTS_FILE, FittedStudents, read_fitted_students, student_hash
from tutorloop.cli import app
from tutorloop.settings import load_settings


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORLOOP_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.jsonl").write_text(json_lines(lesson()))
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_a_mapped_table_goes_in_and_out(run, tmp_path):
    (tmp_path / "a.csv").write_text("Pupil,Result,Item,Kind\n7,yes,q1,example\n7,no,q2,tutored\n")
    mapping = ["--map", "student=Pupil", "--map", "correct=Result", "--map", "problem=Item"]
    actions = ["--action-column", "kind", "--action", "Example=we", "--action", "tutored=PS"]
    assert "2 added (2 problem)" in run("import", "a.csv", *mapping, *actions, "--study", "old")
    assert (
        run("sql", "--format", "csv", "SELECT study, shown FROM decisions ORDER BY seq")
        == "study,shown\nold,WE\nold,PS\n"
    )
    assert "student_steps" in run("sql")
    assert run("export", "episodes.csv") == "Wrote episodes.csv: 1 episodes\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--map", "student"], "two names joined by ="),
        (["--action", "a=WE"], "needs --action-column"),
        (["--action-column", "c", "--action", "a=easy"], "'easy' is not an action"),
        (["--timezone", "Narnia"], "not a time zone"),
        (["--encoding", "klingon"], "not known"),
        (["missing.csv"], "missing.csv: cannot be read"),
    ],
)
def test_a_wrong_option_is_explained(run, options, message):
    with pytest.raises(UserError, match=message):
        run("import", "log.jsonl", *options)


def test_forget_does_not_guess_who_is_meant(run):
    for study in ("fall", "spring"):
        assert json.loads(run("import", "log.jsonl", "--study", study, "--json"))["students"] == 1
    with pytest.raises(UserError, match="choose from --study fall --study spring"):
        run("forget", "s1")
    with pytest.raises(UserError, match="no study has a student 'S1'"):
        run("forget", "S1")
    said = run("forget", "s1", "--study", "fall")
    assert all(part in said for part in ("14 events", "never served", "Still holding"))
    assert run("sql", "--format", "csv", "SELECT study FROM episodes") == "study\nspring\n"


def test_forget_names_the_models_that_learned_from_the_student_and_clears_their_runs(run):
    run("import", "log.jsonl")
    settings = load_settings()
    registry, key = Registry(settings.tracking_uri), settings.home.key()
    hashes = [student_hash("default", student, key) for student in ("s1", "s2")]
    for fitted_on in (hashes[1:], hashes):
        roster = FittedStudents(key_check="", students=fitted_on).model_dump_json().encode()
        registry.register(
            "next", constant_policy(["x"], {"problem": {"WE": 1}}), Run(files={FITTED_STUDENTS_FILE: roster})
        )
    assert "deleted: next version 2.\n" in run("forget", "s1")
    assert read_fitted_students(registry, "next", 2).students == hashes[1:]


async def test_forget_erases_the_live_state_even_if_kafka_was_down(site):
    async def teach(first):
        async with site.link() as link:
            for student in ("ada@x.test", "s2", "s3"):
                await link.ask([event(first, student=student), event(first + 1, "decision_request", student)])
            await link.settled()

    _, sink = site.serve()
    await teach(1)
    assert "Kafka has the request" in site.run("forget", "Ada@x.test").stdout
    sink.stop(grace_s=5)
    broker = site.env.pop("TUTORLOOP_BROKER")
    assert "queued" in site.run("forget", "s2").stdout
    site.env["TUTORLOOP_BROKER"] = broker
    site.start("sink")
    (site.home.path / "forgotten.json").unlink()  # so that only the workers keep the two out
    await teach(3)
    assert site.sql("SELECT student, count(*) FROM events GROUP BY ALL") == [("s3", 4)]
    assert not list((site.home.path / "withdrawals").iterdir())


def test_forget_deletes_the_networks_of_an_interrupted_training(tmp_path):
    home = Home(tmp_path)
    kept, gone = (home.folder("checkpoints") / name for name in ("spring.ju", "fall.ju"))
    kept.mkdir()
    gone.mkdir()
    classes.run(home, "forget", "ann", "--study", "fall")
    assert (kept.exists(), gone.exists()) == (True, False)
