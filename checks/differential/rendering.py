"""The SQL that both dialects spell alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from .tree import (
    Aggregate,
    Change,
    Derived,
    Expression,
    Item,
    Merge,
    Ordering,
    Scan,
    SortKey,
    substitute,
)

# The table that a write changes or creates.
WRITTEN = "written"


@dataclass(frozen=True)
class Script:
    """Statements to run in order, and then the query whose rows are the answer."""

    steps: Sequence[str]
    query: str


def on_copy(write: Change | Merge) -> Change | Merge:
    """The same write, with a copy of its table both as its target and wherever it reads that."""
    table = write.target.table
    copied: Change | Merge = substitute(write, table, replace(table, name=WRITTEN))
    return copied


def limit_clause(ordering: Ordering) -> str:
    if ordering.limit is None:
        return ""
    return f" LIMIT {ordering.limit}" + (f" OFFSET {ordering.offset}" if ordering.offset else "")


def grouping_clause(form: str, keys: Sequence[str]) -> str:
    return " GROUP BY " + (form.format(", ".join(keys)) if "{}" in form else form.format(*keys))


class Renderer(ABC):
    """Turns a tree into one dialect's text."""

    @abstractmethod
    def expression(self, value: Expression) -> str: ...

    @abstractmethod
    def sort_key(self, key: SortKey) -> str: ...

    def see_only(self, *relations: Scan | Derived) -> None:
        """Says whose columns the next expressions of a write refer to."""

    def listed(self, values: Iterable[Expression]) -> str:
        return ", ".join(map(self.expression, values))

    def clause(self, keyword: str, value: Expression | None) -> str:
        return f" {keyword} {self.expression(value)}" if value else ""

    def aggregate(self, spelling: str, call: Aggregate) -> str:
        tail = f" FILTER (WHERE {self.expression(call.filter)})" if call.filter else ""
        if window := call.window:
            parts = [
                window.partition and f"PARTITION BY {self.listed(window.partition)}",
                window.order and "ORDER BY " + ", ".join(map(self.sort_key, window.order)),
                window.frame,
            ]
            tail += f" OVER ({' '.join(part for part in parts if part)})"
        return spelling.format(*map(self.expression, call.arguments), tail=tail)

    def change(self, change: Change) -> str:
        self.see_only(change.target)
        target, where = f"{WRITTEN} {change.target.alias}", self.clause("WHERE", change.where)
        if change.assignments:
            return f"UPDATE {target} SET {self._assignments(change.assignments)}{where}"
        return f"DELETE FROM {target}{where}"

    def merge(self, merge: Merge, source: str) -> str:
        self.see_only(merge.target, merge.source)
        text = f"MERGE INTO {WRITTEN} {merge.target.alias} USING {source} ON "
        text += f"({self.expression(merge.target_key)}) = {self.expression(merge.source_key)}"
        text += f" AND ({self.expression(merge.test)})" if merge.test else ""
        for clause in merge.clauses:
            if clause.event == "NOT MATCHED":
                names = ", ".join(item.name for item in clause.assignments)
                values = self.listed(item.value for item in clause.assignments)
                action = f"INSERT ({names}) VALUES ({values})"
            elif clause.assignments:
                action = f"UPDATE SET {self._assignments(clause.assignments)}"
            else:
                action = "DELETE"
            text += f" WHEN {clause.event}{self.clause('AND', clause.test)} THEN {action}"
        return text

    def _assignments(self, items: Sequence[Item]) -> str:
        return ", ".join(f"{item.name} = {self.expression(item.value)}" for item in items)
