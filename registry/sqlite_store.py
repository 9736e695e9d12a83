"""Care of MLflow's SQLite store: it is created once, and finds its artifacts after a move."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from features.warehouse.home import write_atomically

# MLflow stores absolute artifact paths and has no call that changes them.
PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def open_store(uri: str, database: Path) -> tuple[MlflowClient, str]:
    """A client, and the URI of the artifact folder, which lies beside the database."""
    artifacts = database.parent / "mlartifacts"
    artifacts.mkdir(parents=True, exist_ok=True)
    here, marker = artifacts.as_uri(), artifacts / ".location"
    with FileLock(artifacts / ".lock"):
        client = MlflowClient(uri, uri)
        before = marker.read_text() if marker.exists() else None
        if before != here:
            if before:
                _repoint(database, f"{before}/", f"{here}/")
            write_atomically(marker, here.encode())
    return client, here


def _repoint(database: Path, old: str, new: str) -> None:
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, columns in PATH_COLUMNS.items():
            for column in columns:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                    f" WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old, "new": new},
                )
