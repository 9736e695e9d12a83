import shutil
import threading

import pytest

from features.contract.events import validate
from features.fold import Fold
from features.records import Reject
from features.warehouse import Warehouse
from features.warehouse.erasure import erase_students
from features.warehouse.frames import frames
from features.warehouse.pseudonyms import Pseudonymiser
from tests.features.logs import Lab, event, json_lines, lesson


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def live_frames(lab, events=(), rejects=()):
    records = Fold(lab.warehouse.home.study).apply(map(validate, events)).records
    records.rejects += [Reject("default", student, None, 2**52, "bad", "here", raw) for student, raw in rejects]
    return frames(records.packed(), "live")


def sink(lab, events=(), rejects=()):
    with lab.warehouse.batch() as batch:
        for table, frame in live_frames(lab, events, rejects).items():
            batch.add(table, frame)


@pytest.mark.parametrize(("live", "imported"), [("Ada@School.test", " ada@school.TEST"), ("Ada Byron", "ADA  BYRON")])
def test_a_name_gets_one_pseudonym_and_is_stored_nowhere(lab, live, imported):
    def named(student):
        return [each | {"id": f"{live}/{each['id']}", "session": live.replace(" ", "_")} for each in lesson(student)]

    sink(lab, named(live)[:6])
    summary = lab.load(json_lines(named(imported)), f"student,action,reward\n{imported},WE,1\n")
    assert summary.known == 6
    assert [student[:2] for (student,) in lab.sql("SELECT student FROM episodes")] == ["p-"]
    assert not any(word in lab.stored_text().lower() for word in ("byron", "school"))


def test_a_reject_keeps_its_bytes_but_not_names_or_free_text(lab):
    plain = b'{"student": "s1", "skills": ["add"], "correct": "maybe"} \xff'
    telling = b'{"student": "Ada Byron", "step": "cc bob@x.test", "answers": ["my dog died"], "note": "cut sh'
    sink(lab, rejects=[("s1", plain), (None, telling)])
    alias = Pseudonymiser(lab.warehouse.home).alias
    covered = f'{{"student": "{alias("ada byron")}", "step": "cc {alias("bob@x.test")}", '
    covered += '"answers": ["[removed]"], "note": "[removed]"'
    assert lab.sql("SELECT student, raw FROM rejects ORDER BY 1") == [
        (alias("ada byron"), covered.encode()),
        ("s1", plain),
    ]


def test_a_forgotten_student_stays_out_after_an_import_and_a_rebuild(lab):
    def fill():
        sink(lab, lesson("leaver") + lesson("stayer"), [(None, b'{"student": "leaver", "cut')])
        lab.load(
            json_lines(lesson("leaver", 6)), "student,action,reward\nleaver,WE,1\n", "student,posttest\nleaver,1\n"
        )

    fill()
    erase_students(lab.warehouse, {("default", "leaver")})
    assert "leaver" not in lab.stored_text() + (lab.warehouse.home.path / "forgotten.json").read_text()
    shutil.rmtree(lab.warehouse.batches.root)
    lab.warehouse = Warehouse(lab.warehouse.home)
    fill()
    assert "leaver" not in lab.stored_text()
    lab.load(json_lines(lesson("leaver")), study="next")
    assert lab.sql("SELECT study, student FROM episodes ORDER BY 1") == [("default", "stayer"), ("next", "leaver")]


def test_a_gradebook_cannot_bring_back_a_forgotten_student_under_another_spelling(lab):
    lab.load(json_lines(lesson("0042") + lesson("7")))
    erase_students(lab.warehouse, {("default", "0042")})
    lab.load("student,posttest\n42,1\n7,1\n")
    assert lab.sql("SELECT student FROM episodes") == [("7",)]


def test_forgetting_waits_for_a_write_that_began_before_it(lab):
    erasing = threading.Thread(target=erase_students, args=(lab.warehouse, {("default", "s1")}))
    with lab.warehouse.batch() as batch:
        batch.add("events", live_frames(lab, lesson())["events"])
        erasing.start()
        erasing.join(0.5)
    erasing.join()
    assert lab.sql("FROM events") == []


def test_a_forget_event_in_a_log_erases_what_came_before_it(lab):
    lab.load(json_lines([*lesson(), event(50, "forget"), event(51), *lesson("s2")]))
    assert lab.sql("SELECT DISTINCT student FROM stored.events") == [("s2",)]
