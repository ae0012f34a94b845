"""Reduces a failing statement, and its tables, for as long as it fails in the same way."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from . import tamis_sql
from .columns import MalformedError, outputs
from .datasets import VALUES
from .datatypes import UNTYPED
from .determinism import is_deterministic
from .tree import (
    QUERIES,
    Derived,
    Expression,
    Grouping,
    Join,
    Literal,
    Node,
    Ordering,
    Output,
    Placement,
    Query,
    Scan,
    Select,
    SetOperation,
    Statement,
    Table,
    UsingKey,
    substitute,
    tables_of,
    walk,
)

# Fields that can be given this value, whatever node has them.
_RESETS = {
    "where": None,
    "having": None,
    "qualify": None,
    "grouping": None,
    "filter": None,
    "test": None,
    "limit": None,
    "offset": None,
    "nulls": None,
    "frame": "",
    "ordering": Ordering(),
    "placement": Placement.INLINE,
    "is_distinct": False,
    "descends": False,
}
# Fields that can lose an element, and how many they must keep.
_LISTS = {"partition": 0, "order": 1, "clauses": 1, "assignments": 1, "using": 1}


def shrink(
    statement: Statement, still_fails: Callable[[Statement], bool], seconds: float
) -> Statement:
    deadline = time.monotonic() + seconds
    tried = {statement}
    while True:
        before = statement
        for candidates in (_smaller_statements, _smaller_tables):
            # After a success it goes on from the same place, since what came before mostly failed.
            position = 0
            remaining = candidates(statement)
            while candidate := next(remaining, None):
                if time.monotonic() > deadline:
                    return statement
                is_new = candidate not in tried
                tried.add(candidate)
                if is_new and _is_valid(candidate) and still_fails(candidate):
                    statement = candidate
                    remaining = itertools.islice(candidates(statement), position, None)
                else:
                    position += 1
        if statement is before:
            return statement


def _is_valid(statement: Statement) -> bool:
    try:
        tamis_sql.script(statement, is_bucketed=False)
        return is_deterministic(statement)
    except MalformedError:
        return False


def _smaller_statements(statement: Statement) -> Iterator[Statement]:
    yield from (node for node in walk(statement)[1:] if isinstance(node, QUERIES))
    yield from _variants(statement)


def _smaller_tables(statement: Statement) -> Iterator[Statement]:
    for table in tables_of(statement):
        for smaller in _table_variants(table):
            yield substitute(statement, table, smaller)


def _without(values: tuple[Any, ...], position: int) -> tuple[Any, ...]:
    return values[:position] + values[position + 1 :]


def _table_variants(table: Table) -> Iterator[Table]:
    half = len(table.rows) // 2
    if half > 1:
        yield from (replace(table, rows=rows) for rows in (table.rows[:half], table.rows[half:]))
    for position in range(len(table.rows)):
        yield replace(table, rows=_without(table.rows, position))
    for position, field in enumerate(table.fields):
        if field.name != table.cluster_key:
            yield replace(
                table,
                fields=_without(table.fields, position),
                rows=tuple(_without(row, position) for row in table.rows),
                partition_key=None if field.name == table.partition_key else table.partition_key,
            )


def _variants(node: Any) -> Iterator[Any]:
    """Each copy of a node that has one simplification, in itself or anywhere below."""
    yield from _replacements(node)
    if isinstance(node, UsingKey):
        return
    for name, value in vars(node).items():
        if name in _RESETS and value != _RESETS[name]:
            yield replace(node, **{name: _RESETS[name]})
        if name in _LISTS and len(value) > _LISTS[name]:
            yield from (replace(node, **{name: _without(value, at)}) for at in range(len(value)))
    for name, value in vars(node).items():
        if isinstance(value, Node):
            yield from (replace(node, **{name: variant}) for variant in _variants(value))
        elif isinstance(value, tuple):
            for at, item in enumerate(value):
                for variant in _variants(item) if isinstance(item, Node) else ():
                    yield replace(node, **{name: (*value[:at], variant, *value[at + 1 :])})


def _replacements(node: Node) -> Iterator[Node]:
    """Simpler nodes that could stand in this one's place."""
    if isinstance(node, QUERIES):
        yield from _query_replacements(node)
    elif isinstance(node, Join):
        yield from (node.left, node.right)
        if node.kind not in ("INNER", "CROSS"):
            yield replace(node, kind="INNER")
    elif isinstance(node, Derived):
        yield from (Scan(table, node.alias) for table in tables_of(node))
    elif isinstance(node, Ordering):
        yield from (replace(node, keys=_without(node.keys, at)) for at in range(len(node.keys)))
    elif isinstance(node, Grouping):
        if node.form != "{}":
            yield Grouping(node.keys)
        if "{}" in node.form and len(node.keys) > 1:
            yield from (replace(node, keys=_without(node.keys, at)) for at in range(len(node.keys)))
    elif isinstance(node, Expression) and not isinstance(node, (Literal, Output)):
        for part in walk(node, enters_queries=False)[1:]:
            if isinstance(part, Expression) and part.type == node.type:
                yield part
        if node.type != UNTYPED:
            yield Literal(node.type, VALUES[node.type][0])


def _query_replacements(query: Query) -> Iterator[Query]:
    types = list(outputs(query).values())
    for part in walk(query)[1:]:
        if isinstance(part, QUERIES) and list(outputs(part).values()) == types:
            yield part
    if len(types) > 1:
        yield from (_without_column(query, position) for position in range(len(types)))
    if isinstance(query, SetOperation) and query.operator != "UNION ALL":
        yield replace(query, operator="UNION ALL")


def _without_column(query: Query, position: int) -> Query:
    name, type_ = list(outputs(query).items())[position]
    keys = tuple(key for key in query.ordering.keys if key.value != Output(type_, name))
    query = replace(query, ordering=replace(query.ordering, keys=keys))
    if isinstance(query, Select):
        return replace(query, items=_without(query.items, position))
    left, right = (_without_column(branch, position) for branch in (query.left, query.right))
    return replace(query, left=left, right=right)
