"""Renders a tree for DuckDB, leaving nothing to its dialect.

Every column is qualified, every operator parenthesized and every conversion a cast. Stars, USING,
views and CTEs are written out.
"""

from __future__ import annotations

from typing import Any

from .columns import MalformedError, outputs, using_pairs
from .datatypes import DECIMAL, INTEGER, MEMBERS, STRUCT, TEXT, UNTYPED, Type
from .rendering import WRITTEN, Renderer, Script, grouping_clause, limit_clause, on_copy
from .tree import (
    QUERIES,
    Aggregate,
    Call,
    Change,
    Column,
    CreateTableAs,
    Expression,
    Join,
    Literal,
    Member,
    Ordering,
    Output,
    Query,
    Relation,
    Scan,
    Select,
    SetOperation,
    SortKey,
    Statement,
    Table,
    UsingKey,
)

# A decimal over a count, rounded to two places in integers. DuckDB's own quotient is a DOUBLE.
QUOTIENT_MACRO = """
    CREATE MACRO quotient(total, count) AS CAST(0.01 * CAST(
      sign(total) * ((CAST(abs(total) * 1000 AS BIGINT) + 5 * count) // nullif(10 * count, 0))
    AS BIGINT) AS DECIMAL(18,3))"""
_JOINS = {"LEFT SEMI": "SEMI", "LEFT ANTI": "ANTI"}


def table_steps(table: Table, is_reversed: bool = False) -> list[str]:
    columns = ", ".join(
        f"{field.name} {field.declared if field.type == DECIMAL else field.type.duckdb}"
        for field in table.fields
    )
    rows = [
        ", ".join(_literal(field.type, value) for field, value in zip(table.fields, row))
        for row in (table.rows[::-1] if is_reversed else table.rows)
    ]
    insert = [f"INSERT INTO {table.name} VALUES ({'), ('.join(rows)})"] if rows else []
    return [f"CREATE OR REPLACE TABLE {table.name} ({columns})", *insert]


def script(statement: Statement) -> Script:
    renderer = _DuckDb()
    if isinstance(statement, QUERIES):
        return Script([], renderer.query(statement))
    if isinstance(statement, CreateTableAs):
        return Script([], renderer.query(statement.query))
    statement = on_copy(statement)
    if isinstance(statement, Change):
        write = renderer.change(statement)
    else:
        write = renderer.merge(statement, renderer.relation(statement.source))
    copy = table_steps(statement.target.table)
    return Script([*copy, write], f"SELECT * FROM {WRITTEN}")


def _literal(type_: Type, value: Any) -> str:
    if value is None:
        return "NULL" if type_ == UNTYPED else f"NULL::{type_.duckdb}"
    if type_ == STRUCT:
        members = zip(MEMBERS.items(), value)
        listed = ", ".join(
            f"{name} := {_literal(member_type, member)}" for (name, member_type), member in members
        )
        return f"struct_pack({listed})"
    if type_ == TEXT:
        return f"'{value}'"
    return f"({value})::BIGINT" if type_ == INTEGER else f"'{value}'::{type_.duckdb}"


def _sorted_by(text: str, key: SortKey) -> str:
    nulls = key.nulls or ("LAST" if key.descends else "FIRST")
    parts = [text]
    if key.value.type == STRUCT:
        parts = [f"({text}) IS NOT NULL", *(f"({text}).{name}" for name in MEMBERS)]
    return ", ".join(f"{part} {'DESC' if key.descends else 'ASC'} NULLS {nulls}" for part in parts)


class _DuckDb(Renderer):
    """DuckDB's dialect."""

    def expression(self, value: Expression | Query) -> str:
        if isinstance(value, Column):
            return f"{value.relation}.{value.name}"
        if isinstance(value, Literal):
            return _literal(value.type, value.value)
        if isinstance(value, Call):
            text = value.duckdb.format(*map(self.expression, value.arguments))
            return f"CAST({text} AS {DECIMAL.duckdb})" if value.type == DECIMAL else f"({text})"
        if isinstance(value, Aggregate):
            return f"({self.aggregate(value.duckdb, value)})"
        if isinstance(value, Member):
            return f"({self.expression(value.struct)}).{value.name}"
        if isinstance(value, UsingKey):
            return f"CAST({self.expression(value.value)} AS {value.type.duckdb})"
        if isinstance(value, QUERIES):
            return f"({self.query(value)})"
        raise MalformedError("an output is named outside ORDER BY")

    def sort_key(self, key: SortKey) -> str:
        return _sorted_by(self.expression(key.value), key)

    def query(self, query: Query) -> str:
        return self._select(query) if isinstance(query, Select) else self._set_operation(query)

    def relation(self, relation: Relation) -> str:
        if isinstance(relation, Scan):
            return f"{relation.table.name} AS {relation.alias}"
        if not isinstance(relation, Join):
            names = ", ".join(outputs(relation.query))
            return f"({self.query(relation.query)}) AS {relation.alias}({names})"
        tests = [" = ".join(map(self.expression, pair)) for pair in using_pairs(relation)]
        on = f" ON {' AND '.join(tests)}" if tests else self.clause("ON", relation.on)
        kind = _JOINS.get(relation.kind, relation.kind)
        return f"({self.relation(relation.left)} {kind} JOIN {self.relation(relation.right)}{on})"

    def _select(self, select: Select) -> str:
        items = {item.name: self.expression(item.value) for item in select.items}
        text = "SELECT DISTINCT " if select.is_distinct else "SELECT "
        text += ", ".join(f"{item} AS c{at}" for at, item in enumerate(items.values()))
        text += f" FROM {self.relation(select.source)}" if select.source else ""
        text += self.clause("WHERE", select.where)
        if grouping := select.grouping:
            _, suffix, kind = grouping.form.partition(" WITH ")
            keys = [self.expression(key) for key in grouping.keys]
            text += grouping_clause(f"{kind} ({{}})" if suffix else grouping.form, keys)
        text += self.clause("HAVING", select.having) + self.clause("QUALIFY", select.qualify)
        return text + self._ordering(select.ordering, items)

    def _set_operation(self, operation: SetOperation) -> str:
        types = outputs(operation)
        names = [f"c{position}" for position in range(len(types))]
        casts = ", ".join(
            name if type_ == UNTYPED else f"CAST({name} AS {type_.duckdb}) AS {name}"
            for name, type_ in zip(names, types.values())
        )
        left, right = (
            f"SELECT {casts} FROM ({self.query(branch)})"
            for branch in (operation.left, operation.right)
        )
        ordering = self._ordering(operation.ordering, dict(zip(types, names)))
        return f"SELECT * FROM ({left} {operation.operator} {right}){ordering}"

    def _ordering(self, ordering: Ordering, items: dict[str, str]) -> str:
        keys = []
        for key in ordering.keys:
            if not isinstance(key.value, Output):
                keys.append(self.sort_key(key))
            elif key.value.type == STRUCT:
                keys.append(_sorted_by(items[key.value.name], key))
            else:
                keys.append(_sorted_by(str(list(items).index(key.value.name) + 1), key))
        return (f" ORDER BY {', '.join(keys)}" if keys else "") + limit_clause(ordering)
