"""Tutors unlike the papers', with planted effects, through the gateway, real Kafka, a worker and the sink."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.own_tutors import TURNS, ChatTutor, ProblemPicker, teach
from tests.gateway.calls import call, request
from tests.site import until
from tutorloop import Workspace
from tutorloop.client import Client


def over_http(gateway):
    def send(events):
        if events[0]["type"] != "decision_request":
            assert call(gateway, "/v1/events", events).json["rejected"] == 0
            return []
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda event: call(gateway, "/v1/decisions", event).json, events))

    return send


@pytest.mark.parametrize(("study", "tutor"), [("chat", ChatTutor()), ("picker", ProblemPicker())])
def test_400_students_give_a_better_policy_which_then_serves_the_best_action(school, gateway, study, tutor):
    teach(tutor, over_http(gateway), 400, 0, study)
    until(lambda: school.sql("SELECT count(*) FROM stored.sent WHERE study = ?", study) == [(400 * TURNS,)])
    workspace = Workspace(school.home.path)
    assert workspace.train(study=study).verdict == "better"
    workspace.promote(study=study)
    until(lambda: call(gateway, "/v1/decisions", request("probe", study=study)).json["model_version"])
    assert teach(tutor, over_http(gateway), 60, 1, study).best_share >= 0.8


def test_the_python_client_speaks_for_any_tutor(school, gateway):
    (school.home.folder("studies") / "moves.toml").write_text("points.move.payloads.video = {clip = 7}")
    with Client(gateway.url, study="moves", timeout_s=30) as client:
        student = client.student("ann", unit="u1")
        until(lambda: client.student("probe").decide(["video"], point="move").payload)
        decision = student.decide(["video"], point="move", context={"confusion": 0.4})
        decision.shown()
        student.attempt(0.5)
        student.attempt(None)
        decision.reward(2)
    assert decision.payload == {"clip": 7}
    query = "SELECT point, unit, sent, next_answer FROM rewards WHERE study = 'moves' AND sent IS NOT NULL"
    assert until(lambda: school.sql(query)) == [("move", "u1", 2, 0.5)]
