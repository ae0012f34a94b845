"""Connections and cursors."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from . import _functions, _native, errors

if TYPE_CHECKING:
    from typing_extensions import Self

    Description = list[tuple[str, str, None, None, int | None, int | None, bool]]


class Frame(Protocol):
    """A table of pandas, Polars or PyArrow, or anything else with Arrow's stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def connect(
    warehouse: str | os.PathLike[str],
    *,
    threads: int | None = None,
    memory_limit: int | None = None,
    read_only: bool = False,
    workers: Sequence[str] = (),
) -> Connection:
    """Opens a warehouse: a directory, which is made on first write, or a `postgresql://` URL.

    `memory_limit` is in bytes.

    `workers` are a cluster's, and are called with $TAMIS_CLUSTER_TOKEN and $TAMIS_TLS_CA.
    """
    access = os.environ.get("TAMIS_CLUSTER_TOKEN", ""), os.environ.get("TAMIS_TLS_CA")
    path = os.fspath(warehouse)
    if "://" not in path and not path.startswith(("postgresql:", "postgres:")):
        path = os.path.abspath(path)
    return Connection(_native.Session(path, threads, memory_limit, read_only, workers, *access))


class Connection:
    """A session on a warehouse, with its own settings. Outside a transaction, each statement commits by itself."""

    def __init__(self, session: _native.Session) -> None:
        self._open_session: _native.Session | None = session
        self._changes = 0

    @property
    def _session(self) -> _native.Session:
        if self._open_session is None:
            raise errors.InterfaceError("the connection is closed")
        return self._open_session

    def cursor(self) -> Cursor:
        return Cursor(self)

    def execute(self, sql: str, parameters: Sequence[object] | None = None) -> Cursor:
        """Runs one statement on a new cursor."""
        return self.cursor().execute(sql, parameters)

    def executescript(
        self, script: str, variables: Mapping[str, object] | None = None
    ) -> list[dict[str, Any]]:
        """Runs statements until one fails, and gives their job logs. Rows are thrown away.

        Each variable becomes the text of `${name}`, in this script and in later statements.
        """
        for name, value in (variables or {}).items():
            self._session.define(name, str(value))
        jobs, cursor = [], self.cursor()
        for statement in _native.split(script):
            cursor._run(statement, None)
            deque(cursor if cursor.description else (), maxlen=0)
            jobs.append(cursor.job or {})
        return jobs

    def register(self, name: str, frame: Frame) -> None:
        """Lets this connection's queries read a data frame as a table. It is read once, now."""
        if not hasattr(frame, "__arrow_c_stream__"):
            kind = type(frame).__name__
            raise errors.ProgrammingError(f"a {kind} is no frame; it lacks __arrow_c_stream__")
        self._session.register(name, frame.__arrow_c_stream__())

    def unregister(self, name: str) -> None:
        if not self._session.unregister(name):
            raise errors.ProgrammingError(f"no frame is registered as {name}")

    def create_function(
        self,
        name: str,
        function: Callable[..., object],
        parameters: Sequence[str],
        returns: str,
        arrow: bool = False,
    ) -> None:
        """Lets this connection's statements call `function`. The types are written as in SQL.

        It is called for each row, with None for NULL. With `arrow`, it is called for each batch, with PyArrow arrays.
        """
        if isinstance(parameters, str) or not callable(function):
            raise errors.ProgrammingError("give a function, and a list of its parameters' types")
        adapted = _functions.by_batch(function) if arrow else _functions.by_row(function, returns)
        self._session.create_function(name, adapted, list(parameters), returns, arrow)

    @property
    def last_job(self) -> dict[str, Any] | None:
        """The log of the last statement that ended, whether or not it succeeded."""
        job = self._session.last_job()
        return json.loads(job) if job else None

    def cancel(self) -> None:
        """From another thread, ends the statements that are running."""
        self._session.cancel()

    @property
    def in_transaction(self) -> bool:
        return self._session.in_transaction()

    def begin(self, *, read_only: bool = False) -> None:
        """Starts a transaction, which `commit` or `rollback` ends."""
        self.execute("BEGIN READ ONLY" if read_only else "BEGIN")
        self._changes = 0

    def commit(self) -> None:
        """Commits the transaction. With none, each statement has committed already."""
        if self.in_transaction:
            self.execute("COMMIT")
        self._changes = 0

    def rollback(self) -> None:
        """Undoes the transaction. With none, it raises if anything has been written since `commit`."""
        changes, self._changes = self._changes, 0
        if self.in_transaction:
            self.execute("ROLLBACK")
        elif changes:
            raise errors.NotSupportedError(
                f"nothing was undone: without begin(), each statement commits by itself, and {changes} had written"
            )

    @contextlib.contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[Self]:
        """Runs a block as one transaction, which commits at its end or is undone if it raises."""
        self.begin(read_only=read_only)
        try:
            yield self
            self.commit()
        finally:
            if self._open_session is not None and self.in_transaction:
                self.rollback()

    def close(self) -> None:
        """Drops its temporary tables, and rolls back a transaction that is still open."""
        was_open = self._open_session is not None and self.in_transaction
        if was_open:
            self.rollback()
        self._open_session = None
        if was_open:
            warnings.warn(
                "the transaction was rolled back, since it had no commit",
                errors.Warning,
                stacklevel=2,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()


class Cursor:
    """One statement's rows, as tuples or through `__arrow_c_stream__`. They come as it runs."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self._is_closed = False
        self._clear()

    def _clear(self) -> None:
        self._rows: _native.Rows | None = None
        self._ready: deque[tuple[Any, ...]] = deque()
        self._has_fetched = self._has_warned = False
        self._written: int | None = None

    def _run(self, statement: _native.Statement, values: Sequence[object] | None) -> None:
        if self._is_closed:
            raise errors.InterfaceError("the cursor is closed")
        self._clear()
        self._rows = self.connection._session.execute(statement, values)
        if self._rows.writes() and not self.connection.in_transaction:
            self.connection._changes += 1
        self._ended()

    def _ended(self) -> dict[str, Any] | None:
        job = self.job
        if job and not self._has_warned:
            self._has_warned = True
            for warning in job["warnings"]:
                warnings.warn(warning, errors.Warning, stacklevel=4)
        return job

    def execute(self, sql: str, parameters: Sequence[object] | None = None) -> Self:
        """Runs one statement, with a value for each `?`."""
        statements = _native.split(sql)
        if len(statements) != 1:
            raise errors.ProgrammingError("execute takes one statement; see executescript")
        if isinstance(parameters, (str, bytes, Mapping)):
            raise errors.ProgrammingError("give the values in a tuple or a list, one for each ?")
        self._run(statements[0], None if parameters is None else list(parameters))
        return self

    def executemany(self, sql: str, rows: Iterable[Sequence[object]]) -> Self:
        """Runs once for each row. To load many, register them and INSERT ... SELECT."""
        self._clear()
        self._written = sum(max(self.execute(sql, row).rowcount, 0) for row in rows)
        return self

    @property
    def description(self) -> Description | None:
        columns = self._rows.columns() if self._rows else None
        if columns is None:
            return None
        return [(name, kind, None, None, size, scale, True) for name, kind, size, scale in columns]

    @property
    def job(self) -> dict[str, Any] | None:
        """The statement's log, once its last row has been taken."""
        job = self._rows.job() if self._rows else None
        return json.loads(job) if job else None

    @property
    def rowcount(self) -> int:
        """The rows written, changed or returned. It is -1 until the statement has ended."""
        return int((self.job or {}).get("rows", -1)) if self._written is None else self._written

    def _result(self) -> _native.Rows:
        if self._rows is None or self._rows.columns() is None:
            raise errors.InterfaceError("the cursor is closed, or its statement gives no rows")
        return self._rows

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, ...]:
        while not self._ready:
            self._has_fetched = True
            if (columns := self._result().fetch()) is None:
                self._ended()
                raise StopIteration
            self._ready.extend(zip(*columns))
        return self._ready.popleft()

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self, None)

    def fetchmany(self, size: int | None = None) -> list[tuple[Any, ...]]:
        return list(itertools.islice(self, self.arraysize if size is None else size))

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        if self._has_fetched:
            raise errors.InterfaceError("some rows were fetched as tuples; execute it again")
        return self._result().stream()

    def setinputsizes(self, sizes: object) -> None:
        """PEP 249 allows this to do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """PEP 249 allows this to do nothing."""

    def close(self) -> None:
        """Stops its statement, if that is still running."""
        self._is_closed = True
        self._clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()
