"""A private DuckDB database. Users' text reaches it as parameters and Arrow tables, never as SQL."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, ClassVar

import duckdb
import pyarrow as pa

_MEMORY_LIMIT = "1200MB"


class _Lease:
    """Closes a connection when its last user goes, but only in the process that opened it.

    A forked DataLoader worker that garbage-collected a connection would crash on threads it does not have.
    """

    _open: ClassVar[set[duckdb.DuckDBPyConnection]] = set()

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._open.add(connection)
        weakref.finalize(self, self._close, connection, os.getpid())

    @classmethod
    def _close(cls, connection: duckdb.DuckDBPyConnection, owner: int) -> None:
        if os.getpid() == owner:
            cls._open.discard(connection)
            connection.close()


class Database:
    """Keyword arguments are `$name` parameters or, if they are Arrow tables, tables of that name."""

    def __init__(self) -> None:
        spill = Path(tempfile.gettempdir()) / f"dataviz-spill-{secrets.token_hex(6)}"  # made only if needed
        self._connection = duckdb.connect(
            config={
                "memory_limit": _MEMORY_LIMIT,
                "temp_directory": str(spill),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self.schema = "main"
        self._lease = _Lease(self._connection)

    def in_new_schema(self, number: int) -> "Database":
        scoped = copy(self)
        scoped.schema = f"loader_{number:d}"
        self.run(f"CREATE SCHEMA {scoped.schema}")
        return scoped

    def run(self, sql: str, **inputs: Any) -> list[tuple[Any, ...]]:
        with self._cursor(sql, inputs) as (cursor, parameters):
            return cursor.execute(sql, parameters).fetchall()

    def value(self, sql: str, **inputs: Any) -> Any:
        return self.run(sql, **inputs)[0][0]

    def arrow(self, sql: str, **inputs: Any) -> Any:
        with self._cursor(sql, inputs) as (cursor, parameters):
            relation = cursor.sql(sql, params=parameters or None)
            return pa.table({}) if relation is None else relation.to_arrow_table()

    @contextmanager
    def _cursor(self, sql: str, inputs: dict[str, Any]) -> Iterator[tuple[duckdb.DuckDBPyConnection, dict[str, Any]]]:
        with self._connection.cursor() as cursor:  # one each, since a dashboard queries from two threads
            cursor.execute(f"USE {self.schema}; SET enable_progress_bar = false")
            parameters = {}
            for name, value in inputs.items():
                if isinstance(value, pa.Table):
                    cursor.register(name, value)
                elif f"${name}" in sql:
                    parameters[name] = value
            yield cursor, parameters
