"""Recognises a file's format by its content."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from features.contract.errors import UserError
from features.logs.readers import attempts, datashop, decision_table, jsonl, scores, tutor_message, xapi
from features.logs.readers.grids import candidate_grids
from features.logs.readers.inputs import File, Options, ReadReport, open_text
from features.logs.readers.table import Header, Table
from features.logs.readers.values import key

Kind = Literal["events", "transactions", "scores", "decisions"]
HEADER_WITHIN_LINES = 30


@dataclass(frozen=True)
class InputFile:
    path: File
    format: str
    kind: Kind
    read: Callable[[ReadReport], Any]
    table: Table | None = None


@dataclass(frozen=True)
class TableFormat:
    name: str
    kind: Kind
    read: Callable[[Table, ReadReport], Any]
    needs: tuple[str, ...]
    """Columns; `a|b` is either."""


_STEP = (datashop.STUDENT, "Problem Name", "Step Name", "First Attempt|Correct First Attempt")
_ORDER = "|".join(attempts.ASSISTMENTS_ORDER)
TABLE_FORMATS = (
    TableFormat(
        "DataShop transactions", "transactions", datashop.read_transactions, (datashop.STUDENT, "Time", "Outcome")
    ),
    TableFormat("DataShop student-steps", "transactions", datashop.read_student_steps, _STEP),
    TableFormat("ASSISTments", "transactions", attempts.read_assistments, ("user_id", _ORDER, "correct")),
    TableFormat(
        "lab decision table", "decisions", decision_table.read_decisions, ("student", "priorTutorAction", "reward")
    ),
    TableFormat("decision table", "decisions", decision_table.read_decisions, ("student", "action", "reward")),
    TableFormat("attempt table", "transactions", attempts.read_attempts, ("student", "correct")),
    TableFormat("score table", "scores", scores.read_scores, ("student", "pretest|posttest")),
)


def recognise_all(paths: Iterable[File], options: Options) -> list[InputFile]:
    """A folder stands for the files in it."""
    inputs = []
    for path in paths:
        files: Sequence[File] = [path]
        if isinstance(path, Path) and path.is_dir():
            files = sorted(file for file in path.glob("[!.~]*") if file.is_file())
        if not files:
            raise UserError(f"{path}: the folder holds no files")
        inputs += [recognise(file, options) for file in files]
    if tables := [input_file.table for input_file in inputs if input_file.table]:
        _check_named_columns(tables, options)
    return inputs


def of_kind(inputs: list[InputFile], kind: Kind) -> list[InputFile]:
    return [input_file for input_file in inputs if input_file.kind == kind]


def recognise(path: File, options: Options) -> InputFile:
    if isinstance(path, Path) and path.exists() and not path.is_file():
        raise UserError(f"{path}: not a file. A log is read more than once, so save a pipe's content first")
    with open_text(path, options) as file:
        head = file.read(1 << 17).lstrip()
    if not head:
        raise UserError(f"{path}: the file is empty; export it again")
    if re.match(r"(?:(?:```|#|//).*\n)*+[\[\s]*+\{", head):
        if '"actor"' in head and '"verb"' in head:
            return InputFile(path, "xAPI", "transactions", lambda report: xapi.read_statements(path, options, report))
        return InputFile(path, "events", "events", lambda report: jsonl.read_lines(path, options, report))
    if table := _find_table(path, options):
        return table
    if re.search(r"<(log_action|tutor_related_message_sequence)\b", head):
        return InputFile(path, "tutor_message", "transactions", lambda r: tutor_message.read_messages(path, options, r))
    raise UserError(_why_unknown(path, options))


def candidate_tables(path: File, options: Options) -> Iterator[Table]:
    """Each row near the top, taken as the header: a title or the export's details may stand above the real one."""
    for grid in candidate_grids(path, options):
        try:
            for line, cells in islice(grid.lines(), HEADER_WITHIN_LINES):
                yield Table(path, grid, line, Header(cells, options), options)
        except UserError:
            if not hasattr(grid, "separator"):
                raise


def _lacking(table: Table, form: TableFormat) -> list[str]:
    return [need for need in form.needs if not any(map(table.header.has, need.split("|")))]


def _find_table(path: File, options: Options) -> InputFile | None:
    if options.action_column:
        as_decisions = replace(options, columns={**options.columns, "action": options.action_column})
        if found := _first_match(path, as_decisions, [form for form in TABLE_FORMATS if form.kind == "decisions"]):
            return found
    return _first_match(path, options, TABLE_FORMATS)


def _first_match(path: File, options: Options, forms: Iterable[TableFormat]) -> InputFile | None:
    for table in candidate_tables(path, options):
        present = set(map(key, table.header.names))
        columns = {ours: theirs for ours, theirs in options.columns.items() if key(theirs) in present}
        table.header = Header(table.header.names, replace(options, columns=columns))
        if form := next((form for form in forms if not _lacking(table, form)), None):
            return InputFile(path, form.name, form.kind, partial(form.read, table), table)
    return None


def _check_named_columns(tables: list[Table], options: Options) -> None:
    """An option may concern only one of several files, such as a log but not its gradebook."""
    present = {key(name) for table in tables for name in table.header.names}
    for name in filter(None, (*options.columns.values(), options.action_column)):
        if key(name) not in present:
            raise UserError(f"{tables[0].path}: no column is named {name!r}; it has {_listed(tables[0])}")


def _listed(table: Table) -> str:
    names = [repr(name[:40]) for name in dict.fromkeys(table.header.names) if name]
    return ", ".join(names[:30]) + (f" and {len(names) - 30} more" if len(names) > 30 else "")


def _why_unknown(path: File, options: Options) -> str:
    tables = list(candidate_tables(path, options))
    pairs = [(table, form) for table in tables for form in TABLE_FORMATS if len(table.header.names) > 1]
    if not pairs or any("\0" in name for name in tables[0].header.names):
        return f"{path}: not a table, JSON or tutor_message XML. If it is text in another encoding, give --encoding"
    table, form = max(pairs, key=lambda pair: (len(pair[1].needs) - len(_lacking(*pair)), -pair[0].header_line))
    _check_named_columns([table], replace(options, action_column=None))
    lacking = _lacking(table, form)
    if len(form.needs) - len(lacking) > 1:
        needed = f"As {form.name} it lacks {' and '.join(need.replace('|', ' or ') for need in lacking)}"
    else:
        needed = "It needs student, and also correct (attempts), action and reward (decisions) or posttest (scores)"
    return f"{path}: no known format has the columns {_listed(table)}. {needed}; name yours with --map OURS=THEIRS"
