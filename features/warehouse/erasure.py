"""Removes students from the warehouse for good."""

from filelock import FileLock

from features.contract.identity import Key
from features.warehouse import Warehouse
from features.warehouse.pseudonyms import Pseudonymiser
from features.warehouse.schema import TABLES
from features.warehouse.views import among, literal

STUDENT_TABLES = [table for table, columns in TABLES.items() if "student" in columns]


def rows_of(warehouse: Warehouse, alias: str) -> dict[str, dict[str, int]]:
    """How many rows each study has of a student, by table."""
    counts = " UNION ALL ".join(
        f"SELECT study, '{table}', count(*) FROM stored.{table} WHERE student = {literal(alias)} GROUP BY study"
        for table in STUDENT_TABLES
    )
    found: dict[str, dict[str, int]] = {}
    with warehouse.connect() as connection:
        for study, table, count in connection.execute(f"FROM ({counts}) ORDER BY ALL").fetchall():
            found.setdefault(study, {})[table] = count
    return found


def erase_students(warehouse: Warehouse, students: set[Key]) -> None:
    """First bar them from entering, then wait for the writes that began before that, then erase."""
    Pseudonymiser(warehouse.home).forget(students)
    for writing in (warehouse.batches.root / "drafts").glob("*.lock"):
        with FileLock(writing):
            pass
    warehouse.erase(dict.fromkeys(STUDENT_TABLES, among(students)))
