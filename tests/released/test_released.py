"""What each released format stored must open, whole, in this release."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec import msgpack

from features.records import Packed
from features.warehouse import Warehouse
from features.warehouse.frames import frames
from features.warehouse.home import Home
from registry.store import Registry
from streams.control.deployments import DeploymentRecord
from streams.worker.partition import Partition, Position


@pytest.fixture(scope="module", params=["format-1"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    topics = msgpack.decode((folder / "topics.msgpack").read_bytes())
    return SimpleNamespace(home=Home(folder / "home"), **topics, **json.loads((folder / "expected.json").read_text()))


def test_the_warehouse_has_every_row(stored):
    connection = Warehouse(stored.home).connect()
    assert {
        view: connection.execute(f"SELECT count(*) FROM {view}").fetchone()[0] for view in stored.rows
    } == stored.rows


def test_the_ledger_rebuilds_the_events(stored):
    ledger = Packed.join([msgpack.decode(value, type=Packed) for _, _, value in stored.ledger])
    assert len(frames(ledger, "live")["events"]) == stored.rows["events"]


def test_the_registered_model_is_the_one_that_served(stored):
    registry = Registry(f"sqlite:///{stored.home.path / 'mlflow.db'}")
    served = msgpack.decode(stored.deployments[-1][2], type=DeploymentRecord).models["champion"]
    assert registry.load("demo", registry.version_of("demo", "champion")) == served.weights


def test_a_worker_goes_on_from_the_checkpoint_with_the_same_answers(stored):
    states = {key: value for _, key, value in stored.checkpoints}
    position = msgpack.decode(states.pop(b"@0"), type=Position)
    deployments = {offset: value for offset, _, value in stored.deployments}
    serving = {
        study: msgpack.decode(deployments[at], type=DeploymentRecord).unpack()
        for study, at in position.deployments.items()
    }
    partition = Partition(0, 1, position, states, serving)
    records = [
        SimpleNamespace(offset=position.offset + n, value=json.dumps(request).encode(), headers=(), timestamp=0)
        for n, request in enumerate(stored.requests)
    ]
    assert [json.loads(reply) for _, reply, _ in partition.process(records, {}).replies] == stored.replies
    (entry,) = partition.checkpoint().ledger
    assert json.loads(msgpack.decode(entry, type=Packed).decisions)["q"] == pytest.approx(stored.q, abs=1e-5)
