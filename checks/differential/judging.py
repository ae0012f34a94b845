"""Judges what Tamis made of one statement in one mode."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from . import tamis_sql
from .answers import Answer, format_row
from .cases import Case
from .engine import Error
from .modes import Mode
from .tree import Row

_MOST_ROWS_SHOWN = 20


class Outcome(Enum):
    """What came of a case, worst first."""

    WRONG = "wrong"
    INTERNAL = "internal error"
    REFUSED = "refused"
    RIGHT = "right"
    NO_ORACLE = "no oracle"


def gist(message: str) -> str:
    """The start of an error, without the names and numbers that vary from case to case."""
    line = message.partition("\n")[0]
    line = re.sub(
        r" \(line \d+, column \d+\)|view \S+: |internal error, please report it: ", "", line
    )
    line = re.sub(r"\"[^\"]*\"|'[^']*'|\b\w+(\.\w+)+\b|\d+", "_", line)
    line = re.sub(r"\b(id|k|v|w|tag|dt|st|p|x|y)\b", "_", line)
    line = re.sub(r"\b(Int_|Float_|Date_|Utf_(View)?|Decimal_\(_, _\))", "_", line)
    line = re.sub(r", found .*", "", line)
    # What follows these is a list of columns, or a part of a plan.
    return re.split(r"[;\[{]", line)[0].strip()[:90]


@dataclass(frozen=True)
class Trial:
    """One statement in one mode, with DuckDB's rows and Tamis's."""

    case: Case
    mode: Mode
    expected: Answer
    actual: Sequence[Row] | Error

    @cached_property
    def outcome(self) -> Outcome:
        if isinstance(self.actual, Error):
            return Outcome.INTERNAL if self.actual.is_internal else Outcome.REFUSED
        return Outcome.RIGHT if self.expected.matches(self.actual) else Outcome.WRONG

    @property
    def is_hang(self) -> bool:
        return isinstance(self.actual, Error) and self.actual.is_hang

    def script(self) -> str:
        """A script that repeats it in an empty warehouse, with both answers as comments."""
        case, mode = self.case, self.mode
        script = case.tamis_script(mode.is_bucketed)
        steps = [
            step for table in case.tables for step in tamis_sql.table_steps(table, mode.is_bucketed)
        ]
        steps += [*(f"SET {setting}" for setting in mode.settings), *script.steps, script.query]
        lines = [f"-- seed {case.seed}, mode {mode.name} ({mode.flags()})"]
        lines += [f"{step};" for step in steps if not step.startswith("DROP")]
        lines += self._rows("expected", self.expected.rows)
        if isinstance(self.actual, Error):
            lines.append(f"-- error: {' '.join(self.actual.message.split())[:400]}")
        else:
            lines += self._rows("actual", self.actual)
        return "\n".join(lines)

    def _rows(self, title: str, rows: Sequence[Row]) -> list[str]:
        lines = [f"--   {format_row(row)}" for row in rows]
        if not self.expected.ordered:
            lines.sort()
        return [f"-- {title}: {len(rows)} rows", *lines[:_MOST_ROWS_SHOWN]]


def error_gist(result: Sequence[Row] | Error) -> str | None:
    return gist(result.message) if isinstance(result, Error) else None
