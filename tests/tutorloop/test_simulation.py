import pytest

from features.contract.errors import UserError
from features.contract.events import validate
from features.contract.study import Study
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.drivers import log, oracle, teach, true_gain


def always(problem, step):
    def choose(student, allowed, exercise, at_step):
        wanted = step if at_step else problem
        return (wanted if wanted in allowed else allowed[0]), 1.0

    return choose


def answering(action_of):
    def send(events):
        requests = [event for event in events if event["type"] == "decision_request"]
        return [{"student": r["student"], "action": action_of(r), "allowed": r["allowed"]} for r in requests]

    return send


def test_a_seed_reproduces_the_log_and_another_gives_other_students():
    first, again, other = (list(log(Cohort(5, seed=seed))) for seed in (1, 1, 2))
    assert first == again
    assert not {event["student"] for event in first} & {event["student"] for event in other}


def test_events_keep_the_contract_and_use_all_of_it():
    events = list(log(Cohort(40)))
    assert all(validate(event).keys() == event.keys() for event in events)
    kinds = {"attempt", "hint", "tell", "shown", "problem_start", "problem_end", "skip", "restart", "score", "finish"}
    assert {event["type"] for event in events} == kinds
    assert {event["asked"] for event in events if event["type"] == "hint"} == {True, False}
    assert {event["propensity"] for event in events if event["type"] == "shown"} == {1 / 3, 1 / 2, 1}


def test_without_an_effect_no_teaching_changes_any_score_or_dropout():
    def outcomes(pick):
        return [(s.pretest, s.posttest) for s in teach(Cohort(60, effect=0), answering(lambda r: r["allowed"][pick]))]

    assert outcomes(0) == outcomes(-1)
    assert any(post is None for _, post in outcomes(0))


@pytest.mark.parametrize("only_steps", [False, True])
def test_the_best_action_depends_on_the_student(only_steps):
    cohort = Cohort(100, only_steps=only_steps)
    fixed = [true_gain(cohort, choice=always(p, s)) for p in ("WE", "PS", "FWE") for s in ("elicit", "tell")]
    assert true_gain(cohort, choice=oracle) > max(*fixed, true_gain(cohort)) + 0.02


def test_where_only_steps_matter_no_problem_has_an_alternative():
    shown = [event for event in log(Cohort(3, only_steps=True)) if event["type"] == "shown"]
    assert {tuple(event["allowed"]) for event in shown} == {("FWE",), ("PS",), ("elicit", "tell")}


def test_students_choose_when_the_reply_names_no_action():
    sent = []
    answer = answering(lambda request: None)
    teach(Cohort(5), lambda events: sent.extend(events) or answer(events))
    shown = [event for event in sent if event["type"] == "shown"]
    assert {event["chosen_by"] for event in shown} == {"student"}
    assert {event["action"] for event in shown} == {"WE", "PS", "FWE", "elicit", "tell"}


def test_a_real_study_takes_no_simulated_students():
    with pytest.raises(UserError, match="simulated = true"):
        Cohort(study=Study(name="fall"))
