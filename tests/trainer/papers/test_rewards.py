from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from features.contract.errors import UserError
from tests.trainer.papers.corpora import PROBLEM_ACTIONS, corpus, decisions, hierarchical_corpus, small
from trainer.episodes import position
from trainer.learner import Diagnostics, silent
from trainer.papers.credit import Credit
from trainer.papers.critical import elbows
from trainer.papers.gp import Exact, Inducing, best_noise, infer_gp
from trainer.papers.infernet import infer_net
from trainer.papers.tasks import make_tasks


def task(students, *, discount=1.0, noise=0.1, effect=1.0):
    """Episodes of 1 to 6 decisions, and each decision's true reward."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(students), rng.integers(1, 7, students))
    state, action = rng.normal(size=(len(group), 2)).astype(np.float32), rng.integers(2, size=len(group))
    truth, weight = effect * np.where(action, np.sin(state[:, 0]), -state[:, 1] / 2), discount ** position(group)
    total = np.bincount(group, weight * truth) + rng.normal(0, noise, students)
    return Credit(state, action, 2, group, weight, total, np.arange(students) % 5 == 0), truth


def printed_matrices(credit, length):
    d = (credit.group == np.arange(len(credit.total))[:, None]) * credit.weight
    same_action = credit.action == credit.action[:, None]
    return d, np.exp(-cdist(credit.state, credit.state, "sqeuclidean") / (2 * length**2)) * same_action


@pytest.mark.parametrize("discount", [1.0, 0.9])
def test_gp_matches_equations_3_and_4(discount):
    credit, _ = task(12, discount=discount)
    credit = replace(credit, total=credit.total + 5)
    inferred = infer_gp(credit, small({"gp.length_scale": 0.7, "gp.noise": 0.3}).gp, 0, silent, "")

    d, kernel = printed_matrices(credit, 0.7 * np.linalg.norm(credit.state.std(0)))
    c_rr, noise_variance = inferred.chosen["prior_variance"] * kernel, inferred.chosen["prior_variance"] * 0.3
    mu = (credit.total.mean() / d.sum(1))[credit.group]
    inverse = np.linalg.inv(d @ c_rr @ d.T + noise_variance * np.eye(12))
    np.testing.assert_allclose(inferred.reward, mu + c_rr @ d.T @ inverse @ (credit.total - d @ mu), atol=1e-5)
    np.testing.assert_allclose(inferred.variance, np.diag(c_rr - c_rr @ d.T @ inverse @ d @ c_rr.T), atol=1e-5)


@pytest.mark.parametrize("inducing", [False, True])
def test_the_cost_is_the_marginal_likelihood(inducing):
    credit, _ = task(30)
    model = Inducing(credit, credit.state, 0.5) if inducing else Exact(credit, 0.5)
    cost, noise, prior = best_noise(*model.spectrum(np.ones(30, bool), credit.total), credit.total, None)
    d, kernel = printed_matrices(credit, 0.5)
    density = multivariate_normal(cov=prior * (d @ kernel @ d.T + noise * np.eye(30))).logpdf(credit.total)
    assert cost + 30 * (1 + np.log(2 * np.pi)) == pytest.approx(-2 * density, abs=0.01)


def test_inducing_points_agree_with_the_exact_gp():
    credit, _ = task(400, noise=0.5)
    exact, approximate = (infer_gp(credit, small({"gp.exact_up_to": n}).gp, 0, silent, "") for n in (10_000, 0))
    assert approximate.chosen == pytest.approx(exact.chosen, rel=0.05)
    assert np.abs(approximate.reward - exact.reward).mean() < 0.01 * exact.reward.std()
    assert np.median(approximate.variance / exact.variance) == pytest.approx(1, abs=0.05)


def infer(method, credit, **changes):
    settings = small(changes)
    return infer_gp(credit, settings.gp, 0, silent, "") if method == "gp" else infer_net(credit, settings, silent, "")


@pytest.mark.parametrize("method", ["gp", "infernet"])
def test_immediate_rewards_are_recovered_and_the_carried_model_repeats_them(method):
    credit, truth = task(300, discount=0.9)
    inferred = infer(method, credit)
    carried = inferred.network(credit.state[:, None])[np.arange(len(truth)), credit.action]
    assert np.abs(inferred.reward - truth).mean() < 0.07
    assert np.abs(carried - inferred.reward).mean() < 0.03
    assert inferred.held_out_error < 0.25 * credit.held_out_error(credit.fitting_mean)


@pytest.mark.parametrize("method", ["gp", "infernet"])
def test_pure_noise_does_not_look_predictable(method):
    credit, _ = task(300, noise=1, effect=0)
    assert infer(method, credit).held_out_error / credit.held_out_error(credit.fitting_mean) == pytest.approx(
        1.03, abs=0.05
    )


def test_a_diverging_infernet_says_what_to_change():
    with pytest.raises(UserError, match=r"diverged.*infernet\.learning_rate"):
        infer("infernet", task(50)[0], **{"infernet.learning_rate": 1000})


def test_elbows_cut_off_the_tails():
    middle = np.linspace(-0.1, 0.1, 92)
    assert elbows(np.random.default_rng(0).permutation([-5, -3, -2, -1, *middle, 1, 2, 3, 9])) == (-0.1, 0.1)


def test_delayed_rewards_of_unshown_decisions_are_kept():
    episode, action = [0, 0, 0, 1, 1, 2, 3], [0, 1, -1, -1, 0, -1, 0]
    level = decisions(PROBLEM_ACTIONS, episode, np.eye(7), action, [1, 2, 4, 8, 16, 32, 64])
    (learned,) = make_tasks(corpus(problem=level), small({"rewards": "delayed", "min_students": 5}))
    assert learned.inferred.reward.tolist() == [1, 6, 24, 64]
    assert learned.actions == ("WE", "PS")


def test_a_level_that_few_students_met_is_left_unlearned():
    source = hierarchical_corpus(30)
    steps = source.points["step"]
    source.points["step"], diagnostics = steps.take(steps.episode < 5), Diagnostics()
    assert [task.level for task in make_tasks(source, small(), diagnostics=diagnostics)] == ["problem"]
    assert diagnostics.notes[-1].startswith("No step-level policy was learned")


def test_the_outcome_is_split_over_problems_and_then_over_the_steps_of_faded_ones():
    source = hierarchical_corpus(60)
    tasks = {task.level: task for task in make_tasks(source, small())}
    shares, faded = (
        tasks["problem"].credit.shares(tasks["problem"].inferred.reward),
        source.points["problem"].action == 2,
    )
    np.testing.assert_allclose(np.bincount(source.points["problem"].episode, shares), source.outcome, atol=1e-9)
    np.testing.assert_array_equal(tasks["step"].credit.total, shares[faded])
    assert len(tasks["step"].samples) == 2 * faded.sum()
