"""Runs statements on Tamis, through its Python module."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from . import tamis_sql
from .cases import Case
from .cluster import Cluster
from .isolation import HangError, Isolated, ProcessLostError
from .modes import Mode
from .rendering import Script
from .tree import Row, Table

if TYPE_CHECKING:
    from tamis import Connection

# A refusal is in the user's terms. A message in DataFusion's or Arrow's terms is a fault.
_INTERNALS = re.compile(
    r"Exec\b|Plan:|[Ss]chema|Arrow|[Pp]hysical|[Ll]ogical|[Oo]ptimizer rule|panic"
    r"|\b(Int\d+|Float\d+|Utf8|Decimal128|Date32)|__[a-z]+_"
)


class SetupError(Exception):
    """Tamis cannot be put in one of the modes."""


@dataclass(frozen=True)
class Error:
    """Why there are no rows. It is internal unless Tamis refused the statement on purpose."""

    message: str
    is_internal: bool
    is_hang: bool = False


class _Sessions:
    """A lasting connection for each mode, and a warehouse for each layout."""

    def __init__(self, folder: Path, token: str) -> None:
        import tamis

        os.environ["TAMIS_CLUSTER_TOKEN"] = token
        warnings.simplefilter("ignore", tamis.Warning)
        self._folder = folder
        self._connections: dict[Mode, Connection] = {}

    def run(self, mode: Mode, workers: tuple[str, ...], script: Script) -> list[Row] | Error:
        import tamis

        try:
            connection = self._connections.get(mode) or self._connect(mode, workers)
            for step in script.steps:
                connection.execute(step)
            return connection.execute(script.query).fetchall() if script.query else []
        except tamis.Error as error:
            is_fault = isinstance(error, (tamis.InternalError, tamis.DataError))
            return Error(str(error), is_fault or bool(_INTERNALS.search(str(error))))
        except BaseException as error:  # noqa: BLE001 - A panic is not an Exception.
            self._connections.pop(mode, None)
            return Error(f"{type(error).__name__}: {error}", is_internal=True)

    def _connect(self, mode: Mode, workers: tuple[str, ...]) -> Connection:
        import tamis

        connection = tamis.connect(
            self._folder / ("bucketed" if mode.is_bucketed else "plain"),
            threads=mode.threads,
            memory_limit=mode.memory_mib and mode.memory_mib << 20,
            workers=workers,
        )
        for setting in mode.settings:
            connection.execute(f"SET {setting}")
        self._connections[mode] = connection
        return connection


class Engine:
    """Tamis in every mode. It stores a statement's tables unless they are there already."""

    def __init__(self, binary: str, folder: Path, timeout: float) -> None:
        self._cluster = Cluster(binary, folder)
        factory = partial(_Sessions, folder, self._cluster.token)
        self._sessions = Isolated(factory, folder / "tamis.log", timeout)
        # What each warehouse holds, by whether it is the bucketed one.
        self._loaded: dict[tuple[bool, str], Table] = {}
        self._last_query: dict[bool, Script] = {}

    def check(self, mode: Mode) -> None:
        """Raises `SetupError` if the mode can run nothing, as when a setting is unknown."""
        if isinstance(error := self._run(Script([], "SELECT 1"), mode), Error):
            raise SetupError(f"mode {mode.name} does not work: {error.message}")

    def run(self, case: Case, mode: Mode) -> list[Row] | Error:
        for table in case.tables:
            key = mode.is_bucketed, table.name
            if self._loaded.get(key) != table:
                self._loaded.pop(key, None)
                steps = tamis_sql.table_steps(table, mode.is_bucketed)
                loader = Mode("loading", is_bucketed=mode.is_bucketed)
                if isinstance(error := self._run(Script(steps, ""), loader), Error):
                    return error
                self._loaded[key] = table
        script = case.tamis_script(mode.is_bucketed)
        if self._last_query.pop(mode.is_bucketed, None) is script:
            # Its steps only make views, which are still there.
            result = self._run(Script([], script.query), mode)
        else:
            result = self._run(script, mode)
        if case.is_query and not isinstance(result, Error):
            self._last_query[mode.is_bucketed] = script
        return result

    def close(self) -> None:
        self._sessions.close()
        self._cluster.close()

    def _run(self, script: Script, mode: Mode) -> list[Row] | Error:
        workers = self._cluster.addresses(mode.workers)
        try:
            result: list[Row] | Error = self._sessions.call("run", mode, workers, script)
        except ProcessLostError as error:
            self.close()
            return Error(str(error), is_internal=True, is_hang=isinstance(error, HangError))
        # The coordinator would carry on without it, and say so only in a warning.
        if workers and self._cluster.has_crashed():
            self.close()
            return Error("crash: a worker died", is_internal=True)
        return result
