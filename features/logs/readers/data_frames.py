"""A polars or pandas frame as a file in memory, so that the same readers and checks apply to it."""

from io import BytesIO

import pandas as pd
import polars as pl
import polars.selectors as cs
from msgspec import json

from features.contract.errors import UserError
from features.contract.events import UNTIMED, WORK
from features.logs.readers.inputs import MemoryFile
from features.logs.readers.values import key

_ENVELOPE = {"id", "student", "time", "type"}
_COMMON_TYPES = [*WORK, *UNTIMED, "decision_request", "shown"]
_MIXED = ("mixed", "mixed-integer")


def frame_as_file(frame: object, name: str) -> MemoryFile:
    """Events of the contract become JSON Lines, and any other table Parquet. Messages count its rows from 1."""
    if isinstance(frame, pd.DataFrame):
        frame = _from_pandas(frame, name)
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise UserError(f"expected a path, or a polars or pandas frame, and not a {type(frame).__name__}")
    table = (
        frame.lazy().with_columns((cs.categorical() | cs.enum()).cast(pl.String), cs.float().fill_nan(None)).collect()
    )
    if table.is_empty():
        raise UserError(f"{name} has no rows")
    content = BytesIO()
    if set(table.columns) >= _ENVELOPE and table["type"].cast(pl.String).is_in(_COMMON_TYPES).any():
        _write_events(table, content)
    else:
        skills = [column for column in table.select(cs.list()).columns if key(column) in ("skill", "skills")]
        table.with_columns(pl.col(skills).cast(pl.List(pl.String)).list.join("~~")).write_parquet(content)
    return MemoryFile(name, content.getvalue())


def _write_events(table: pl.DataFrame, content: BytesIO) -> None:
    """`context` and `attributes` may be structs, or JSON text as in the views. A struct has every row's keys."""
    if not (objects := [name for name in ("context", "attributes") if name in table]):
        table.write_ndjson(content)
        return
    for line, cells in zip(
        table.drop(objects).write_ndjson().split("\n"), table.select(objects).iter_rows(), strict=False
    ):
        members = (f',"{name}":{_as_json(cell)}' for name, cell in zip(objects, cells, strict=True) if cell)
        content.write(f"{line[:-1]}{''.join(members)}}}\n".encode())


def _as_json(cell: object) -> str:
    if isinstance(cell, dict):
        cell = json.encode({name: value for name, value in cell.items() if value is not None}).decode()
    return str(cell).replace("\n", " ")


def _from_pandas(frame: pd.DataFrame, name: str) -> pl.DataFrame:
    """A named index becomes a column. A column that mixes numbers and words, as a gradebook's may, becomes text."""
    named_index = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = (frame.reset_index(named_index) if named_index else frame).rename(columns=str)
    if frame.columns.has_duplicates:
        raise UserError(f"{name}: two columns are named {frame.columns[frame.columns.duplicated()][0]!r}; rename one")
    objects = frame.columns.intersection(["context", "attributes"])
    frame = frame.assign(**{name: frame[name].map(_dict_as_json) for name in objects})
    return pl.from_pandas(frame.astype({column: "string" for column, values in frame.items() if _is_mixed(values)}))


def _dict_as_json(cell: object) -> object:
    return json.encode(cell, enc_hook=lambda number: number.item()).decode() if isinstance(cell, dict) else cell


def _is_mixed(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in _MIXED and not values.dropna().map(pd.api.types.is_list_like).all()
