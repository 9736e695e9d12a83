"""Tutors unlike the papers', with planted effects, through the gateway, real Kafka, a worker and the sink."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from benchmarks.own_tutors import ChatTutor, ProblemPicker, teach
from tests.gateway.calls import call, request, stored
from tests.site import until
from tutorloop import Workspace
from tutorloop.client import Client


def through_the_gateway(gateway, events):
    if events[0]["type"] != "decision_request":
        assert call(gateway, "/v1/events", events).json["rejected"] == 0
        return []
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda event: call(gateway, "/v1/decisions", event).json, events))


@pytest.mark.parametrize(("study", "tutor"), [("chat", ChatTutor()), ("picker", ProblemPicker())])
async def test_400_students_give_a_better_policy_which_then_serves_the_best_action(school, gateway, study, tutor):
    async with school.link() as link:
        loop = asyncio.get_running_loop()

        def through_kafka(events):
            return asyncio.run_coroutine_threadsafe(link.ask(events), loop).result()

        await asyncio.to_thread(teach, tutor, through_kafka, 400, 0, study)
        await link.settled()
    workspace = Workspace(school.home.path)
    assert workspace.train(study=study).verdict == "better"
    workspace.promote(study=study)
    until(lambda: call(gateway, "/v1/decisions", request("probe", study=study)).json["model_version"])
    assert teach(tutor, partial(through_the_gateway, gateway), 50, 1, study).best_share >= 0.8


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


def test_the_guides_chat_tutor_runs(school, gateway):
    guide = (Path(__file__).parents[2] / "docs" / "any-tutor.md").read_text()
    for block in re.findall("```python\n(.*?)```", guide.replace("http://127.0.0.1:8040", gateway.url), re.DOTALL)[:2]:
        exec(block.replace('study="trial"', 'study="guide", timeout_s=30'), {})
    query = """SELECT point, shown IS NOT NULL, sent FROM decisions JOIN stored.sent USING (study, student, id)
               WHERE study = ?"""
    assert sorted(stored(school, 2, query, "guide")) == [("move", True, 1), ("next_problem", True, 0.5)]
