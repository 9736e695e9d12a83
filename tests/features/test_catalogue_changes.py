"""A contributor adds features to the catalogue, in a checkout whose kernels are compiled and cached already."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from msgspec import msgpack

import features
from benchmarks.simulated import store_records
from features.contract.errors import UserError
from features.contract.events import validate
from features.fold import Fold
from features.state import decode_state, encode_state
from features.warehouse import Warehouse
from features.warehouse.home import Home
from tests.features import naive
from tests.features.folding import Log, vectors

GO_ON = """
import json, sys
from pathlib import Path
from msgspec import msgpack
from features.catalogue import NAMES
from features.contract.events import validate
from features.contract.study import Study
from features.fold import Fold
from features.records import Packed
from features.state import decode_state
from features.warehouse import Warehouse
from features.warehouse.frames import frames
from features.warehouse.home import Home
study, events = json.load(sys.stdin)
fold, warehouse = Fold(lambda name: Study(**study)), Warehouse(Home(Path("home").resolve()))
fold.students["default", "ann"] = decode_state(Path("checkpoint").read_bytes())
entries = [msgpack.decode(Path("ledger").read_bytes(), type=Packed), fold.apply(map(validate, events)).records.packed()]
with warehouse.batch() as batch:
    batch.add("decisions", frames(Packed.join(entries), "live")["decisions"])
print(warehouse.connect().sql("FROM decisions ORDER BY seq").pl().select(NAMES).write_json())
"""
ADDED = """_ADDED = [
    family("performance", "all_attempts", "attempts", "attempts", "Attempts", problem="", skill_problem=""),
    family("hints", "steps_hinted", "steps", "hinted_steps", "Steps with a hint", skill="", principle=""),
    fact("aim", "flag", "Sorts before every other fact.", ""),
]"""


def test_features_that_are_added_later_leave_the_stored_ones_as_they_were(tmp_path):
    """A third of a log is in the warehouse and a third in the ledger, and the checkpoint must go on with the rest."""
    events = [note.event for note in naive.random_log(Random(3), problems=12)]
    before = vectors(Fold(lambda name: naive.STUDY).apply(map(validate, events)).records)
    fold, third = Fold(lambda name: naive.STUDY), len(events) // 3
    stored, in_ledger = (fold.apply(map(validate, events[at : at + third])).records for at in (0, third))
    store_records(Warehouse(Home(tmp_path / "home")), stored)
    (tmp_path / "ledger").write_bytes(msgpack.encode(in_ledger.packed()))
    (tmp_path / "checkpoint").write_bytes(encode_state(*fold.students.values()))
    copy = shutil.copytree(Path(features.__file__).parent, tmp_path / "features")  # with the cache, and its dates
    assert list(copy.glob("__pycache__/kernels.*.nbi"))
    (copy / "catalogue.py").write_text(re.sub(r"_ADDED: .*", ADDED, (copy / "catalogue.py").read_text()))

    given = json.dumps([naive.STUDY.model_dump(mode="json"), events[2 * third :]])
    done = subprocess.run([sys.executable, "-c", GO_ON], input=given, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    after, earlier = json.loads(done.stdout), len(stored.decisions) + len(in_ledger.decisions)
    assert [{name: row[name] for name in before[0]} for row in after] == [pytest.approx(row) for row in before]
    assert {row["all_attempts_in_problem"] for row in after[:earlier]} == {None}
    assert any(row["all_attempts_in_problem"] for row in after[earlier:])


@pytest.mark.parametrize("longer", ["cells", "vector"])
def test_a_checkpoint_of_another_catalogue_is_refused(longer):
    log = Log().add("hint", skills=["add"]).add("decision_request")
    (state,) = log.fold.students.values()
    assert decode_state(encode_state(state)) == state
    (state.cells if longer == "cells" else state.history["problem"][-1]).extend(bytes(4))
    with pytest.raises(UserError, match="written with other features"):
        decode_state(msgpack.encode(state))
