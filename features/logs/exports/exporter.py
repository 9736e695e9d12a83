"""Chooses what leaves the warehouse, and puts it in place whole."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import duckdb

from features.contract.errors import UserError
from features.logs.exports import arrays, datashop, tables
from features.logs.exports.selection import Selection
from features.warehouse import Warehouse
from features.warehouse.pinning import pinned

Format = Literal["duckdb", "parquet", "csv", "datashop", "d3rlpy"]
WRITERS: dict[Format, Callable[[Selection, Path], dict[str, int]]] = {
    "duckdb": tables.write_duckdb,
    "parquet": tables.write_parquet,
    "csv": tables.write_csv,
    "datashop": datashop.write_transactions,
    "d3rlpy": arrays.write_arrays,
}
SUFFIXES: dict[str, Format] = {
    ".duckdb": "duckdb",
    ".db": "duckdb",
    ".parquet": "parquet",
    ".csv": "csv",
    ".txt": "datashop",
    ".npz": "d3rlpy",
}


def export(
    warehouse: Warehouse,
    target: Path,
    form: Format | None = None,
    *,
    study: str | None = None,
    views: tuple[str, ...] = (),
    point: str | None = None,
    overwrite: bool = False,
) -> tuple[dict[str, int], int]:
    """Returns the rows written for each table, and how many students were left out for want of consent."""
    form = form or SUFFIXES.get(target.suffix.lower())
    if form not in WRITERS:
        raise UserError(f"{target}: end its name in {', '.join(SUFFIXES)}, or give --format {'|'.join(WRITERS)}")
    if target.resolve().is_relative_to(warehouse.home.path):
        raise UserError(f"{target} is inside the home, which tutorloop manages; choose a place outside it")
    try:
        with pinned(warehouse) as connection, TemporaryDirectory(prefix=".export-", dir=target.parent) as folder:
            selection = Selection(connection, study, views, point)
            counts = WRITERS[form](selection, Path(folder) / target.name)
            _move(Path(folder), target.parent, overwrite)
            return counts, selection.without_consent
    except duckdb.OutOfMemoryException:
        raise UserError(f"{target}: there is too little memory; export one --study or --view at a time") from None
    except (OSError, duckdb.IOException) as error:
        raise UserError(f"{target}: cannot be written: {getattr(error, 'strerror', None) or error}") from None


def _move(drafts: Path, folder: Path, overwrite: bool) -> None:
    moves = {file: folder / file.relative_to(drafts) for file in drafts.rglob("*") if file.is_file()}
    if taken := [place for place in moves.values() if place.exists() and not overwrite]:
        raise UserError(f"{taken[0]} exists; choose another name, or give --overwrite")
    for file, place in moves.items():
        place.parent.mkdir(exist_ok=True)
        file.replace(place)
