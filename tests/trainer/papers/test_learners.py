from dataclasses import replace

import numpy as np
import pytest
import torch

from features.contract.errors import UserError
from tests.trainer.papers import corpora
from tests.trainer.papers.corpora import MDP_CRITICAL, MDP_REWARD, mdp_corpus, mdp_q, replayed, small
from trainer.papers.device import Adam
from trainer.papers.induction import fit
from trainer.papers.networks import Architecture
from trainer.papers.targets import critical_value, greedy_value

LOGGED = {"rewards": "delayed"}


def states(source):
    return source.points["problem"].state.argmax(1)


def test_the_main_network_chooses_among_allowed_actions_and_the_target_network_scores():
    value = greedy_value(
        choosing=torch.tensor([[9.0, 0.0, 3.0]]),
        scoring=torch.tensor([[100.0, 80.0, 4.0]]),
        allowed=torch.tensor([[False, True, True]]),
    )
    assert value.tolist() == [4]


def test_a_state_that_is_not_critical_is_worth_its_allowed_actions_mean():
    value = critical_value(
        greedy=torch.tensor([3.0, 3.0]),
        scoring=torch.tensor([[100.0, 1.0, 3.0]] * 2),
        allowed=torch.tensor([[False, True, True]] * 2),
        critical=torch.tensor([True, False]),
    )
    assert value.tolist() == [3, 2]


def test_the_lstm_with_tanh_is_torchs_own():
    net = Architecture(small({"dqn": {"network": "lstm", "k": 3, "lstm_activation": "tanh"}}).dqn, 5, 2)
    weights, windows = net.split(torch.linspace(0, 900, net.size).sin()), torch.arange(60.0).cos().view(4, 3, 5)
    peer, order = torch.nn.LSTM(5, 24, batch_first=True), torch.arange(96).view(4, 24)[[0, 1, 3, 2]].flatten()
    own = [weights[0].T[order], weights[1].T[order], weights[2][order], torch.zeros(96)]
    peer.load_state_dict(dict(zip(peer.state_dict(), own, strict=True)))
    torch.testing.assert_close(net(weights, windows), peer(windows)[0][:, -1] @ weights[3] + weights[4])


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("network", ["fc", "lstm"])
def test_each_learner_recovers_known_q_values_and_ignores_a_forbidden_jackpot(network, double, k):
    rewards, allowed = MDP_REWARD.copy(), np.ones((6, 3), bool)
    rewards[4, 0], allowed[4, 0] = 4, False
    source = mdp_corpus(rewards, allowed)
    policy = fit(
        source, small(LOGGED | {"discount": 0.9, "dqn": {"network": network, "double": double, "k": k}})
    ).policy
    q, chances, _ = replayed(policy, source)
    np.testing.assert_allclose(q, mdp_q(rewards, allowed, discount=0.9)[states(source)], atol=0.1)
    assert not chances[states(source) == 4, 0].any()


def test_the_private_adam_kernel_steps_as_torchs_optimiser_does():
    ours, theirs = torch.arange(4.0), torch.arange(4.0)
    adam, peer = Adam([ours], 0.1, l2=0.5), torch.optim.Adam([theirs], 0.1, weight_decay=0.5)
    for step in range(3):
        theirs.grad = torch.tensor([1.0, -2.0, 0.0, step])
        adam.step([theirs.grad])
        peer.step()
    torch.testing.assert_close(ours, theirs)


def test_double_dqn_differs_from_dqn():
    blobs = {fit(mdp_corpus(), small(LOGGED | {"dqn.double": d})).policy.to_bytes() for d in (False, True)}
    assert len(blobs) == 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_scale_of_the_scores_does_not_matter(precision):
    source = mdp_corpus(MDP_REWARD * 100 + [[0], [0], [0], [0], [5000], [5000]])
    q, _, _ = replayed(fit(source, small(LOGGED | {"dqn.precision": precision})).policy, source)
    np.testing.assert_allclose(q, mdp_q()[states(source)] * 100 + 5000, atol=10)


@pytest.mark.parametrize("network", ["fc", "lstm"])
def test_critical_dqn_finds_the_planted_states_and_carries_the_full_policy_too(network):
    source = mdp_corpus()
    policy = fit(source, small(LOGGED | {"learner": "critical_dqn", "dqn.network": network})).policy
    q, chances, critical = replayed(policy, source)
    np.testing.assert_array_equal(critical, MDP_CRITICAL[states(source)])
    np.testing.assert_allclose(q, mdp_q(critical=MDP_CRITICAL)[states(source)], atol=0.03)
    np.testing.assert_allclose(chances[~critical], 1 / 3)
    np.testing.assert_allclose(replayed(policy, source, mode="full")[0], mdp_q()[states(source)], atol=0.03)


@pytest.mark.parametrize("rewards", ["gp", "infernet"])
def test_a_rare_extreme_reward_is_critical_though_the_q_gap_test_is_off(rewards):
    rng = np.random.default_rng(0)
    kind, action, episode = rng.choice(3, 1200, p=[0.9, 0.05, 0.05]), rng.integers(3, size=1200), np.arange(1200) // 3
    reward = corpora.at_the_end(episode, np.array([0, 3, -3])[kind] * (action == 0))
    source = corpora.corpus(
        problem=corpora.decisions(corpora.PROBLEM_ACTIONS, episode, np.eye(3)[kind], action, reward)
    )
    settings = small({"rewards": rewards, "learner": "critical_dqn", "critical.gap_quantile": 1, "dqn.iterations": 50})
    np.testing.assert_array_equal(replayed(fit(source, settings).policy, source)[2], kind > 0)


@pytest.mark.parametrize(("rewards", "learner"), [("gp", "dqn"), ("infernet", "critical_dqn"), ("delayed", "dqn")])
def test_the_hierarchy_learns_each_problems_steps_and_pools_the_rare_problem(rewards, learner):
    # A delayed reward reaches back only through states that show the gain. A reward model would credit those states.
    source = corpora.hierarchical_corpus(gain_shows=rewards == "delayed")
    changes = {"rewards": rewards, "learner": learner, "per_problem": True, "dqn": {"iterations": 200, "batch": 400}}
    policy, steps = fit(source, small(changes)).policy, source.points["step"]
    best_step, best_option = (replayed(policy, source, level, "full")[0].argmax(1) for level in ("step", "problem"))
    assert set(policy.points["step"].by_problem) == {"a", "b"}
    faded = source.points["problem"].action[steps.parent] == 2
    assert [set(best_step[faded & (steps.problem == name)]) for name in "ab"] == [{0}, {1}]
    assert set(best_option[source.points["problem"].problem != "c"]) == {2}


def test_a_seed_reproduces_a_run_and_another_changes_it():
    source, changes = mdp_corpus(delayed=True), {"rewards": "infernet", "infernet.dropout": 0.2, "dqn.iterations": 50}
    first, again, other = (fit(source, small(changes | {"seed": seed})).policy.to_bytes() for seed in (1, 1, 2))
    assert first == again != other


def test_dropouts_are_not_trained_on():
    source, settings = mdp_corpus(delayed=True), small({"dqn.iterations": 50})
    stayed = np.arange(len(source)) % 4 > 0
    with_dropouts = replace(source, outcome=np.where(stayed, source.outcome, np.nan))
    assert fit(with_dropouts, settings).policy.to_bytes() == fit(source.take(stayed), settings).policy.to_bytes()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(UserError, match="0 CUDA devices"):
        fit(mdp_corpus(), small({"device": "cuda"}))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("network", ["fc", "lstm"])
def test_a_gpu_learns_the_same_values_and_repeats_itself(network):
    changes = {"device": "cuda", "learner": "critical_dqn", "dqn": {"network": network, "double": True}}
    q, _, _ = replayed(fit(mdp_corpus(), small(LOGGED | changes)).policy, mdp_corpus())
    np.testing.assert_allclose(q, mdp_q(critical=MDP_CRITICAL)[states(mdp_corpus())], atol=0.03)
    first, again = (fit(mdp_corpus(delayed=True), small(changes | {"rewards": "infernet"})).policy for _ in range(2))
    assert first.to_bytes() == again.to_bytes()
