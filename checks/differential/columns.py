"""The columns that relations and queries give."""

from __future__ import annotations

from typing import Union

from .datatypes import Type, common_type
from .tree import Call, Column, Expression, Join, Query, Relation, Scan, Select, UsingKey

Named = Union[Column, UsingKey]
FILTERING_JOINS = ("LEFT SEMI", "LEFT ANTI")


class MalformedError(Exception):
    """The tree refers to something that is not there, as a shrunken one may."""


def outputs(query: Query) -> dict[str, Type]:
    if isinstance(query, Select):
        return {item.name: item.value.type for item in query.items}
    left, right = outputs(query.left), outputs(query.right)
    if len(left) != len(right):
        raise MalformedError("the branches differ in width")
    return {name: common_type(left[name], other) for name, other in zip(left, right.values())}


def qualified_columns(relation: Relation | None) -> list[Column]:
    """Those that can be written as `alias.name`."""
    if relation is None:
        return []
    if isinstance(relation, Join):
        right = None if relation.kind in FILTERING_JOINS else relation.right
        return qualified_columns(relation.left) + qualified_columns(right)
    if isinstance(relation, Scan):
        return [Column(field.type, relation.alias, field.name) for field in relation.table.fields]
    return [Column(type_, relation.alias, name) for name, type_ in outputs(relation.query).items()]


def star_columns(relation: Relation | None) -> list[Named]:
    """Those of `*`, in which the keys of USING come first, and once."""
    if not isinstance(relation, Join):
        return list(qualified_columns(relation))
    columns = star_columns(relation.left)
    if relation.kind in FILTERING_JOINS:
        return columns
    columns += star_columns(relation.right)
    keys = [_using_key(relation.kind, *pair) for pair in using_pairs(relation)]
    return [*keys, *(column for column in columns if column.name not in relation.using)]


def using_pairs(join: Join) -> list[tuple[Named, Named]]:
    if not join.using:
        return []
    left, right = unambiguous(star_columns(join.left)), unambiguous(star_columns(join.right))
    if not all(name in left and name in right for name in join.using):
        raise MalformedError("a side lacks a key of USING")
    return [(left[name], right[name]) for name in join.using]


def shared_names(left: Relation, right: Relation) -> tuple[str, ...]:
    """The keys of a NATURAL JOIN."""
    right_names = {column.name for column in star_columns(right)}
    return tuple(column.name for column in star_columns(left) if column.name in right_names)


def unambiguous(columns: list[Named]) -> dict[str, Named]:
    names = [column.name for column in columns]
    return {column.name: column for column in columns if names.count(column.name) == 1}


def _using_key(kind: str, left: Named, right: Named) -> UsingKey:
    value: Expression = right if kind == "RIGHT" else left
    if kind == "FULL":
        type_ = common_type(left.type, right.type)
        value = Call(type_, "coalesce({0}, {1})", "coalesce({0}, {1})", (left, right))
    return UsingKey(value.type, left.name, value)
