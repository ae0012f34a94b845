"""Gets the right answer from DuckDB."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import duckdb_sql
from .answers import Answer
from .cases import Case
from .determinism import ordered_columns
from .isolation import Isolated, ProcessLostError
from .rendering import Script
from .tree import Row, Table

_TIMEOUT_SECONDS = 20


class NoOracleError(Exception):
    """DuckDB failed, or disagreed with itself."""


class _Databases:
    """Two databases in memory, of which the second has no optimizer."""

    def __init__(self) -> None:
        import duckdb

        self._error = duckdb.Error
        config: dict[str, Any] = {
            "threads": 1,
            "memory_limit": "1GB",
            "autoinstall_known_extensions": False,
            "enable_external_access": False,
        }
        self._connections = [duckdb.connect(config=config) for _ in range(2)]
        self._connections[1].execute("PRAGMA disable_optimizer")
        for connection in self._connections:
            connection.execute(duckdb_sql.QUOTIENT_MACRO)

    def load(self, table: Table) -> None:
        for connection, is_reversed in zip(self._connections, (False, True)):
            for step in duckdb_sql.table_steps(table, is_reversed):
                connection.execute(step)

    def run(self, script: Script, is_optimized: bool) -> list[Row] | str:
        """The rows, or the error."""
        connection = self._connections[not is_optimized]
        try:
            for step in script.steps:
                connection.execute(step)
            rows: list[Row] = connection.execute(script.query).fetchall()
        except self._error as error:
            return str(error)
        return rows


class Oracle:
    """DuckDB. Its answer counts against Tamis only if it says the same with its optimizer off.

    The two runs store their rows in opposite orders, which exposes most answers that depend on it.
    """

    def __init__(self, folder: Path) -> None:
        self._databases = Isolated(_Databases, folder / "duckdb.log", _TIMEOUT_SECONDS)
        self._loaded: dict[str, Table] = {}

    def answer(self, case: Case) -> Answer:
        """A confirmed answer."""
        answer = self.first_with_rows([case])[1]
        self.confirm(case, answer)
        return answer

    def first_with_rows(self, cases: Iterable[Case]) -> tuple[Case, Answer]:
        """The first case whose result is not empty, or else the last, and its answer."""
        for case in cases:
            if rows := self._run(case, is_optimized=True):
                break
        return case, Answer(rows, ordered_columns(case.statement))

    def confirm(self, case: Case, answer: Answer) -> None:
        """Raises `NoOracleError` unless the second run agrees."""
        if not answer.matches(self._run(case, is_optimized=False)):
            raise NoOracleError("DuckDB's two answers differ")

    def close(self) -> None:
        self._databases.close()
        self._loaded.clear()

    def _load(self, tables: Iterable[Table]) -> None:
        for table in tables:
            if self._loaded.get(table.name) != table:
                self._databases.call("load", table)
                self._loaded[table.name] = table

    def _run(self, case: Case, is_optimized: bool) -> list[Row]:
        try:
            self._load(case.tables)
            script = duckdb_sql.script(case.statement)
            result: list[Row] | str = self._databases.call("run", script, is_optimized)
        except ProcessLostError as error:
            self.close()
            raise NoOracleError(str(error)) from error
        if isinstance(result, str):
            # After such an error, the database may refuse every statement.
            if result.startswith(("FATAL", "INTERNAL")):
                self.close()
            raise NoOracleError(result)
        return result
