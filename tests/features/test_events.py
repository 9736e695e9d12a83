import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from features.catalogue import NAMES
from features.contract.events import ACTIONS, MAX_EVENT_BYTES, InvalidEvent, parse, unix_seconds, validate
from features.contract.points import level_of
from features.contract.study import Study
from features.records import Records
from features.warehouse.frames import frames
from registry.teacher import Teacher
from tests.registry.policies import linear_scorer, random_policy

ATTEMPT = {"id": "1", "student": "ann", "time": "2027-01-02T10:00:00Z", "type": "attempt", "correct": True}


@pytest.mark.parametrize("time", ["2027-01-02T11:00:00+01:00", 1798884000, 1798884000000, "2027-01-02 10:00:00z"])
def test_each_spelling_of_a_time_is_the_same_instant(time):
    assert unix_seconds(parse(json.dumps(ATTEMPT | {"time": time}).encode())["time"]) == 1798884000


@settings(derandomize=True, deadline=None)
@given(st.floats(-10, 8e9) | st.floats(7e9, 3e10) | st.integers(0, 8 * 10**12))
def test_a_number_means_the_same_in_json_as_in_python(time):
    def instant(read, event):
        with suppress(InvalidEvent):
            return unix_seconds(read(event)["time"])
        return -1

    event = ATTEMPT | {"time": time}
    assert instant(parse, json.dumps(event).encode()) == pytest.approx(instant(validate, event), rel=0, abs=2e-6)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (json.dumps(ATTEMPT | {"time": "2027-01-02T10:00:00"}), "time: .*timezone"),
        (json.dumps(ATTEMPT | {"time": 1e10}), "time: .*from 1970 to 2199"),
        (json.dumps(ATTEMPT | {"time": True}), "time: expected"),
        (json.dumps(ATTEMPT | {"correct": "RIGHT"}), "correct: "),
        (json.dumps(ATTEMPT | {"student": " "}), "student: "),
        (json.dumps(ATTEMPT | {"student": "\ud800"}), "JSON"),
        (json.dumps(ATTEMPT | {"study": "../x"}), "study: use lower-case"),
        (json.dumps(ATTEMPT | {"type": "atempt"}), "expected tags: 'attempt'"),
        (json.dumps(ATTEMPT | {"type": "score", "test": "t", "score": float("nan")}), "score: "),
        (json.dumps(ATTEMPT | {"note": "x" * MAX_EVENT_BYTES}), "the limit is 262,144"),
        (json.dumps({"id": "1"}), "^type: Field required"),
        ("[" * 5000, "recursion limit"),
    ],
)
def test_an_invalid_event_is_refused_with_its_cause(raw, reason):
    with pytest.raises(InvalidEvent, match=reason):
        parse(raw.encode())


def test_free_text_is_not_kept():
    assert "answer" not in validate(ATTEMPT | {"answer": "my name is Ann"})


def test_a_request_cannot_mix_levels():
    with pytest.raises(InvalidEvent, match="tell is not a problem action"):
        level_of({"allowed": ["WE", "tell"]})


NAMED = ["a", "b", "A b", "\x1c", 'é"\n/', "\u2028x"]
names = st.sampled_from(NAMED)
actions = st.sampled_from(ACTIONS["problem"] + ACTIONS["step"] + ("video", "a=b"))
values = st.none() | st.booleans() | st.floats(-1e30, 1e30) | names
objects = st.dictionaries(st.sampled_from(["x", "mood", "skill", "hints"]), values)
kinds = (
    "attempt hint tell decision_request shown problem_start problem_end skip restart reward score finish enrol forget"
)
optional = {
    **dict.fromkeys(["problem", "step", "principle", "session", "decision", "arm", "curriculum_level", "unit"], names),
    **dict.fromkeys(["words", "n_steps", "difficulty"], st.integers(0, 10**6)),
    **dict.fromkeys(["asked", "consent", "last_in_level"], st.booleans()),
    "skills": st.lists(names, max_size=3),
    "allowed": st.lists(actions, min_size=1, max_size=2),
    "phase": st.just("test"),
    "point": st.sampled_from(["problem", "step", "move", "next"]),
    "context": objects,
    "attributes": st.dictionaries(actions, objects, max_size=3),
    "default": actions,
}
events = st.fixed_dictionaries(
    {
        "id": st.integers(0, 40),
        "student": names,
        "time": st.floats(0, 7e9),
        "type": st.sampled_from(kinds.split()),
        "correct": st.booleans() | st.none() | st.floats(0, 1),
        "value": st.floats(-1e9, 1e9),
        "action": actions,
        "test": names,
        "score": st.floats(-1e9, 1e9),
    },
    optional={key: st.none() | drawn for key, drawn in optional.items()},
)


READ = (*NAMES, "context.x", "context.mood=a", "score.a", "mastery", "default=video")
CHAMPION = random_policy(READ, k=3, lstm=True)
OWN = {"move": CHAMPION.points["problem"], "next": linear_scorer({"attribute.x": 1, "skill_mastery": -1})}
MODELS = {"champion": replace(CHAMPION, points=CHAMPION.points | OWN), "challenger": random_policy(NAMES, seed=1)}


def test_no_valid_event_can_stop_a_worker_or_the_sink():
    policies = ("expert", "student_choice", "student_choice_critical", "model")
    arms = {name: {"policy": name, "explanations": "personalised"} for name in policies}
    study, seen = Study(arms=arms, serving={"shadow": True, "challenger_share": 0.3}), set()

    @settings(derandomize=True, max_examples=150, deadline=None)
    @given(st.lists(events, min_size=5, max_size=25), st.sampled_from(policies))
    def survives(log, arm):
        teacher = Teacher(study, MODELS, ledger=(records := Records()))
        teacher.send([{"id": "arm", "student": name, "time": 0, "type": "enrol", "arm": arm} for name in NAMED])
        last = [{"id": "last", "student": name, "time": 7e9, "type": "decision_request"} for name in NAMED]
        for event in [*log, *last]:
            try:
                replies = teacher.send([event])
            except InvalidEvent:
                continue
            assert all("error" in reply or reply["action"] in (None, *reply["allowed"]) for reply in replies)
        stored = frames(records.packed(), "live")
        assert (len(stored["events"]), len(stored.get("decisions", ()))) == (
            len(records.events),
            len(records.decisions),
        )
        assert all(np.isfinite(each.q).all() for each in records.decisions if each.model and not each.own_actions)
        assert all(sum(each.probabilities) == pytest.approx(1) for each in records.decisions if each.action)
        seen.update((decision.arm, decision.model_version) for decision in records.decisions)

    survives()
    assert {(arm, version) for arm in ("model", "student_choice_critical") for version in (1, 2)} < seen
