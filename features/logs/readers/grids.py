"""Rows of text cells, from delimited text, a workbook's sheet or Parquet."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from features.contract.errors import UserError
from features.logs.readers.inputs import File, Options, open_bytes, open_text

SEPARATORS = "\t,;|"
MAX_LINE_CHARS = 1 << 24
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Delimited:
    path: File
    options: Options
    separator: str

    def lines(self, width: int = 0) -> Iterator[Line]:
        """Each row with its line number. `width` is the header's, once it is known."""
        csv.field_size_limit(MAX_LINE_CHARS)
        with open_text(self.path, self.options) as file:
            numbered = enumerate(iter(lambda: file.readline(MAX_LINE_CHARS), ""), 1)
            for number, line in numbered:
                if len(line) == MAX_LINE_CHARS:
                    raise UserError(f"{self.path} line {number}: longer than the limit, {MAX_LINE_CHARS:,} characters")
                cells = line.rstrip("\n").split(self.separator)
                if '"' not in line:
                    yield number, cells
                elif self.separator == "\t" and len(cells) == width:
                    # DataShop leaves a student's own quotation marks bare, and they must not swallow later rows.
                    yield number, [_unquote(cell) if cell.endswith('"') else cell for cell in cells]
                else:
                    yield number, self._quoted_row(number, chain([line], (more for _, more in numbered)))

    def _quoted_row(self, number: int, lines: Iterator[str]) -> list[str]:
        try:
            return next(csv.reader(lines, delimiter=self.separator, skipinitialspace=True))
        except csv.Error:
            raise UserError(f"{self.path} line {number}: a quotation mark is never closed; mend that cell") from None


def _unquote(cell: str) -> str:
    text = cell.lstrip()
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == '"' else cell


@dataclass(frozen=True)
class Sheet:
    cells: list[list[str]]

    def lines(self, width: int = 0) -> Iterator[Line]:
        return enumerate(self.cells, 1)


@dataclass(frozen=True)
class Parquet:
    path: File

    def frames(self) -> Iterator[pl.DataFrame]:
        with open_bytes(self.path) as file:
            try:
                yield from map(pl.DataFrame, pq.ParquetFile(file).iter_batches(20_000))
            except pa.ArrowException as error:
                raise UserError(f"{self.path}: not a readable Parquet file: {error}") from None

    def lines(self, width: int = 0) -> Iterator[Line]:
        return enumerate(self._rows())

    def _rows(self) -> Iterator[list[str]]:
        for index, frame in enumerate(self.frames()):
            if index == 0:
                yield frame.columns
            yield from (list(map(_text, row)) for row in frame.iter_rows())


Grid = Delimited | Sheet | Parquet


def _text(value: object) -> str:
    """Spreadsheets hold the id 1042 as a float."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _sheets(path: File) -> list[Grid]:
    with open_bytes(path) as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            named = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            sheets = [sheet.to_python(skip_empty_area=False) for sheet in named]
        except CalamineError as error:
            raise UserError(f"{path}: not a readable workbook ({error}); if it is a zip archive, unpack it") from None
    return [Sheet([list(map(_text, row)) for row in rows]) for rows in sheets]


def candidate_grids(path: File, options: Options) -> list[Grid]:
    """Each way in which the file might hold a table."""
    with open_bytes(path) as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return [Parquet(path)]
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return _sheets(path)
    return [Delimited(path, options, separator) for separator in SEPARATORS]
