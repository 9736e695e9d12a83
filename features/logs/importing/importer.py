"""Imports a set of files in one step."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path

from duckdb import DuckDBPyConnection
from filelock import FileLock

from features.contract.errors import UserError
from features.contract.identity import Key
from features.logs.importing.draft import Draft, open_draft
from features.logs.importing.gradebook import GradebookImport
from features.logs.importing.history import History
from features.logs.importing.logs import LogImport
from features.logs.importing.summary import Summary
from features.logs.importing.tables import TableImport
from features.logs.readers.formats import Source, of_kind, recognise_all
from features.logs.readers.log import ordered_transactions
from features.logs.readers.source import Options
from features.warehouse import Warehouse
from features.warehouse.erasure import erase_students
from features.warehouse.home import Home
from features.warehouse.pinning import pinned
from features.warehouse.pseudonyms import Pseudonymiser


def import_files(warehouse: Warehouse, paths: Iterable[Path], options: Options, *, replace: bool = False) -> Summary:
    """Add what the warehouse lacks. With `replace`, these files stand in for their students' earlier imported work."""
    sources, home = recognise_all(paths, options), warehouse.home
    # One import at a time, so that each sees all that the one before it added.
    with FileLock(home.folder("locks") / "import"), open_draft(warehouse) as draft, pinned(warehouse) as connection:
        connection.execute("SET memory_limit = '1GB'")  # work past it spills to disk
        draft.summary.formats = Counter(source.format for source in sources)
        withdrawn = _add_logs(sources, options, connection, home, draft, replace)
        if tables := of_kind(sources, "decisions"):
            table_import = TableImport(connection, Pseudonymiser(home), draft, options.study, replacing=replace)
            for source in tables:
                table_import.add(source)
        if gradebooks := of_kind(sources, "scores"):
            gradebook_import = GradebookImport(connection, home, draft, options.study)
            for source in gradebooks:
                gradebook_import.add(source)
        if not draft.summary.report.rows:
            raise UserError(f"{sources[0].path}: there are no rows below the header; export it again")
        draft.publish(sources, options.study)
    if withdrawn:
        erase_students(warehouse, withdrawn)
    return draft.summary


def _add_logs(
    sources: list[Source], options: Options, connection: DuckDBPyConnection, home: Home, draft: Draft, replace: bool
) -> set[Key]:
    """Returns the students whom the logs ask to forget."""
    own, report = of_kind(sources, "events"), draft.summary.report
    if not (own or of_kind(sources, "transactions")):
        return set()
    with closing(LogImport(home, History(connection, replacing=replace), draft, replacing=replace)) as logs:
        logs.add_students(ordered_transactions(sources, options, report))
        logs.add_stream(chain.from_iterable(source.read(report) for source in own))
    return logs.withdrawn
