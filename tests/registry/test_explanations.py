import re

import numpy as np

from features.catalogue import NAMES
from features.contract.messages import MESSAGES
from features.contract.study import Arm, Study
from registry.layers import Dense, Network
from registry.policy import Head, PointPolicy, Policy
from registry.serving.attribution import Situation
from registry.serving.explanations import REASONS, driving_features, explain_to_student
from registry.teacher import Teacher
from tests.registry.policies import random_policy, unit_scaler
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.curriculum import simulated_study
from tutorloop.simulation.drivers import teach

SIMPLE, PERSONALISED = Arm(explanations="simple"), Arm(explanations="personalised")


def state(**values):
    return np.array([values.get(name, np.nan) for name in NAMES], np.float32)


def test_a_new_levels_example_has_its_own_message():
    first, later = (explain_to_student(Study(), SIMPLE, "problem", "WE", state(new_level=flag)) for flag in (1, 0))
    assert (first, later) == (MESSAGES["WE_new_level"], MESSAGES["WE"])
    assert explain_to_student(Study(), Arm(), "problem", "WE", state()) is None


def test_a_study_translates_or_silences_messages_and_a_share_is_rounded_down():
    study = Study(messages={"PS": "À toi.", "tell": "", "reason_accurate": "{value} % du premier coup."})
    message = explain_to_student(study, PERSONALISED, "problem", "PS", state(first_try_rate=0.996), ["first_try_rate"])
    assert message == "99 % du premier coup. À toi."
    assert explain_to_student(study, SIMPLE, "step", "tell", state()) is None


def test_only_features_that_favoured_the_models_own_choice_are_drivers():
    features = ("hints_in_session", "first_try_rate", "told_since_elicit", "right_since_wrong")
    network = Network([Dense(np.array([[0, -1], [0, 10], [0, 1], [0, 0]]), np.zeros(2))])
    policy = Policy(features, (), {"problem": PointPolicy(("WE", "PS"), unit_scaler(4), Head(network, 0))})
    window = np.tile(np.float32([3, 0.9, 4, 80]), (3, 1))
    situation = Situation("problem", ("WE", "PS"), window, 3, np.array([True, True]), None)
    assert driving_features(policy, situation, "PS") == ["first_try_rate", "told_since_elicit"]
    assert driving_features(policy, situation, "WE") == []


def claims(events):
    """What may truly be said, worked out from the raw events and not from the features."""
    work = [e for e in events if e["type"] in ("attempt", "hint", "tell")]
    steps, visit = {}, 0
    for event in events:
        visit += event["type"] in ("problem_start", "restart")
        if event in work:
            steps.setdefault((visit, event["step"]), event)
    tried = [step for step in steps.values() if step["type"] != "tell"]
    kinds = "".join("t" if step["type"] == "tell" else "e" for step in steps.values())
    return {
        "reason_accurate": 100 * sum(step.get("correct", False) for step in tried) // max(len(tried), 1),
        "reason_watched": len(kinds) - len(kinds.rstrip("t")),
        "reason_worked": len(kinds) - len(kinds.rstrip("e")),
        "reason_hints": sum(e["type"] == "hint" and e["session"] == events[-1]["session"] for e in work),
    }


def test_the_numbers_that_students_are_told_are_true_of_their_events():
    messages = {reason.message: reason.message + "={value}" * ("{" in MESSAGES[reason.message]) for reason in REASONS}
    study = simulated_study(arms={"main": {"explanations": "personalised"}}, messages=messages)
    checked = set()
    for seed in range(4):
        teacher, logs = Teacher(study, {"champion": random_policy(NAMES, seed=seed, skill_slots=study.slots)}), {}

        def send(events, teacher=teacher, logs=logs):
            for event in events:
                logs.setdefault(event["student"], []).append(event)
            for reply in (replies := teacher.send(events)):
                said = re.match(r"(\w+)=(\d+)", reply["message"])
                if said and said[1] in (truth := claims(logs[reply["student"]])):
                    assert int(said[2]) == truth[said[1]], reply
                    checked.add(said[1])
            return replies

        teach(Cohort(10, study=study), send)
    assert len(checked) == 4
