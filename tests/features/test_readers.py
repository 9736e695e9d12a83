import gzip
import json
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from features.contract.errors import UserError
from features.contract.events import InvalidEvent
from features.logs.readers.formats import recognise
from features.logs.readers.inputs import Options, ReadReport
from features.logs.readers.tutor_message import body_events
from features.logs.readers.values import parse_number
from features.logs.readers.xapi import statement_events
from tests.features.logs import Lab, event, json_lines, lesson, tabbed, transaction

ASSISTMENTS = """order_id,user_id,assistment_id,problem_id,correct,ms_first_response,skill_name,hint_count,first_action
22,7,100,1001,0,-5,Area,2,1
21,7,90,901,1,4000,Area,0,0
21,7,90,901,1,4000,Circles,0,0
"""
CONTEXT = """<context_message context_message_id="c1" name="START_PROBLEM">{}<dataset><level type="unit"><name>Fractions
</name><problem><name>1/4+1/6</name></problem></level></dataset><condition><name>WE</name></condition></context_message>"""
VERDICT = """<tutor_message context_message_id="c1">{}<semantic_event transaction_id="t1" name="RESULT"/>
<event_descriptor><selection>den</selection><action>Update</action><input><![CDATA[my <answer>]]></input>
</event_descriptor><action_evaluation>INCORRECT</action_evaluation><skill><name>lcd</name></skill></tutor_message>"""


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def statement(verb="answered", target="https://x.test/q1", kind="cmi.interaction", **fields):
    return {
        "id": f"{verb}-id",
        "actor": {"name": "Ada Byron", "mbox": "mailto:ada@x.test"},
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": {"id": target, "definition": {"type": f"http://adlnet.gov/expapi/activities/{kind}"}},
        "timestamp": "2024-03-14T10:00:00+01:00",
    } | fields


def envelope(message, time="2024/03/14 09:00:00.5", source="PACT_CTAT_HTML5"):
    content = quote(f'<?xml version="1.0"?><tutor_related_message_sequence>{message}</tutor_related_message_sequence>')
    attributes = f'user_guid="u1" session_id="s" date_time="{time}" timezone="America/New_York" source_id="{source}"'
    return f'<?xml version="1.0" encoding="UTF-8"?><log_action {attributes}>{content}</log_action>'


def test_assistments_rows_are_ordered_and_their_skills_joined(lab):
    events = lab.read(ASSISTMENTS)
    assert [(e["type"], e["problem"], e.get("correct"), e["time"].second) for e in events] == [
        ("shown", "90", None, 0),
        ("attempt", "90", True, 4),
        ("shown", "100", None, 4),
        ("hint", "100", None, 4),
        ("hint", "100", None, 4),
        ("attempt", "100", False, 4),
    ]
    assert events[1]["skills"] == ["Area", "Circles"]


@pytest.mark.parametrize("text", ["1234.5", "1234,5", "1,234.5", "1\u00a0234,5", "1'234.50", "1.2345E3"])
def test_a_number_reads_alike_however_it_is_grouped(text):
    assert parse_number(text) == 1234.5


def test_any_table_reads_through_a_mapping(lab):
    content = "Pupil;When;Item;OK?;student\n7;14.03.2024 10:00;q1;Yes;x\n7;14.03.2024 10:01;q1;0,5;x\n"
    columns = {"student": "pupil", "time": "When", "problem": "Item", "correct": "OK?"}
    _, first, second = lab.read(content, columns=columns, timezone="Europe/Berlin")
    assert (first["student"], first["time"]) == ("7", datetime(2024, 3, 14, 9, tzinfo=UTC))
    assert (first["correct"], second["correct"]) == (True, 0.5)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "the file is empty"),
        ("Pupil,Mark\na,1\n", {}, "columns 'Pupil', 'Mark'.*--map"),
        ("Pupil,correct\na,1\n", {"columns": {"student": "Learner"}}, "no column is named 'Learner'"),
        ("student,correct,time\na,1,1/2/2024 9:00\n", {}, "line 2: '1/2/2024 9:00' may give the day or the month"),
        ("student,correct\na,7\n", {}, "line 2: correct is '7'"),
        ('student,correct\n"a,1\nb,0\n', {}, "line 2: "),
        ("student,posttest\na,1\n".encode("utf-16"), {}, "--encoding"),
        (gzip.compress(b"student,correct\n" + b"a,1\n" * 99)[:-9], {}, "cannot be read"),
        (b"PK\x03\x04 broken", {}, "not a readable workbook"),
        (b"PAR1 broken", {}, "not a readable Parquet"),
        ('{"student": "a"}\n', {}, "no line is a valid event"),
        ('[{"actor": {}, "verb": ', {}, "not valid JSON"),
        ("student,action,reward\na,WE,1\n", {}, "holds no events"),
        ("student;pretest;posttest\na;7,5;1.250\n", {}, "line 2: posttest is '1.250'; the file has decimal commas"),
    ],
    ids=range(14),
)
def test_a_file_that_cannot_be_read_says_why(lab, content, options, message):
    with pytest.raises(UserError, match=message):
        lab.read(content, **options)


def test_an_invalid_line_is_rejected_and_the_others_count(lab):
    lines = json_lines(lesson()).splitlines()
    content = "\ufeff" + "\r\n".join([*lines[:4], '{"id": 1}', "", "x" * 3_000_000, *lines[4:]])
    assert [each["id"] for each in lab.read(content)] == [each["id"] for each in lesson()]
    assert [place.rpartition(" ")[2] for _, place in lab.report.rejects] == ["5", "7"]


def test_events_without_decisions_get_a_start_for_each_problem(lab):
    log = [event(1, "problem_start", problem="a"), event(2), event(3, problem="a"), event(4, problem="b")]
    lab.load(json_lines(log))
    assert lab.sql("SELECT problem, shown, allowed FROM decisions ORDER BY seq") == [
        ("a", "PS", ["PS"]),
        ("b", "PS", ["PS"]),
    ]


def test_an_answer_keeps_its_grade_and_place_but_not_its_text():
    skill = {"id": "https://x.test/o", "definition": {"type": "https://x.test/objective", "name": {"en": "Tanks"}}}
    context = {"contextActivities": {"parent": [{"id": "https://x.test/quiz"}, skill]}}
    answered = statement(result={"success": False, "response": "my words"}, context=context)
    assert statement_events(answered, "spring") == [
        {
            "id": "answered-id",
            "study": "spring",
            "student": "ada@x.test",
            "type": "attempt",
            "correct": False,
            "problem": "https://x.test/quiz",
            "step": "https://x.test/q1",
            "skills": ["Tanks"],
            "time": datetime(2024, 3, 14, 9, tzinfo=UTC),
        }
    ]


@pytest.mark.parametrize(
    ("given_statement", "expected"),
    [
        (statement(result={"score": {"raw": 2, "max": 2}}), {"type": "attempt", "correct": True}),
        (statement("asked", "https://x.test/q1/hint/2", "info"), {"type": "hint", "problem": "https://x.test/q1"}),
        (statement("asked", "https://x.test/q1/answer", "solution"), {"type": "tell"}),
        (
            statement("passed", "Post-test", "module", result={"score": {"scaled": 0.8}}),
            {"test": "posttest", "score": 0.8},
        ),
        (statement("launched"), None),
        (statement(), None),
        (statement("attempted", result={"success": True}), None),  # Open edX repeats each `evaluated` this way
    ],
)
def test_what_a_statement_means(given_statement, expected):
    events = statement_events(given_statement, "default")
    assert events[0].items() >= expected.items() if expected else events == []


def test_a_statement_without_a_student_is_invalid():
    with pytest.raises(InvalidEvent, match="actor"):
        statement_events(statement(actor={"name": "A"}, result={"success": True}), "default")


@pytest.mark.parametrize("layout", [json.dumps, json_lines, lambda all: json.dumps({"statements": all}, indent=2)])
def test_a_voided_statement_does_not_count(lab, layout):
    answers = [statement(id=name, result={"success": True}) for name in ("kept", "mistake")]
    events = lab.read(layout([*answers, statement("voided", "mistake")]))
    assert [each["id"] for each in events if each["type"] == "attempt"] == ["kept"]


def test_a_posted_message_becomes_an_event():
    (start,), (attempt,) = (body_events(envelope(message.format("")), "spring") for message in (CONTEXT, VERDICT))
    assert (start["type"], start["problem"], start["curriculum_level"]) == ("problem_start", "1/4+1/6", "Fractions")
    assert (attempt["student"], attempt["step"], attempt["correct"], attempt["skills"]) == (
        "u1",
        "den Update",
        False,
        ["lcd"],
    )
    assert attempt["time"] == datetime(2024, 3, 14, 9, 0, 0, 5000, UTC)
    assert body_events(envelope(VERDICT.format(""), source="other"), "spring")[0]["time"].hour == 13
    assert body_events('<log_session_start user_guid="u1"/>', "spring") == []


def test_a_loggers_readable_copy_does_not_count_twice(lab):
    lines = (
        f"[[ENVELOPE]] {envelope(each.format(''))}\n[[CONTENT]] {each.format('')}\n" for each in (CONTEXT, VERDICT)
    )
    shown, attempt = lab.read("".join(lines), action_column="condition")
    assert (shown["action"], attempt["problem"]) == ("WE", "1/4+1/6")


def test_a_document_names_its_students_in_meta(lab):
    meta = "<meta><user_id>u2</user_id><time>2024-03-14 09:00:00:250</time><time_zone>EST</time_zone></meta>"
    document = f"<tutor_related_message_sequence>{CONTEXT.format(meta)}{VERDICT.format(meta)}"
    assert [(e["student"], e["time"].hour) for e in lab.read(document)] == [("u2", 14)] * 2


@pytest.mark.parametrize(
    "body",
    [
        '<!DOCTYPE x [<!ENTITY a "b">]>' + envelope(VERDICT.format("&a;")),
        envelope(VERDICT)[:-5],
        "<log_action " * 99_999,
    ],
    ids=range(3),
)
def test_entities_and_unclosed_messages_are_refused(body):
    with pytest.raises(InvalidEvent):
        body_events(body, "default")


SAMPLES = [
    tabbed([transaction(1, view=1), transaction(2, outcome="HINT")]),
    ASSISTMENTS,
    json_lines(lesson(problems=1)),
    json.dumps([statement(result={"success": True})]),
    envelope(CONTEXT.format("")) + envelope(VERDICT.format("")),
    "student,arm,pretest,posttest\na,x,1,2/4\nb,y,50%,\n",
    "student,step,action,reward,propensity,allowed,x\na,1,WE,0,0.5,WE PS,1\na,2,PS,1,0.5,,2\n",
    "student,correct,time,skill\na,1,2024-03-14 09:00,add\n",
]
DAMAGE = st.sampled_from([*'",;\t\n\0<>{}[]%/-.:9', "", "1e999", "nan", "\\ud800", "²", "99999999999999999999", "null"])


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(SAMPLES), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), DAMAGE), min_size=1, max_size=3)
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, sample, edits):
    for where, length, text in edits:
        start = int(where * len(sample))
        sample = sample[:start] + text + sample[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(sample)
    with suppress(UserError):
        report = ReadReport()
        list(recognise(path, Options()).read(report))
        assert report.rows >= report.skipped.total()
