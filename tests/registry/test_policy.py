from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from registry import policy as form
from registry.layers import BrokenModel, Dense, Network, Scaler
from registry.policy import Head, PointPolicy, Policy, RewardTest, history
from tests.registry.policies import PROBLEM_ACTIONS, constant_network, constant_policy, random_policy, unit_scaler

POLICY = constant_policy(["x"], {"problem": {"WE": 100, "PS": 1, "FWE": 1.25}})


def choose(policy, allowed=(1, 1, 1), *, level="problem", actions=PROBLEM_ACTIONS, problem=None, **options):
    q, chances, critical = policy.choose(
        level, actions, np.zeros((1, 3, 1), np.float32), np.array([1]), np.array([allowed], bool), [problem], **options
    )
    return q[0].tolist(), chances[0].tolist(), bool(critical[0])


def with_level(**changes):
    return replace(POLICY, points={"problem": replace(POLICY.points["problem"], **changes)})


@pytest.mark.parametrize(
    ("allowed", "mode", "chances", "critical"),
    [
        ((1, 1, 1), "full", [1, 0, 0], True),
        ((0, 1, 0), "full", [0, 1, 0], False),
        ((0, 1, 1), "full", [0, 0, 1], False),
        ((1, 1, 1), "critical_optimal", [1, 0, 0], True),
        ((1, 1, 1), "critical_suboptimal", [0, 1, 0], True),
        ((1, 0, 1), "critical_suboptimal", [0, 0, 1], True),
        ((0, 1, 1), "critical_optimal", [0, 0.5, 0.5], False),
        ((0, 1, 1), "critical_suboptimal", [0, 0.5, 0.5], False),
    ],
)
def test_modes_and_the_gap_see_only_allowed_actions(allowed, mode, chances, critical):
    assert choose(POLICY, allowed, mode=mode) == ([100, 1, 1.25], chances, critical)


def test_exploration_spreads_over_allowed_actions():
    assert choose(POLICY, (1, 1, 0), exploration=0.5)[1] == [0.75, 0.25, 0]


def test_tied_actions_share_the_draw():
    assert choose(constant_policy(["x"], {"problem": {"WE": 1, "PS": 0, "FWE": 1}}))[1] == [0.5, 0, 0.5]


def test_columns_follow_the_caller_and_unlearned_actions_are_a_last_resort():
    policy = constant_policy(["x"], {"problem": {"PS": 2, "WE": -1}})
    np.testing.assert_equal(choose(policy), ([-1, 2, np.nan], [0, 1, 0], True))
    assert choose(policy, (0, 0, 1))[1:] == ([0, 0, 1], False)
    np.testing.assert_equal(
        choose(policy, (1, 1), level="step", actions=("elicit", "tell")), ([np.nan] * 2, [0.5] * 2, False)
    )


def test_an_allowed_action_with_an_extreme_reward_makes_a_state_critical():
    one_hot_input = Network([Dense(np.zeros((1, 2)), [[9, 0], [0, 0], [0, 0]], "relu"), Dense(np.ones((2, 1)), [0])])
    policy = with_level(pooled=Head(constant_network([0, 1, 0], 1), 5), reward_test=RewardTest(one_hot_input, -1, 1))
    assert [choose(policy, allowed)[2] for allowed in ((1, 1, 1), (0, 1, 1), (1, 0, 0))] == [True, False, False]


def test_the_full_mode_acts_on_its_own_network_and_reports_the_critical_networks_verdict():
    policy = with_level(pooled=Head(constant_network([0, 0, 0.25], 1), 0.5, constant_network([0, 3, 0], 1)))
    assert choose(policy, mode="full") == ([0, 0, 0.25], [0, 0, 1], True)
    assert choose(replace(policy, mode="critical_optimal")) == ([0, 3, 0], [0, 1, 0], True)


def test_a_problem_without_its_own_head_uses_the_pooled_one():
    policy = with_level(by_problem={"p1": Head(constant_network([0, 7, 0], 1), 0.5)})
    assert [choose(policy, problem=name)[0][1] for name in ("p1", "new", None)] == [7, 1, 1]


def test_scaler_clips_and_puts_nulls_at_the_center():
    scaler = Scaler(low=[0] * 4, high=[10] * 4, center=[4] * 4, gain=[0.5] * 4)
    assert scaler(np.array([6, np.inf, -3, np.nan])).tolist() == [1, 3, -2, 0]


def test_rbf_layer_measures_distance_to_its_columns():
    layer = Dense(np.array([[0, 3], [0, 4]]), [0.1, 0.1], "rbf")
    np.testing.assert_allclose(layer(np.array([[3, 4]], np.float32)), [[np.exp(-2.5), 1]], rtol=1e-6)


def test_windows_never_cross_students():
    rows, depth = history(np.array(["a", "a", "a", "a", "b", "b"]))
    assert rows.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [4, 4, 4], [4, 4, 5]]
    assert depth.tolist() == [1, 2, 3, 3, 1, 2]


def test_rows_before_the_first_decision_count_as_zeros():
    echo = Policy(
        ("x",),
        (),
        {
            "problem": PointPolicy(
                PROBLEM_ACTIONS, unit_scaler(1), Head(Network([Dense(np.eye(3), np.zeros(3))], k=3), 0)
            )
        },
    )
    state, student = np.array([[5], [6], [7], [8]], np.float32), np.array([0, 0, 0, 1])
    q, _, _ = echo.replay("problem", PROBLEM_ACTIONS, state, student, np.ones((4, 3), bool), np.full(4, ""))
    assert q.tolist() == [[0, 0, 5], [0, 5, 6], [5, 6, 7], [0, 0, 8]]


@pytest.mark.parametrize("lstm", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_bytes_give_back_the_same_policy(lstm, rows):
    policy = random_policy(["a", "b"], k=3, lstm=lstm, skill_slots=["add"])
    loaded = Policy.from_bytes(policy.to_bytes())
    state = np.random.default_rng(0).normal(size=(rows, 2)).astype(np.float32)
    log = ("problem", PROBLEM_ACTIONS, state, np.arange(rows) // 7, np.ones((rows, 3), bool), np.full(rows, ""))
    np.testing.assert_equal(loaded.replay(*log), policy.replay(*log))
    assert (loaded.features, loaded.skill_slots, loaded.to_bytes()) == (("a", "b"), ("add",), policy.to_bytes())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda blob: b"", "not a tutorloop policy"),
        (lambda blob: blob[:-3], "not a tutorloop policy"),
        (lambda blob: safetensors.numpy.save({"w": np.zeros(2)}), "not a tutorloop policy"),
        (lambda blob: blob[:-1] + bytes([blob[-1] ^ 1]), "checksum"),
        (lambda blob: blob.replace(b"FWE", b"FWX"), "checksum"),
    ],
)
def test_damaged_bytes_are_refused(damage, cause):
    with pytest.raises(BrokenModel, match=cause):
        Policy.from_bytes(damage(POLICY.to_bytes()))


def test_a_newer_format_is_named(monkeypatch):
    blob = POLICY.to_bytes()
    monkeypatch.setattr(form, "FORMAT", 0)
    with pytest.raises(BrokenModel, match="format 2, and this release reads 0"):
        Policy.from_bytes(blob)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: with_level(actions=("WE", "PS")), "one value per action"),
        (lambda: with_level(scaler=unit_scaler(2)), "do not fit"),
        (lambda: replace(POLICY, features=("x", "y")), "does not fit the features"),
        (lambda: constant_network([np.nan], 1), "not finite"),
        (lambda: Dense(np.zeros((1, 1)), np.zeros(1), "swish"), "no activation"),
    ],
)
def test_parts_that_do_not_fit_are_refused(build, cause):
    with pytest.raises(BrokenModel, match=cause):
        build()
