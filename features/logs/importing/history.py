"""What the warehouse already holds of the students in an import."""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import groupby

from duckdb import DuckDBPyConnection

from features.contract.events import EventDict
from features.contract.identity import Key
from features.warehouse.stored_events import AS_SENT, stored_event
from features.warehouse.views import IS_ADMINISTRATIVE, among

IMPORTED_WORK = f"source <> 'live' AND NOT {IS_ADMINISTRATIVE}"


class Ids:
    """One student's event ids, in eight bytes each."""

    def __init__(self, ids: Collection[str]) -> None:
        self._hashes = array("q", sorted(map(hash, ids)))

    def __contains__(self, event_id: str) -> bool:
        at = bisect_left(self._hashes, wanted := hash(event_id))
        return at < len(self._hashes) and self._hashes[at] == wanted


class History:
    def __init__(self, connection: DuckDBPyConnection, *, replacing: bool) -> None:
        """With `replacing`, earlier imported work is about to go, and does not count."""
        self._connection = connection
        self._kept = f"NOT ({IMPORTED_WORK})" if replacing else "true"
        self.students: set[Key] = set(
            connection.execute("SELECT DISTINCT study, student FROM stored.events").fetchall()
        )

    def ids(self, students: set[Key]) -> dict[Key, Ids]:
        rows = self._select("SELECT study, student, id FROM stored.events WHERE {} ORDER BY study, student", students)
        return {key: Ids([row[2] for row in own]) for key, own in groupby(rows, lambda row: row[:2])}

    def events(self, students: set[Key]) -> Iterator[tuple[Key, list[EventDict]]]:
        """Each student's events in the order in which they counted: imported ones, then live ones, with `source`."""
        query = f"""
            SELECT study, student, source, to_json(event) FROM (SELECT {AS_SENT} FROM events WHERE {{}}) AS event
            ORDER BY study, student, late, source = 'live', seq"""
        for key, own in groupby(self._select(query, students), lambda row: row[:2]):
            yield key, [stored_event(row[3]) | {"source": row[2]} for row in own]

    def _select(self, query: str, students: set[Key]) -> Iterator[tuple]:
        if stored := students & self.students:
            yield from self._connection.sql(query.format(f"{self._kept} AND {among(stored)}")).iter_rows()
