"""Decision tables: a row for each decision, with the state before it, the action and the reward."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import polars as pl

from features.contract.errors import UserError
from features.contract.events import ACTIONS, LEVEL_OF
from features.contract.identity import spell
from features.logs.readers.grids import Parquet
from features.logs.readers.inputs import ReadReport
from features.logs.readers.sequence import ACTION_NAMED
from features.logs.readers.table import Row, Table
from features.logs.readers.values import MISSING, key, quoted

LAB_ACTION = "priorTutorAction"
LABELS = ("student", "action", "problem", "step", "level", "point", "allowed")
NUMBERS = ("reward", "propensity", "pretest")
NEVER_STATE = frozenset({"", "unnamed0", "study", "posttest", "time", "id", "arm", "course", "session", "done"}) | {
    key(prefix + action) for prefix in "pq" for action in LEVEL_OF
}
"""A post-test in the state would leak the outcome, and a logged probability or Q-value the action."""
MAX_ACTIONS = 1000
DENSE_FROM_ROWS = 20
"""Rewards before students' last rows. Fewer do not show that each decision has its own."""
_LINE = "\0line"


def read_decisions(table: Table, report: ReadReport) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The decisions, each student's in order, and their features row for row."""
    header, lab = table.header, table.header.has(LAB_ACTION)
    named = {name: name for name in (*LABELS, *NUMBERS)}
    if lab:  # its Level is a feature
        named |= {"action": LAB_ACTION, "problem": "currProb", "level": "", "point": ""}
    columns = {ours: header.find(theirs)[0] for ours, theirs in named.items() if header.has(theirs)}
    others = [at for at, found in enumerate(header.keys) if at not in columns.values() and found not in NEVER_STATE]
    _check_names(table, [*columns.values(), *others])
    labels = [at for name, at in columns.items() if name in LABELS]
    numbers = [at for name, at in columns.items() if name in NUMBERS]
    try:
        cells, others = _load(table, labels, numbers, others, report)
    except pl.exceptions.InvalidOperationError as error:
        raise UserError(f"{table.path}: a column holds neither text nor numbers: {error}") from None
    decisions = cells.select(_LINE, *(pl.col(str(at)).alias(name) for name, at in columns.items()))
    features = pl.DataFrame([cells[str(at)].cast(pl.Float32).alias(header.names[at]) for at in others])
    if "level" in decisions and not set(decisions["level"].drop_nulls().str.to_lowercase()) <= set(ACTIONS):
        features = features.with_columns(_own_level(decisions.drop_in_place("level")))
    if "point" in decisions and (numbered := _own_level(decisions["point"])):
        features, decisions = features.with_columns(numbered), decisions.drop("point")
    decisions = _describe(_ordered(decisions.with_row_index("row"), table), table, lab)
    features = features[decisions["row"]] if features.width else features
    if lab:
        report.note("each row's features follow its action, so a decision's state is the student's row before")
        features = features.shift(1).select(pl.when(~decisions["student"].is_first_distinct()).then(pl.all()))
    return decisions.drop("row", _LINE).with_columns(reward=_known_rewards(decisions, report)), features


def _known_rewards(decisions: pl.DataFrame, report: ReadReport) -> pl.Expr:
    """Where most decisions have a reward of their own, an empty one is missing.

    Elsewhere it is 0, unless it is the student's last and none came before: then the outcome is missing.
    """
    reward, earlier = pl.col("reward"), decisions.filter(~pl.col("student").is_last_distinct())["reward"]
    if earlier.count() >= max(len(earlier) / 2, DENSE_FROM_ROWS) and (earlier != 0).any():
        if empty := decisions["reward"].null_count():
            report.note(f"{empty:,} rewards are empty; each counts as the mean of its student's others, and not as 0")
        return reward
    missing = reward.last().is_null() & (reward.fill_null(0) == 0).all()
    return pl.when(~missing.over("student")).then(reward.fill_null(0))


def _own_level(level: pl.Series) -> list[pl.Series]:
    """A `level` that is not `problem` or `step` is the tutor's own. Like `point`, it is state if it is a number."""
    numbers = level.cast(pl.Float32, strict=False)
    return [numbers] if numbers.null_count() == level.null_count() else []


def _check_names(table: Table, columns: list[int]) -> None:
    names = [table.header.names[at].casefold() for at in columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise UserError(f"{table.place(table.header_line)}: two columns are named {quoted(twice)}; rename one")


def _load(
    table: Table, labels: list[int], numbers: list[int], others: list[int], report: ReadReport
) -> tuple[pl.DataFrame, list[int]]:
    """The cells, by column number. Of the `others`, those whose first values are mostly numbers are kept."""
    parts, states = [], None
    for batch in _batches(table, report):
        states = [at for at in others if _numeric(batch[str(at)])] if states is None else states
        texts = [_label(batch[str(at)]) for at in labels]
        values = [_numbers(batch, at, table, report) for at in numbers]
        compact = [_numbers(batch, at, table, report).cast(pl.Float32) for at in states]
        parts.append(pl.DataFrame([batch[_LINE], *texts, *values, *compact]))
    if states is None:
        raise UserError(f"{table.path}: the table has a header and no decisions")
    if ignored := [table.header.names[at] for at in others if at not in states]:
        report.note(f"columns left out of the state, as they hold no numbers: {', '.join(ignored)}")
    return pl.concat(parts), states


def _batches(table: Table, report: ReadReport) -> Iterator[pl.DataFrame]:
    names = [str(at) for at in range(len(table.header.names))]
    if isinstance(table.grid, Parquet):
        done = 0
        for frame in table.grid.frames():
            frame.columns = names
            yield frame.with_row_index(_LINE, done + 1)
            done, report.rows = done + frame.height, report.rows + frame.height
        return
    rows = table.convert("student", lambda row: [row], report)
    while batch := list(islice(rows, 5000)):
        padded = (row.cells + [""] * (len(names) - len(row.cells)) for row in batch)
        columns = dict(zip(names, zip(*padded, strict=False), strict=False))
        yield pl.DataFrame({_LINE: [row.line for row in batch], **columns})


def _label(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.List):
        cells = cells.cast(pl.List(pl.String)).list.join("|")
    text = cells.cast(pl.String).str.strip_chars().str.normalize("NFC").str.replace(r"^(\d+)\.0$", "$1")
    return text.set(text.is_in(MISSING).fill_null(False), None)


def _numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype == pl.Boolean
    present = _label(cells).drop_nulls()
    return 2 * present.str.contains(r"^[-+(\u2212]?[\d.,'\s]+([eE][-+]?\d+)?[-)%]?$|^(?i:true|false)$").sum() >= len(
        present
    )


def _numbers(batch: pl.DataFrame, at: int, table: Table, report: ReadReport) -> pl.Series:
    """Polars reads the plain numbers at once; the few that it cannot go through the rules for single cells."""
    cells = batch[str(at)]
    values = cells.cast(pl.Float64, strict=False).fill_nan(None)
    odd = (values.abs() > 1e38).fill_null(cells.is_not_null() & (cells.cast(pl.String) != ""))
    if table.has_decimal_commas:
        odd |= cells.str.contains(".", literal=True)
    if not odd.any():
        return values
    texts = cells.filter(odd).cast(pl.String)
    lines = dict(zip(texts.reverse(), batch[_LINE].filter(odd).reverse(), strict=True))
    read = {text: _number(Row(table, line, [""] * at + [text]), at, report) for text, line in lines.items()}
    return values.scatter(odd.arg_true(), texts.replace_strict(read, return_dtype=pl.Float64))


def _number(row: Row, at: int, report: ReadReport) -> float | None:
    column = row.table.header.keys[at]
    if (word := key(row.cells[at])) in ("true", "false"):
        return float(word == "true")
    try:
        number = row.number(column)
        if number is not None and abs(number) > 1e38:
            raise row.wrong(column, "expected a number below 1e38")
    except UserError as error:
        raise UserError(f"{row.table.place(row.line)}: {error}, or an empty cell") from None
    return number


def _refuse(decisions: pl.DataFrame, faulty: pl.Expr, table: Table, message: str) -> None:
    if (found := decisions.filter(faulty)).height:
        raise UserError(f"{table.place(found[_LINE].min())}: {message}")  # type: ignore[arg-type]


def _ordered(decisions: pl.DataFrame, table: Table) -> pl.DataFrame:
    """By `step` where it numbers a student's decisions; else as the file has them."""
    for name in ("student", "action"):
        _refuse(decisions, pl.col(name).is_null(), table, f"the {name} is missing; fill it in or remove the row")
    spelled = {student: spell(student) for student in decisions["student"].unique()}
    decisions = decisions.with_columns(pl.col("student").replace_strict(spelled))
    steps = decisions["step"].cast(pl.Float64, strict=False) if "step" in decisions else None
    place = pl.int_range(1, pl.len() + 1).over("student")
    if steps is not None and not steps.null_count():
        numbered = decisions.with_columns(step=steps)
        if not numbered.select("student", "step").is_duplicated().any():
            ordered = numbered.sort("student", "step")
            seq = pl.col("step").cast(pl.Int64) if (steps % 1 == 0).all() and (steps.abs() < 2**53).all() else place
            return ordered.with_columns(seq=seq, id=pl.format("step-{}", "step").str.strip_suffix(".0"))
        again = ~pl.struct(
            "student", "step", *{"problem", "level", "point"} & set(decisions.columns)
        ).is_first_distinct()
        _refuse(numbered, again, table, "the student has this step twice; remove the repeat, or the step column")
    ordered = decisions.sort("student", maintain_order=True)
    return ordered.with_columns(seq=place, id=pl.format("row-{}", place))


def _describe(decisions: pl.DataFrame, table: Table, lab: bool) -> pl.DataFrame:
    """Adds `shown`, `level`, `point` and `allowed`."""
    written = decisions["action"].unique(maintain_order=True).to_list()
    if len(written) > MAX_ACTIONS:
        raise UserError(f"{table.path}: action has {len(written):,} values; the limit is {MAX_ACTIONS:,}")
    names = {text: _action(text, table) for text in written}
    levels = {LEVEL_OF.get(name) for name in names.values()}
    level = pl.col("shown").replace_strict(LEVEL_OF, default="problem")
    if None in levels and "problem" not in levels:  # a chat tutor's `tell` is one of its own moves
        names, level = {text: table.actions.get(key(text), text) for text in written}, pl.lit("problem")
    decisions = decisions.with_columns(shown=pl.col("action").replace_strict(names))
    point = pl.col("point") if "point" in decisions else pl.lit(None, pl.String)
    level = (
        pl.when(point.is_in(list(ACTIONS))).then(point).when(point.is_not_null()).then(pl.lit("step")).otherwise(level)
    )
    if "level" in decisions:
        level = pl.col("level").str.to_lowercase().fill_null(level)
    decisions = decisions.with_columns(level=level, point=point.fill_null(level))
    among = ("point", "problem") if lab and "problem" in decisions else ("point",)
    allowed = pl.col("shown").unique().sort().implode().over(among)
    if "allowed" in decisions:
        lists = {
            text: [names.get(each) or _action(each, table) for each in _listed(text, names)]
            for text in decisions["allowed"].drop_nulls().unique()
        }
        allowed = (
            pl.col("allowed").replace_strict(lists, default=None, return_dtype=pl.List(pl.String)).fill_null(allowed)
        )
    decisions = decisions.with_columns(allowed=allowed)
    _refuse(decisions, ~pl.col("allowed").list.contains(pl.col("shown")), table, "the action is not among the allowed")
    if "propensity" in decisions:
        impossible = ~pl.col("propensity").is_between(0, 1, closed="right")
        _refuse(decisions, impossible, table, "propensity must be above 0 and at most 1, or empty if it is unknown")
    return decisions.drop("action", "step", strict=False)


def _listed(text: str, written: Collection[str]) -> list[str]:
    """The actions in a cell. Spaces part them too, unless they are within an action's name."""
    parts = (part.strip("[]'\" ") for part in re.split("[,;|]", text))
    return [name.strip("'\"") for part in parts for name in ([part] if part in written else part.split())]


def _action(text: str, table: Table) -> str:
    return table.actions.get(key(text)) or ACTION_NAMED.get(key(text)) or text
