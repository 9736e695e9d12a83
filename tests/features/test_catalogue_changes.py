"""A contributor adds features to the catalogue, in a checkout whose kernels are compiled and cached already."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from msgspec import msgpack

import features
from features.contract.errors import UserError
from features.contract.events import validate
from features.fold import Fold
from features.state import decode_state, encode_state
from tests.features import naive
from tests.features.folding import Log, vectors

FOLD = """
import json, sys
import numpy
from features.catalogue import NAMES
from features.contract.events import validate
from features.contract.study import Study
from features.fold import Fold
study, events = json.load(sys.stdin)
states = Fold(lambda name: Study(**study)).apply(map(validate, events)).records.states
rows = numpy.frombuffer(states, "f4").reshape(-1, len(NAMES)).tolist()
print(json.dumps([{name: x if x == x else None for name, x in zip(NAMES, row)} for row in rows]))
"""
ADDED = """_AUTONOMY = [
    family("performance", "all_attempts", "attempts", "attempts", "Attempts", problem="", skill_problem=""),
    fact("aim", "flag", "Sorts before every other fact.", ""),
"""


def test_new_features_leave_the_others_as_they_were(tmp_path):
    events = [note.event for note in naive.random_log(Random(3), problems=8)]
    before = vectors(Fold(lambda name: naive.STUDY).apply(map(validate, events)).records)
    copy = shutil.copytree(Path(features.__file__).parent, tmp_path / "features")  # with the cache, and its dates
    assert list(copy.glob("__pycache__/kernels.*.nbi"))
    (copy / "catalogue.py").write_text((copy / "catalogue.py").read_text().replace("_AUTONOMY = [\n", ADDED))

    given = json.dumps([naive.STUDY.model_dump(mode="json"), events])
    done = subprocess.run([sys.executable, "-c", FOLD], input=given, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    after = json.loads(done.stdout)
    assert [{name: row[name] for name in before[0]} for row in after] == before
    assert any(row["all_attempts_in_problem"] for row in after)


@pytest.mark.parametrize("longer", ["cells", "vector"])
def test_a_checkpoint_of_another_catalogue_is_refused(longer):
    log = Log().add("hint", skills=["add"]).add("decision_request")
    (state,) = log.fold.students.values()
    assert decode_state(encode_state(state)) == state
    (state.cells if longer == "cells" else state.history["problem"][-1]).extend(bytes(4))
    with pytest.raises(UserError, match="written with other features"):
        decode_state(msgpack.encode(state))
