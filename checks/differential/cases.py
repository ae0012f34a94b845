"""A statement, with what is derived from it once for all the engines and modes."""

from __future__ import annotations

from . import tamis_sql
from .rendering import Script
from .tree import QUERIES, Statement, tables_of


class Case:
    """One statement to judge, and the seed that it came from."""

    def __init__(self, seed: int, statement: Statement) -> None:
        self.seed = seed
        self.statement = statement
        self.is_query = isinstance(statement, QUERIES)
        self.tables = tables_of(statement)
        self._scripts: dict[bool, Script] = {}

    def tamis_script(self, is_bucketed: bool) -> Script:
        # Only a write's text depends on the layout.
        is_bucketed = is_bucketed and not self.is_query
        if is_bucketed not in self._scripts:
            self._scripts[is_bucketed] = tamis_sql.script(self.statement, is_bucketed)
        return self._scripts[is_bucketed]
