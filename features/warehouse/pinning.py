"""A connection for long jobs, whose files compaction cannot take away."""

from collections.abc import Iterator
from contextlib import contextmanager

from duckdb import DuckDBPyConnection

from features.warehouse import Snapshot, Warehouse


@contextmanager
def pinned(warehouse: Warehouse) -> Iterator[DuckDBPyConnection]:
    """The views over hard links to today's files."""
    with warehouse.batches.draft() as folder:
        for batch in warehouse.snapshot().batches:
            for file in batch.glob("*.parquet"):
                (folder / file.name).hardlink_to(file)
        with Snapshot([folder], warehouse.home).connect() as connection:
            yield connection
