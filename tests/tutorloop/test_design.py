import re
import tomllib
from collections import Counter
from datetime import UTC, datetime
from random import Random

import openpyxl
import pytest

from benchmarks.simulated import recording_teacher, store_ledger
from features.contract.errors import UserError
from features.contract.study import Study
from features.logs.readers.inputs import Options
from features.warehouse import Warehouse
from features.warehouse.home import Home
from tests.tutorloop.classes import rows, run, run_json, save_study, teach_and_store
from tutorloop.design.assignment import assign, enrolment_events
from tutorloop.design.blocks import draw_blocks
from tutorloop.design.roster import Entry, read_roster

SHARES = {"a": 30, "b": 30, "c": 23}
ARMS = {name: {"policy": "random", "share": share} for name, share in SHARES.items()}


def roster_of(folder, text):
    (folder / "roster.csv").write_text(text, encoding="cp1252")
    return read_roster(folder / "roster.csv", Options())[0]


def enrol(home, teacher, entries):
    study = teacher.deployment.study
    drawn = assign(home, study, entries)
    teacher.send(enrolment_events(study, drawn, datetime.now(UTC)))
    store_ledger(Warehouse(home), teacher)
    return {row.entry.student: row.allocation and row.allocation.arm for row in drawn}


def entry(n, **changes):
    facts = {"class_id": f"c{n // 10}", "pretest": (n / 100, None), "consent": True, "excluded": "no"}
    return Entry(f"s1-{n:04d}", **facts | changes)


@pytest.mark.parametrize("seed", range(5))
def test_blocks_give_the_planned_sizes_at_every_level_of_the_pretest(seed):
    allocations = draw_blocks({f"s{n}": n for n in range(83)}, SHARES, Random(seed))
    assert Counter(allocation.arm for allocation in allocations.values()) == SHARES
    weakest = Counter(allocations[f"s{n}"].arm for n in range(20))
    assert all(abs(weakest[arm] - 20 * share / 83) < 1.5 for arm, share in SHARES.items())


def test_a_lone_late_student_gets_each_arm_by_its_share():
    arms = Counter(draw_blocks({"s": None}, {"a": 3, "b": 1}, Random(seed))["s"].arm for seed in range(200))
    assert 35 <= arms["b"] <= 65


def test_arms_survive_edits_and_later_exclusions_are_counted(tmp_path):
    home = Home(tmp_path)
    teacher = recording_teacher(save_study(home, arms=ARMS))
    first = enrol(home, teacher, [entry(n) for n in range(30)])
    edited = [entry(0, excluded="worked in a group"), *(entry(n, pretest=(1 - n / 100, None)) for n in range(1, 35))]
    second = enrol(home, teacher, edited[::-1])
    assert first.items() < second.items()
    teach_and_store(home, teacher, 40)
    assert second.items() < dict(rows(home, "SELECT DISTINCT student, arm FROM decisions")).items()
    report = run_json(home, "report", "--study", "demo")
    totals = [sum(row[key] for row in report["flow"]) for key in ("assigned", "unstratified", "excluded")]
    assert totals == [40, 5, 1]
    assert report["exclusions"] == [{"reason": "worked in a group", "arm": first["s1-0000"], "n": 1}]
    enrol(home, teacher, [entry(0)])
    assert rows(home, "SELECT count(excluded) FROM episodes") == [(0,)]


def test_a_class_shares_one_arm_also_with_whoever_joins_it_later(tmp_path):
    home = Home(tmp_path)
    teacher = recording_teacher(save_study(home, arms={"a": {}, "b": {}}, assign_by="class"))
    arms = enrol(home, teacher, [entry(n) for n in range(0, 80, 2)])
    assert sorted(Counter(arms.values()).values()) == [20, 20]
    enrol(home, teacher, [entry(n) for n in range(1, 80, 2)])
    assert rows(home, "SELECT count(DISTINCT (class_id, arm)), count(*) FROM episodes") == [(8, 80)]
    with pytest.raises(UserError, match="s1-0099 has none"):
        enrol(home, teacher, [entry(99, class_id=None)])


def test_consent_can_come_late_and_an_address_is_known_by_its_pseudonym(tmp_path):
    home = Home(tmp_path)
    teacher = recording_teacher(save_study(home, arms=ARMS))
    header = "student,pretest,consent\n"
    assert enrol(home, teacher, roster_of(tmp_path, header + "Ann@x.edu,3,")) == {"ann@x.edu": None}
    assert rows(home, "SELECT consent, pretest FROM episodes") == [(False, None)]
    arm = enrol(home, teacher, roster_of(tmp_path, header + "ann@x.edu,3,Yes"))["ann@x.edu"]
    (again,) = assign(home, home.study("demo"), roster_of(tmp_path, header + "ANN@x.edu,3,y"))
    assert (again.is_new, again.allocation.arm, again.known.pretest) == (False, arm, 3)


def test_a_roster_reads_alike_however_it_was_saved(tmp_path):
    expected = [Entry("7", "A", (4.5, None), True, "no"), Entry("8", None, None, False, "moved")]
    assert roster_of(tmp_path, "student,class,pretest,consent,excluded\n7,A,4.5,yes,\n8,,,no,moved\n") == expected
    european = (
        "Autumn roster\n\nStudent ID;Section;Pre-test;Consent;Exclusion reason\n7;A;4,5;TRUE;none\n\n8;;absent;;moved"
    )
    assert roster_of(tmp_path, european) == expected
    book = openpyxl.Workbook()
    for cells in (
        ["Student", "Class", "Pretest", "Consent", "Excluded"],
        [7, "A", 4.5, True],
        [8, None, None, 0, "moved"],
    ):
        book.active.append(cells)
    book.save(tmp_path / "roster.xlsx")
    assert read_roster(tmp_path / "roster.xlsx", Options())[0] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,pretest\na,1", "no column is named student"),
        ("student,consent\na,maybe", "line 2: consent is 'maybe'"),
        ("student,consent withdrawn\na,yes", "is 'consent withdrawn' the consent column"),
        ("student,pretest\na,1\na,2", "line 3: student 'a' has other values on line 2"),
        ("student,consent\nJosé,no", "line 2: .*not UTF-8"),
        ("student,pretest\n", "lists no students"),
    ],
)
def test_a_doubtful_roster_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        roster_of(tmp_path, text)


def test_a_dry_run_of_the_simulated_roster_needs_no_stack(tmp_path):
    home = Home(tmp_path)
    save_study(home, arms=ARMS)
    run(home, "simulate", "--students", 83, "--roster", tmp_path / "roster.csv")
    output = run(
        home, "assign", tmp_path / "roster.csv", "--study", "demo", "--dry-run", "--out", tmp_path / "arms.csv"
    )
    assert "c: 23 students" in output
    assert (tmp_path / "arms.csv").read_text().count(",a,pretest ") == 30
    with pytest.raises(UserError, match="--map names the column 'Agreed'"):
        run(home, "assign", tmp_path / "roster.csv", "--study", "demo", "--map", "consent=Agreed")
    with pytest.raises(UserError, match="tutorloop init typo"):
        run(home, "assign", tmp_path / "roster.csv", "--study", "typo")


def test_init_writes_the_defaults_and_every_commented_setting_is_valid(tmp_path):
    home = Home(tmp_path)
    run(home, "init", "fall")
    study = home.study("fall")
    assert study == Study(name="fall", salt=study.salt) != Study(name="fall")
    text = (tmp_path / "studies" / "fall.toml").read_text()
    uncommented = re.sub(r'^# (?=\[|[\w"*]+ = )', "", text, flags=re.MULTILINE)
    assert Study.model_validate(tomllib.loads(uncommented)).report.control == "main"
    with pytest.raises(UserError, match="exists already"):
        run(home, "init", "fall")


def test_the_next_semester_can_follow_a_study_that_was_only_imported(tmp_path):
    home = Home(tmp_path / "home")
    (table := tmp_path / "old.csv").write_text("student,action,reward,x\na,WE,1,2\n")
    run(home, "import", table, "--study", "old")
    run(home, "init", "spring", "--after", "old")
    assert home.study("spring").train_on == ("old",)
    with pytest.raises(UserError, match="olf has no students"):
        run(home, "init", "fall", "--after", "olf")


def test_the_next_semester_trains_on_all_before_it_and_drops_their_pins(tmp_path):
    home = Home(tmp_path)
    save_study(home, "one", arms={"pinned": {"model": 3}})
    run(home, "init", "two", "--after", "one")
    run(home, "init", "three", "--after", "two")
    third = home.study("three")
    assert (third.train_on, third.arms["pinned"].model) == (("one", "two"), "champion")
    assert (third.slots, third.simulated) == (home.study("one").slots, True)
    assert third.salt != home.study("two").salt


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[arms.a]\npolicy = 'exprt'", r"arms\.a\.policy: .*'expert'"),
        ("[arms.a]\nshar = 2", r"arms\.a\.shar: no such setting"),
        ("[messages]\nPS = 'Hi {name}'", r"messages: PS cannot fill \{name\}"),
        ("[messages]\nps = 'Hi'", "ps is not a message; use one of"),
    ],
)
def test_a_mistake_in_a_study_file_names_its_key(tmp_path, text, message):
    (tmp_path / "fall.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        run(Home(tmp_path / "home"), "power", "--study", tmp_path / "fall.toml")


def test_simulate_writes_a_log_that_imports_and_refuses_a_real_study(tmp_path):
    home = Home(tmp_path / "home")
    for _ in range(2):
        run(home, "simulate", "--students", 4, "--log", tmp_path / "log.jsonl")
        run(home, "import", tmp_path / "log.jsonl", "--study", "demo")
    assert rows(home, "SELECT count(DISTINCT student), count(*) = count(propensity) FROM decisions") == [(8, True)]
    with pytest.raises(UserError, match="is for real students"):
        run(home, "simulate", "--study", "default", "--log", tmp_path / "log.jsonl")
