import json
from itertools import count

import numpy as np
import pytest

from features.contract.errors import UserError
from features.logs.importing.importer import import_files
from features.logs.readers.inputs import Options
from features.warehouse import Warehouse
from features.warehouse.home import Home
from trainer.loading import load_corpus

serial = count()


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(Home(tmp_path))


def add(warehouse, suffix, text, study="default"):
    path = warehouse.home.path / f"{next(serial)}{suffix}"
    path.write_text(text)
    import_files(warehouse, [path], Options(study=study))


def add_events(warehouse, events, study="default"):
    lines = [json.dumps({"id": f"e{(n := next(serial))}", "time": 1_600_000_000 + n, **event}) for event in events]
    add(warehouse, ".jsonl", "\n".join(lines), study)


def shown(student, action, problem):
    return {"type": "shown", "student": student, "action": action, "problem": problem}


def graded(student, pre, post):
    return [
        {"type": "score", "student": student, "test": t, "score": s} for t, s in (("pretest", pre), ("posttest", post))
    ]


def load(warehouse, settings=""):
    (warehouse.home.folder("studies") / "default.toml").write_text(settings)
    return load_corpus(warehouse, warehouse.home.study("default"))


def test_steps_find_their_problem_and_a_missing_outcome_is_not_a_zero(warehouse):
    add_events(
        warehouse,
        [
            *[shown("a", "WE", "p1"), shown("b", "tell", "p2"), shown("a", "FWE", "p2"), shown("a", "elicit", "p2")],
            *[shown("a", "tell", "p3"), shown("b", "FWE", "p1"), shown("b", "tell", "p1"), shown("test1", "PS", "p1")],
            *graded("a", 0.75, 1),
            *graded("test1", 0, 1),
            *graded("never taught", 0, 1),
        ],
    )
    corpus, source = load(warehouse, 'exclude = {"test*" = "test account"}')
    problems, steps = corpus.points["problem"], corpus.points["step"]

    np.testing.assert_equal((corpus.student.tolist(), corpus.outcome), (["a", "b"], [0.5, np.nan]))
    assert (problems.episode.tolist(), problems.action.tolist(), problems.reward.tolist()) == (
        [0, 0, 1],
        [0, 2, 2],
        [0, 0.5, 0],
    )
    assert problems.allowed.tolist() == [[True, False, True]] * 3
    assert steps.parent.tolist() == [1, -1, -1, 2]
    assert steps.state.shape == (4, 142)
    assert source.episodes == {"complete": 2, "dropped": 1, "excluded": 1}
    assert corpus.take(np.array([False, True])).points["step"].parent.tolist() == [-1, 0]


def test_a_regrade_changes_the_hash_and_another_study_does_not(warehouse):
    add_events(warehouse, [shown("a", "WE", "p1"), *graded("a", 0, 0.5)])
    before = load(warehouse)[1]
    add_events(warehouse, [shown("a", "PS", "p1"), *graded("a", 0, 1)], "other")
    assert load(warehouse)[1].sha256 == before.sha256
    add_events(warehouse, graded("a", 0, 0.6))
    after = load(warehouse)[1]
    assert after.sha256 != before.sha256
    assert set(before.imports) < set(after.imports)


def test_train_on_joins_tables_by_their_shared_columns_and_keeps_repeated_ids_apart(warehouse):
    add(warehouse, ".csv", 'student,action,reward,"odd ""name"" {0}",y\na,video,0,1,5\na,quiz,2,,6\n')
    add(warehouse, ".csv", 'student,action,reward,z,"odd ""name"" {0}"\na,quiz,7,9,3\n', "fall")
    corpus, source = load(warehouse, 'train_on = ["fall", "typo"]')
    level = corpus.points["problem"]

    assert (corpus.study.tolist(), corpus.outcome.tolist(), len(corpus.features)) == (["default", "fall"], [2, 7], 1)
    np.testing.assert_equal(level.state[:, 0], [1, np.nan, 3])
    assert [level.actions[action] for action in level.action] == ["video", "quiz", "quiz"]
    assert [note[:19] for note in source.notes] == ["2 features are left", "typo is in train_on"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('train_on = ["demo"]', "mix simulated students with real ones"),
        ('train_on = ["fall"]\nsimulated = true', "mix simulated students with real ones"),
        ('train_on = ["fall"]\nskill_slots = ["add"]', "same skill_slots"),
        ('train_on = ["fall"]\nreward.outcome = "gain"', "gain in default, sqrt_nlg in fall"),
        ('train_on = ["table"]', "share no feature"),
        ('exclude = {"*" = "pilot"}', r"no student in default has an outcome \(1 excluded\)"),
    ],
)
def test_a_corpus_that_would_mislead_is_refused(warehouse, settings, cause):
    for study in ("default", "fall"):
        add_events(warehouse, [shown("a", "WE", "p1"), *graded("a", 0, 0.5)], study)
    if "table" in settings:
        add(warehouse, ".csv", "student,action,reward,x\na,WE,1,1\n", "table")
    with pytest.raises(UserError, match=cause):
        load(warehouse, settings)
