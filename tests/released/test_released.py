"""What each released format stored must open, whole, in this release."""

import hashlib
import json
import tarfile
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from msgspec import msgpack

from features.records import Packed
from features.warehouse import Warehouse
from features.warehouse.batches import TURN_S, Batches
from features.warehouse.frames import frames
from features.warehouse.home import Home
from registry.store import Registry
from streams.control.deployments import DeploymentRecord
from streams.worker.partition import Partition, Position
from tutorloop import Workspace


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=["format-1"])
def stored(request, tmp_path_factory):
    folder = unpacked(request.param, tmp_path_factory.mktemp(request.param))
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


def test_the_migrated_warehouse_has_the_values_that_its_release_showed(stored):
    """The hashes are of what each view gave at the release's commit, in the columns that it had then."""
    connection = Warehouse(stored.home).connect()
    for view, (columns, expected) in json.loads(Path(__file__).with_name("format-1-views.json").read_text()).items():
        rows = connection.execute(f"SELECT {columns} FROM {view} ORDER BY ALL").fetchall()
        assert hashlib.sha256(json.dumps(rows, default=str).encode()).hexdigest() == expected, view
    assert not Warehouse(stored.home).batches.any_outdated()


def test_an_interrupted_migration_loses_nothing(tmp_path, monkeypatch):
    home, replace_side = Home(unpacked("format-1", tmp_path) / "home"), Batches._replace_side

    def crash_on_the_second_side(batches, number, latest):
        if number:
            raise KeyboardInterrupt
        replace_side(batches, number, latest)

    monkeypatch.setattr(Batches, "_replace_side", crash_on_the_second_side)
    with pytest.raises(KeyboardInterrupt):
        Warehouse(home)
    monkeypatch.undo()
    for turn in (0, TURN_S):
        decisions = Warehouse(home, lambda turn=turn: turn).connect().execute("SELECT count(point) FROM decisions")
        assert decisions.fetchone()[0] == json.loads((tmp_path / "expected.json").read_text())["rows"]["decisions"]


def test_a_tables_column_makes_way_for_a_new_column_of_the_views(tmp_path):
    home = Home(unpacked("format-1", tmp_path) / "home")
    for file in home.path.glob("warehouse/0/*/*.parquet"):  # the other side has hard links to these
        if "x" in (frame := pl.read_parquet(file, memory_map=False)):
            frame.rename({"x": "unit"}).write_parquet(buffer := BytesIO())
        elif "features" in frame:
            frame.with_columns(pl.col("features").list.eval(pl.element().replace("x", "unit"))).write_parquet(
                buffer := BytesIO()
            )
        else:
            continue
        file.write_bytes(buffer.getvalue())
    query = "SELECT state_unit, unit, features FROM decisions JOIN imports USING (study) ORDER BY ALL"
    assert Warehouse(home).connect().execute(query).fetchall() == [(1, None, ["state_unit"]), (2, None, ["state_unit"])]


def test_its_model_is_judged_and_explained_and_its_corpus_trains_again(stored):
    workspace = Workspace(stored.home.path)
    assert workspace.evaluate("champion", study="demo").evidence.over_logging.students > 20
    query = "SELECT id, student FROM decisions WHERE model_version = 1 ORDER BY seq DESC LIMIT 1"
    decision, student = workspace.sql(query).row(0)
    assert workspace.explain(decision, student=student).state_matches
    assert workspace.train(study="demo").version == 2
