import math
import struct

import numpy as np
import pytest
from scipy.special import expit, logit

from features.layout import NO_KEY, SKILL, row_key
from features.mastery import estimate, new_mastery, observe
from features.mastery_fit import fit_easiness, predict_first_tries

ADD, CARRY, BORROW = (row_key(SKILL, name) for name in ("add", "carry", "borrow"))


def after(credits, skill=ADD):
    record = new_mastery()
    for credit in credits:
        observe(record, skill, 0.0, credit, True)
    return record


def slow_estimate(history, skill, easiness):
    """From the whole history of (skill, credit, is_main), by the formula in docs/mastery.md."""

    def log_count(values, decay):
        return math.log(1 + sum(value * decay**age for age, value in enumerate(reversed(values))))

    own = [credit for key, credit, _ in history if key == skill]
    every = [credit for _, credit, is_main in history if is_main]
    overall = log_count(every, 0.95) - log_count([1 - credit for credit in every], 0.95)
    if skill == NO_KEY:
        return expit(0.08 + overall)
    practice = 1.02 * log_count(own, 0.65) - 0.2 * log_count([1 - credit for credit in own], 0.95)
    return expit(-0.23 + easiness + practice + 0.68 * overall)


def random_tries(seed):
    rng = np.random.default_rng(seed)
    for _ in range(80):
        credit = float(rng.choice([0, 1, 1, rng.random()]))
        skills = rng.permutation([ADD, CARRY, BORROW])[: rng.integers(4)].tolist() or [NO_KEY]
        for skill in skills:
            yield skill, float(rng.normal()), credit, skill == skills[0]


def test_only_the_overall_estimate_of_an_empty_record_is_unknown():
    assert math.isnan(estimate(new_mastery(), NO_KEY, 0.0))
    assert estimate(new_mastery(), ADD, 0.0) == pytest.approx(0.4428, abs=1e-4)
    assert estimate(new_mastery(), ADD, 0.23) == 0.5


@pytest.mark.parametrize(("credit", "expected"), [(1.0, 0.7208), (0.5, 0.5256), (0.0, 0.3015)])
def test_one_first_try(credit, expected):
    assert observe(new_mastery(), ADD, 0.0, credit, True) == pytest.approx(expected, abs=1e-4)


def test_a_run_of_right_answers_reaches_mastery():
    record = new_mastery()
    run = [round(observe(record, ADD, 0.0, 1.0, True), 2) for _ in range(5)]
    assert run == [0.72, 0.82, 0.86, 0.89, 0.90]
    assert estimate(after([0] * 200 + [1] * 50), ADD, 0.0) > 0.9


def test_recent_answers_count_for_more():
    assert estimate(after([0, 0, 1, 1]), ADD, 0.0) > estimate(after([1, 1, 0, 0]), ADD, 0.0) + 0.1


def test_an_unseen_skill_rests_on_the_overall_record_and_adds_no_row():
    record = after([1])
    before = bytes(record)
    assert estimate(record, CARRY, 0.0) == pytest.approx(0.5600, abs=1e-4)
    assert record == before


def test_a_step_without_a_skill_moves_only_the_overall_record():
    record = new_mastery()
    assert observe(record, NO_KEY, 3.0, 1.0, True) == pytest.approx(0.6842, abs=1e-4)  # easiness plays no part
    assert record == struct.pack("qff", 0, 1, 0)


def test_the_stored_layout_and_that_only_the_main_skill_moves_the_overall_row():
    record = new_mastery()
    observe(record, ADD, 2.0, 0.75, True)
    observe(record, CARRY, -2.0, 0.75, False)
    assert list(struct.iter_unpack("qff", record)) == [(0, 0.75, 0.25), (ADD, 0.75, 0.25), (CARRY, 0.75, 0.25)]


@pytest.mark.parametrize("credit", [-0.1, 1.1, math.nan])
def test_credit_out_of_range_is_refused_and_changes_nothing(credit):
    record = new_mastery()
    with pytest.raises(ValueError, match="credit must be from 0 to 1"):
        observe(record, ADD, 0.0, credit, True)
    assert record == new_mastery()


@pytest.mark.parametrize("size", [0, 8, 24])
def test_a_buffer_of_another_size_is_refused(size):
    with pytest.raises(ValueError, match="not a mastery record"):
        estimate(bytearray(size), NO_KEY, 0.0)
    with pytest.raises(ValueError, match="not a mastery record"):
        observe(bytearray(size), ADD, 0.0, 1.0, True)


@pytest.mark.parametrize("seed", range(5))
def test_the_running_estimate_equals_the_slow_one_at_every_prefix(seed):
    record, history = new_mastery(), []
    for skill, easiness, credit, is_main in random_tries(seed):
        history.append((skill, credit, is_main))
        assert observe(record, skill, easiness, credit, is_main) == estimate(record, skill, easiness)
        for key in (NO_KEY, ADD, CARRY, BORROW):
            assert estimate(record, key, easiness) == pytest.approx(slow_estimate(history, key, easiness), abs=1e-6)
        record = bytearray(bytes(record))  # as through a checkpoint


@pytest.mark.parametrize("seed", range(5))
def test_a_right_answer_raises_the_estimate_and_a_wrong_one_lowers_it(seed):
    record = after([0.5])
    for skill, easiness, credit, is_main in random_tries(seed):
        wrong, half, right = (observe(record.copy(), skill, easiness, each, is_main) for each in (0.0, 0.5, 1.0))
        assert wrong < estimate(record, skill, easiness) < right
        assert wrong < half < right
        observe(record, skill, easiness, credit, is_main)


def test_a_replay_keeps_students_apart_and_predicts_before_the_answer():
    chances = predict_first_tries(students=["a", "b", "a", "b"], skills=["add"] * 3 + [None], credits=[1, 0, 0, 1])
    assert chances == pytest.approx([0.4428, 0.4428, 0.7208, 0.3513], abs=1e-4)


def test_a_steps_answer_does_not_reach_the_prediction_for_its_second_skill():
    chances = predict_first_tries(
        students=[7, 7], skills=["add", "carry"], credits=[1, 1], is_main=[True, False], easiness={"add": 0.23}
    )
    assert chances == pytest.approx([0.5, 0.4428], abs=1e-4)


def test_the_fit_recovers_the_easiness_that_drew_the_answers():
    rng, planted, rows = np.random.default_rng(0), {"add": 1.0, "carry": -0.7}, []
    for student in range(400):
        record = new_mastery()
        for name in ["add", "carry"] * 8:
            credit = float(rng.random() < estimate(record, row_key(SKILL, name), planted[name]))
            observe(record, row_key(SKILL, name), planted[name], credit, True)
            rows.append((student, name, credit))
    students, skills, credits = zip(*rows, strict=True)
    assert fit_easiness(students=students, skills=skills, credits=credits) == pytest.approx(planted, abs=0.12)


def test_one_answer_moves_easiness_little_and_an_unnamed_skill_gets_none():
    fitted = fit_easiness(students=["a", "b"], skills=["add", None], credits=[1, 0])
    assert fitted == pytest.approx({"add": 0.2478}, abs=1e-4)
    assert logit(1 - fitted["add"] / 0.5) == pytest.approx(fitted["add"] - 0.23)
    assert fit_easiness(students=[], skills=[], credits=[]) == {}


def test_arrays_that_do_not_line_up_are_refused():
    with pytest.raises(ValueError, match="same length"):
        fit_easiness(students=["a"], skills=["add", "add"], credits=[1, 0])
    with pytest.raises(ValueError, match="first row of each step"):
        fit_easiness(students=["a"], skills=["add"], credits=[1], is_main=[False])
