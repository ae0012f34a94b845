"""Constructors of calls, which say how both dialects spell one meaning."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from .datatypes import BOOLEAN, DATE, DECIMAL, TEXT, Type
from .tree import Call, Expression, Precedence, Query

# Past this, Hive's rules would give up some of a decimal's three places to stay within 38 digits.
MOST_DIGITS = 34
_NULL_SAFE = {"<=>": "IS NOT DISTINCT FROM"}


def call(
    type_: Type,
    tamis: str,
    *arguments: Expression | Query,
    duckdb: str | None = None,
    precedence: Precedence = Precedence.ATOM,
) -> Expression:
    return narrowed(Call(type_, tamis, duckdb or tamis, arguments, precedence))


def narrowed(value: Expression) -> Expression:
    """Casts a decimal whose type has grown too wide for later steps to be exact."""
    if value.type == DECIMAL and value.type.digits > MOST_DIGITS:
        return call(DECIMAL, f"CAST({{0}} AS {DECIMAL.tamis})", value)
    return value


def predicate(tamis: str, *arguments: Expression | Query, duckdb: str | None = None) -> Expression:
    return call(BOOLEAN, tamis, *arguments, duckdb=duckdb, precedence=Precedence.COMPARISON)


def comparison(left: Expression, operator: str, right: Expression) -> Expression:
    operands = ["{0}", "{1}"]
    if left.type != right.type and TEXT in (left.type, right.type):
        # Text is compared as the other side's type, and is NULL if it is no such value.
        type_ = DATE if DATE in (left.type, right.type) else DECIMAL
        operands = [f"TRY_CAST({operand} AS {type_.duckdb})" for operand in operands]
    duckdb = f" {_NULL_SAFE.get(operator, operator)} ".join(operands)
    return predicate(f"{{0}} {operator} {{1}}", left, right, duckdb=duckdb)


def connective(word: str, left: Expression, right: Expression) -> Expression:
    return call(BOOLEAN, f"{{0}} {word} {{1}}", left, right, precedence=Precedence[word])


def conjunction(tests: Sequence[Expression]) -> Expression | None:
    return reduce(lambda left, right: connective("AND", left, right), tests) if tests else None


def placeholders(start: int, stop: int) -> str:
    return ", ".join(f"{{{position}}}" for position in range(start, stop))
