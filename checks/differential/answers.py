"""Compares results exactly. Only a type's width and a decimal's trailing zeros may differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .tree import Row


class Answer:
    """Rows that equal others as a multiset, and in sequence at the `ordered` positions."""

    def __init__(self, rows: Sequence[Row], ordered: Sequence[int]) -> None:
        self.rows = rows
        self.ordered = ordered
        self._contents = self._comparable(rows)

    def matches(self, rows: Sequence[Row]) -> bool:
        return len(rows) == len(self.rows) and self._comparable(rows) == self._contents

    def _comparable(self, rows: Sequence[Row]) -> object:
        typed = [tuple(map(_typed, row)) for row in rows]
        # A slice, since a wrong result may lack a column.
        sequence = [row[position : position + 1] for row in typed for position in self.ordered]
        return dict(Counter(typed)), sequence


def format_row(row: Row) -> str:
    return " | ".join(map(_formatted, row))


def _typed(value: Any) -> object:
    """Python would take True, 1, 1.0 and Decimal(1) for the same."""
    if isinstance(value, dict):
        return tuple((name, _typed(member)) for name, member in value.items())
    return type(value), value


def _formatted(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{name}: {_formatted(member)}" for name, member in value.items()) + "}"
        )
    if isinstance(value, float):
        return f"{value}D"
    return "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
