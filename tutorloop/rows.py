"""A query's rows as dicts."""

from typing import Any

from duckdb import DuckDBPyConnection

Row = dict[str, Any]


def fetch_rows(connection: DuckDBPyConnection, query: str, **parameters: Any) -> list[Row]:
    result = connection.execute(query, parameters)
    columns = [column[0] for column in result.description]
    return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]
