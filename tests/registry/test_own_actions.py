"""The decision rule at a tutor's own points."""

from collections import Counter
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from pydantic import ValidationError

from features.catalogue import NAMES
from features.contract.study import Study
from features.records import Records
from registry.layers import Dense, Network
from registry.policy import Head, PointPolicy, Policy
from registry.teacher import Teacher
from tests.registry.policies import constant_policy, linear_scorer, unit_scaler

MOVES, IDS, GREEDY = ["hint", "tell", "video", "WE"], count(), {"exploration": 0}


def ask(teacher, student="ann", **fields):
    request = {"id": next(IDS), "student": student, "time": 1.7e9, "type": "decision_request"}
    return teacher.send([request | {"point": "move", "allowed": MOVES} | fields])[0]


def drawn(teacher, times=400, **fields):
    replies = [ask(teacher, **fields) for _ in range(times)]
    return Counter((reply["action"], round(reply["probability"], 6)) for reply in replies)


def weighing(features, weights, *, point="move", k=1):
    """Q(video) is the weighted sum of the features, and Q(hint) is 0."""
    network = Network([Dense(np.column_stack([np.zeros(len(weights)), weights]), np.zeros(2))], k)
    return Policy(features, (), {point: PointPolicy(("hint", "video"), unit_scaler(len(features)), Head(network, 0))})


def test_any_actions_are_drawn_evenly_with_no_set_up():
    assert set(drawn(Teacher(Study()))) == {(move, 0.25) for move in MOVES}
    assert ask(Teacher(Study()))["point"] == "move"


def test_a_study_restricts_a_point_and_attaches_payloads_and_messages():
    move = {"actions": ["video", "quiz"], "payloads": {"video": {"clip": 7}}, "messages": {"video": "Watch {this}."}}
    reply = ask(teacher := Teacher(Study(points={"move": move})))
    assert [reply[key] for key in ("allowed", "payload", "message")] == [["video"], {"clip": 7}, "Watch {this}."]
    assert ask(teacher, allowed=None)["allowed"] == ["video", "quiz"]
    assert ask(teacher, allowed=["hint"])["action"] == "hint"
    arms = {"silent": {"share": 1e9}, "told": {"explanations": "simple"}}
    assert ask(Teacher(Study(points={"move": move}, arms=arms)))["message"] is None
    with pytest.raises(ValidationError, match="vidoe has a payload"):
        Study(points={"move": move | {"payloads": {"vidoe": 1}}})
    with pytest.raises(ValidationError, match="tell is not a problem action"):
        Study(points={"problem": {"actions": ["tell"]}})


def test_constraints_on_built_in_actions_leave_the_tutors_own():
    teacher = Teacher(Study(constraints={"actions": ["PS", "elicit"]}))
    assert ask(teacher)["allowed"] == MOVES
    assert ask(teacher, point=None, allowed=["WE", "PS", "video"])["allowed"] == ["PS", "video"]


@pytest.mark.parametrize("setting", ["exploration", "default_exploration"])
def test_until_there_is_a_model_the_default_leads_with_exact_chances(setting):
    counts = drawn(Teacher(Study(serving={setting: 0.2})), 2000, default="tell")
    assert set(counts) == {("tell", 0.85), ("hint", 0.05), ("video", 0.05), ("WE", 0.05)}
    assert counts["tell", 0.85] == pytest.approx(1700, abs=50)


@pytest.mark.parametrize(("policy", "chance"), [("default", 1), ("random", 0.25)])
def test_the_control_arm_follows_the_default_and_the_random_arm_ignores_it(policy, chance):
    counts = drawn(Teacher(Study(arms={"only": {"policy": policy}})), 50, default="tell")
    assert {probability for _, probability in counts} == {chance} and ("tell", chance) in counts


def test_a_model_that_knows_nothing_of_a_point_leaves_it_to_the_default():
    teacher = Teacher(Study(serving=GREEDY), {"champion": constant_policy(NAMES, {"problem": {"WE": 1, "PS": 0}})})
    assert set(drawn(teacher, 20, default="tell")) == {("tell", 1)}


@pytest.mark.parametrize(("default", "action"), [("video", "video"), (None, "hint")])
def test_a_student_without_consent_is_never_drawn_for(default, action):
    teacher = Teacher(Study())
    teacher.send([{"id": "no", "student": "ann", "time": 0, "type": "enrol", "consent": False}])
    assert set(drawn(teacher, 20, default=default)) == {(action, 1)}


def test_a_model_reads_context_by_name_and_passes_over_what_it_does_not_know():
    policy = weighing(("hints", "context.hints", "context.mood=low", "score.pretest"), [1000, 1, 10, 100])
    teacher = Teacher(Study(), {"champion": policy}, ledger=Records())
    ask(teacher, context={"hints": 2, "mood": "low", "new": 5})
    teacher.send([{"id": "pre", "student": "ann", "time": 0, "type": "score", "test": "pretest", "score": 0.5}])
    ask(teacher, context={"hints": "many", "mood": "unheard of"})
    ask(teacher)
    assert [decision.q[2] for decision in teacher.ledger.decisions] == [12, 50, 50]


def test_a_window_holds_each_points_own_earlier_context():
    teacher = Teacher(Study(), {"champion": weighing(("context.x",), [10, 1], k=2)}, ledger=Records())
    for point, x in (("move", 1), ("other", 5), ("move", 2)):
        ask(teacher, point=point, context={"x": x})
    assert teacher.ledger.decisions[-1].q[2] == 12


def test_a_tables_model_serves_from_context_and_not_blind():
    policy = replace(weighing(("x", "hints", "state_unit"), [1, 10, 100], point="problem"), from_table=True)
    teacher = Teacher(Study(), {"champion": policy}, ledger=Records())
    assert ask(teacher, context={"x": 1, "hints": 2, "unit": 3})["model_version"] == 1
    assert teacher.ledger.decisions[-1].q[2] == 321
    assert [ask(teacher, context={"y": 1})[key] for key in ("model_version", "probability")] == [None, 0.25]


def test_candidates_that_were_never_seen_are_scored_by_their_attributes():
    policy = Policy(NAMES, (), {"next": linear_scorer({"attribute.hard": -1, "attribute.form=video": 0.5})})
    teacher = Teacher(Study(), {"champion": Policy.from_bytes(policy.to_bytes())}, ledger=Records())
    attributes = {f"p{n}": {"hard": 1 + n / 100, "form": "video" if n == 30 else "text"} for n in range(200)}
    ask(teacher, point="next", allowed=None, attributes=attributes)
    chances = dict(zip(attributes, teacher.ledger.decisions[0].probabilities, strict=True))
    assert (chances["p30"], chances["p0"]) == pytest.approx((0.9005, 0.0005))
