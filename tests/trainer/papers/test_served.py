"""What a worker answers is what the trainer's own torch network says of the same log."""

import signal

import numpy as np
import pytest
import torch

from benchmarks.simulated import simulated_corpus, store_class, store_records
from features.records import Records
from features.state import decode_state, encode_state
from features.warehouse import Warehouse
from features.warehouse.home import Home
from registry.policy import Policy
from registry.store import Registry
from registry.teacher import Teacher
from streams.control.deployments import wait_until_deployed
from tests.trainer.papers.corpora import small
from trainer.loading import load_corpus
from trainer.papers.induction import fit
from trainer.papers.qlearning import Trained
from trainer.papers.samples import make_samples
from tutorloop.simulation.cohort import Cohort
from tutorloop.simulation.curriculum import simulated_study
from tutorloop.simulation.drivers import ClassInProgress, teach

JU = {"recipe": "ju", "min_problem_students": 20, "infernet.max_epochs": 3}


@pytest.fixture(scope="module")
def corpus():
    return simulated_corpus(Cohort(60, dropout=0))


def teach_with_restarts(policy, study, folder):
    """Each round of requests meets a new Teacher, which has only the stored bytes of the model and of each state."""
    warehouse, stored, blob = Warehouse(Home(folder)), {}, policy.to_bytes()
    store_class(warehouse, Cohort(0, study=study))
    records = Records()

    def send(events):
        teacher = Teacher(study, {"champion": Policy.from_bytes(blob)}, ledger=records)
        teacher.fold.students = {key: decode_state(state) for key, state in stored.items()}
        replies = teacher.send(events)
        stored.update({key: encode_state(state) for key, state in teacher.fold.students.items()})
        return replies

    teach(Cohort(6, seed=2, dropout=0, study=study), send)
    store_records(warehouse, records)
    return warehouse


def torch_q(job, trained, samples):
    weights = job.architecture.split(torch.from_numpy(trained.weights))
    windows = torch.from_numpy(samples.scaled[samples.window[:, -job.settings.dqn.k :]])
    unit, offset = job.units
    return job.architecture(weights, windows).numpy() * unit + offset


@pytest.fixture
def origin(monkeypatch):
    """The job and the torch weights behind each exported network."""
    origin, export = {}, Trained.network

    def remember(trained, job):
        origin[network := export(trained, job)] = job, trained
        return network

    monkeypatch.setattr(Trained, "network", remember)
    return origin


@pytest.mark.parametrize(
    ("changes", "mode"),
    [
        ({"dqn": {"k": 2, "double": True}}, "full"),
        (JU | {"dqn": {"k": 3, "network": "lstm"}}, "critical_optimal"),
        (JU | {"dqn.k": 3, "rewards": "gp"}, "critical_suboptimal"),
        (JU, "full"),
    ],
)
def test_served_q_values_equal_the_trainers(changes, mode, corpus, origin, tmp_path):
    policy = fit(corpus, small(changes | {"dqn.iterations": 10})).policy
    study = simulated_study(arms={"main": {"mode": mode}}, serving={"exploration": 0})
    assert 0 < len(policy.points["step"].by_problem) < 11 or "recipe" not in changes
    assert_served_as_trained(teach_with_restarts(policy, study, tmp_path), study, policy, origin, mode)


async def test_so_do_a_real_workers_across_a_kill(site, corpus, origin):
    policy = fit(corpus, small(JU | {"dqn": {"k": 3, "network": "lstm", "iterations": 10}})).policy
    study = simulated_study(serving={"exploration": 0})
    store_class(Warehouse(site.home), Cohort(0, study=study))
    registry = Registry(site.settings.tracking_uri)
    registry.set_alias(study.name, "champion", registry.register(study.name, policy))
    worker, _ = site.serve()
    async with site.link() as link:
        await wait_until_deployed(link.cluster, study, 1)
        room, replies, rounds = ClassInProgress(Cohort(6, seed=2, dropout=0, study=study)), [], 0
        while events := room.next_events(replies):
            replies, rounds = await link.ask(events), rounds + 1
            if rounds == 8:
                await link.settled()  # the next owner must get the windows from a checkpoint
            if rounds == 10:
                worker.signal(signal.SIGKILL)
                site.start("worker", wait=False)
        await link.settled()
    assert rounds > 12
    assert_served_as_trained(Warehouse(site.home), study, policy, origin, "critical_optimal")


def assert_served_as_trained(warehouse, study, policy, origin, mode):
    log, connection = load_corpus(warehouse, study)[0], warehouse.connect()

    for name, level in policy.points.items():
        rows = log.points[name]
        samples = make_samples(rows, np.ones(len(rows), bool), level.actions, level.scaler, rows.episode)
        heads = [level.by_problem.get(problem, level.pooled) for problem in rows.problem]
        networks = [head.q if mode == "full" else head.critical_q for head in heads]
        values = {network: torch_q(*origin[network], samples) for network in set(networks)}
        trained = np.array([values[network][row] for row, network in enumerate(networks)])

        columns = ", ".join(f"q_{action}" for action in level.actions)
        served = connection.execute(
            f"SELECT critical, {columns} FROM decisions WHERE level = ? ORDER BY student, seq", [name]
        )
        served = np.array(served.fetchall(), float)
        np.testing.assert_allclose(served[:, 1:], trained, atol=1e-5)

        critical, signed = served[:, 0] == 1, -trained if mode == "critical_suboptimal" else trained
        follows = rows.action == np.where(rows.allowed, signed, -np.inf).argmax(1)
        assert critical.any()
        assert follows[critical].all()
        assert follows[~critical].all() == (mode == "full")
