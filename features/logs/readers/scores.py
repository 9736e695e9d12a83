"""Score tables: a row for each student or each of their units, with tests and perhaps an arm."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from features.contract.errors import UserError
from features.contract.events import EventDict
from features.contract.identity import loosely, spell
from features.logs.readers.inputs import ReadReport, Skip, digest
from features.logs.readers.sequence import make_event
from features.logs.readers.table import Row, Table
from features.logs.readers.values import key, quoted

Grade = tuple[float, float | None]
"""The score, and the full marks where the cell gives them."""

_NO_GRADE = frozenset({"", "absent", "ex", "excused", "missing"})
_OWN_COLUMNS = frozenset({"", "student", "arm", "class", "time", "unit", "pretest", "posttest"})
_DATE_ALONE = re.compile(r"[^:]*[-/. ][^:]*[-/. ][^:]*?(.00:00:00)?")
_NOT_A_TEST = re.compile(
    r"(?i:(\b|_)(id|no|number|row|index|unnamed|phone|zip|age|year|section|period|group|gain|nlg)(\b|_))|[a-z]I[Dd]$"
)


def read_scores(table: Table, report: ReadReport) -> Iterator[EventDict]:
    """Ids follow from the table's whole content: the same table adds nothing again, and a corrected one regrades."""
    table.settle_dates("time", report)
    tests = _tests(table, report)
    by_unit = ["unit"] * table.header.has("unit")
    headed = {test: table.header.full_marks(test) for test in tests}
    rows = sorted([row.text(name) for name in ("student", "arm", *tests, *by_unit)] for row in table.rows())
    edition = digest(rows, [*headed.values()])
    now, earlier = datetime.now(UTC), dict[tuple[str, str], tuple[int, object]]()

    def read(row: Row) -> Iterator[EventDict]:
        student, arm, unit = row.text("student"), row.text("arm"), row.text("unit")
        grades = {test: grade for test in tests if (grade := row.parsed(test, lambda text: parse_grade(text, table)))}
        line, content = earlier.setdefault((spell(student), unit), (row.line, (arm, grades)))
        if content != (arm, grades):
            raise UserError(f"student {quoted(student)} has other scores on line {line}")
        if line != row.line or not (grades or arm):
            raise Skip("repeats an earlier row" if grades or arm else "no scores")
        shared: dict[str, Any] = {"study": table.options.study, "student": student, "class_id": row.text("class")}
        if arm:
            yield make_event(id=f"{edition}-arm", type="enrol", time=now, arm=arm, **shared)
        for test, (score, full) in grades.items():
            name = f"{edition}-{digest(test, unit) if unit else digest(test)}"
            fields = {"id": name, "time": _sitting(row) or now, "test": test, "unit": unit, "regrade": True}
            yield make_event(type="score", score=score, max_score=full or headed[test], **fields, **shared)

    return _one_spelling_of_arms(table.convert("student", read, report))


def _sitting(row: Row) -> datetime | None:
    """A date alone means the end of that day: the decisions made on it belong to the episode."""
    time, text = row.time("time"), row.text("time")
    return time + timedelta(days=1, seconds=-1) if time and _DATE_ALONE.fullmatch(text) else time


def _one_spelling_of_arms(events: Iterator[EventDict]) -> Iterator[EventDict]:
    """`control` typed once for `Control` must not become an arm of its own."""
    all_events = list(events)
    arms = [event["arm"] for event in all_events if "arm" in event]
    commonest = {loosely(arm).rstrip("."): arm for arm in sorted(dict.fromkeys(arms), key=arms.count)}
    for event in all_events:
        yield event | {"arm": commonest[loosely(event["arm"]).rstrip(".")]} if "arm" in event else event


def parse_grade(text: str, table: Table) -> Grade | None:
    """`17`, `17/20` or `85%`."""
    if key(text) in _NO_GRADE and not text.startswith("#"):
        return None
    score, _, full = re.sub(r"\s*%$", "/100", text).partition("/")
    points = table.number(score.strip())
    if text.endswith("%"):
        return points / 100, 1
    return points, table.number(full.strip()) if full else None


def _tests(table: Table, report: ReadReport) -> list[str]:
    """The two main tests, and each further column that holds only grades and is not named like an id."""
    header = table.header
    others = [name for name, found in zip(header.names, header.keys, strict=True) if found not in _OWN_COLUMNS]
    further = [
        name for name in others if "post" in key(name) or (not _NOT_A_TEST.search(name) and _graded(table, name))
    ]
    if ignored := [name for name in others if name not in further]:
        report.note(f"columns not read as tests: {', '.join(ignored)}")
    return [*filter(header.has, ("pretest", "posttest")), *further]


def _graded(table: Table, column: str) -> bool:
    try:
        return any([parse_grade(row.text(column), table) for row in table.rows() if row.text("student")])  # noqa: C419
    except ValueError:
        return False
