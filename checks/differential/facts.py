"""What a planner could know of a relation's rows: their order, keys, constants and NULLs.

A planner drops the sorts, groups and filters that such facts make needless, and a fact that has
ceased to hold then changes the answer. So the generator leans towards the columns that have them.
"""

from __future__ import annotations

from dataclasses import replace

from .columns import qualified_columns
from .tree import (
    Call,
    Column,
    Derived,
    Expression,
    Join,
    Literal,
    Node,
    Output,
    Query,
    Relation,
    Select,
    SetOperation,
    SortKey,
    walk,
)


def known_order(relation: Relation | None) -> list[SortKey]:
    """The leading keys of a sorted subquery in FROM, as the enclosing query would write them."""
    columns = qualified_columns(relation)
    for derived in _derived_tables(relation):
        keys = []
        for key in derived.query.ordering.keys:
            column = _exposed(derived, key.value)
            if column is None or column not in columns:
                break
            keys.append(replace(key, value=column))
        if keys:
            return keys
    return []


def known_constants(
    relation: Relation | None, where: Expression | None = None
) -> list[tuple[Column, Literal]]:
    """Columns that are constant, or are compared with a constant, somewhere below."""
    tests = [where, *(join.on for join in _parts(relation) if isinstance(join, Join))]
    pairs = [pair for test in tests if test for pair in _compared_with_constants(test)]
    for derived in _derived_tables(relation):
        select = _first_select(derived.query)
        below = dict(known_constants(select.source, select.where))
        for item, column in zip(select.items, qualified_columns(derived)):
            constant = below.get(item.value) if isinstance(item.value, Column) else item.value
            if isinstance(constant, Literal) and constant.type == column.type:
                pairs.append((column, constant))
    columns = qualified_columns(relation)
    return [(column, constant) for column, constant in pairs if column in columns]


def padded_columns(relation: Relation) -> list[Column]:
    """Those that an outer join makes NULL in its unmatched rows."""
    padded: list[Column] = []
    for join in _parts(relation):
        if isinstance(join, Join):
            padded += qualified_columns(join.left) if join.kind in ("RIGHT", "FULL") else []
            padded += qualified_columns(join.right) if join.kind in ("LEFT", "FULL") else []
    return [column for column in qualified_columns(relation) if column in padded]


def notable_columns(relation: Relation, where: Expression | None) -> list[Expression]:
    """Those that are sorted, constant, a subquery's group keys, or namesakes of one in WHERE."""
    notable: list[Expression | None] = [key.value for key in known_order(relation)[:2]]
    notable += [column for column, _ in known_constants(relation, where)]
    for derived in _derived_tables(relation):
        if isinstance(derived.query, Select) and derived.query.grouping:
            notable += [_exposed(derived, key) for key in derived.query.grouping.keys]
    tested = [node for node in walk(where, False) if isinstance(node, Column)] if where else []
    return [
        column
        for column in qualified_columns(relation)
        if column in notable
        or any(other.name == column.name and other != column for other in tested)
    ]


def _parts(relation: Relation | None) -> list[Node]:
    if isinstance(relation, Join):
        return [relation, *_parts(relation.left), *_parts(relation.right)]
    return [relation] if relation else []


def _derived_tables(relation: Relation | None) -> list[Derived]:
    return [part for part in _parts(relation) if isinstance(part, Derived)]


def _first_select(query: Query) -> Select:
    return _first_select(query.left) if isinstance(query, SetOperation) else query


def _exposed(derived: Derived, value: Expression) -> Column | None:
    """The column, if any, as which a subquery gives one of its values."""
    for item, column in zip(_first_select(derived.query).items, qualified_columns(derived)):
        if value in (item.value, Output(column.type, column.name)):
            return column
    return None


def _compared_with_constants(test: Expression) -> list[tuple[Column, Literal]]:
    return [
        (column, constant)
        for call in walk(test, enters_queries=False)
        if isinstance(call, Call) and call.tamis in ("{0} = {1}", "{0} >= {1}", "{0} <= {1}")
        for column, constant in (call.arguments, call.arguments[::-1])
        if isinstance(column, Column) and isinstance(constant, Literal)
        if column.type == constant.type
    ]
