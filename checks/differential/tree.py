"""The immutable tree of a statement, with the tables that it reads."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, Union

from .datatypes import Type

Row = tuple[Any, ...]


class Precedence(IntEnum):
    """How tightly an operator binds in Tamis, loosest first."""

    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    CONCATENATION = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGN = auto()
    ATOM = auto()


class Node:
    """A part of a statement. Its children are the nodes among its fields."""


@dataclass(frozen=True)
class Field:
    """A stored column. `declared` is its type as Tamis spells it."""

    name: str
    type: Type
    declared: str


@dataclass(frozen=True)
class Table:
    """A table's columns and rows, and the layout of its bucketed copy."""

    name: str
    fields: tuple[Field, ...]
    rows: tuple[Row, ...] = field(hash=False)
    has_unique_id: bool
    cluster_key: str
    buckets: int
    partition_key: str | None


@dataclass(frozen=True)
class Expression(Node):
    """A value of a known type."""

    type: Type


@dataclass(frozen=True)
class Literal(Expression):
    """A constant. A struct's value is the tuple of its members."""

    value: Any


@dataclass(frozen=True)
class Column(Expression):
    """A relation's column. If `is_bare`, Tamis gets it unqualified wherever that is unambiguous."""

    relation: str
    name: str
    is_bare: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class UsingKey(Expression):
    """The one column that USING makes of two. `value` spells out what it means."""

    name: str
    value: Expression


@dataclass(frozen=True)
class Member(Expression):
    """A member of a struct."""

    struct: Expression
    name: str


@dataclass(frozen=True)
class Output(Expression):
    """In ORDER BY, one of the query's own columns, given by name or by position."""

    name: str
    by_position: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Call(Expression):
    """An operator or a function, as a format string for each dialect. It may take subqueries."""

    tamis: str
    duckdb: str
    arguments: tuple[Expression | Query, ...]
    precedence: Precedence = Precedence.ATOM


@dataclass(frozen=True)
class SortKey(Node):
    """A key of ORDER BY. With no `nulls`, which is FIRST or LAST, NULL is the lowest value."""

    value: Expression
    descends: bool = False
    nulls: str | None = None


@dataclass(frozen=True)
class Window(Node):
    """What follows OVER. Its frame is spelt alike in both dialects."""

    partition: tuple[Expression, ...]
    order: tuple[SortKey, ...]
    frame: str = ""


@dataclass(frozen=True)
class Aggregate(Expression):
    """An aggregate or a window function. In its format strings, `{tail}` is FILTER and OVER."""

    tamis: str
    duckdb: str
    arguments: tuple[Expression, ...]
    filter: Expression | None = None
    window: Window | None = None
    # Whether its value depends on the order of rows that tie in the window's order.
    sees_ties: bool = False


@dataclass(frozen=True)
class Scan(Node):
    """A table in FROM."""

    table: Table
    alias: str


class Placement(Enum):
    """Where Tamis gets the text of a subquery in FROM."""

    INLINE = auto()
    CTE = auto()
    VIEW = auto()


@dataclass(frozen=True)
class Derived(Node):
    """A subquery in FROM. Equal ones that are not inline share a definition."""

    query: Query
    alias: str
    placement: Placement = Placement.INLINE


@dataclass(frozen=True)
class Join(Node):
    """Two relations joined. If `is_terse`, Tamis gets a comma or NATURAL where that is the same."""

    kind: str
    left: Relation
    right: Relation
    on: Expression | None = None
    using: tuple[str, ...] = ()
    is_terse: bool = False


@dataclass(frozen=True)
class Item(Node):
    """A column of a SELECT, or an assignment of a write."""

    value: Expression
    name: str


@dataclass(frozen=True)
class Grouping(Node):
    """GROUP BY. `form` has a `{}` for the list of keys, or else a numbered field for each."""

    keys: tuple[Expression, ...]
    form: str = "{}"


@dataclass(frozen=True)
class Ordering(Node):
    """ORDER BY, LIMIT and OFFSET."""

    keys: tuple[SortKey, ...] = ()
    limit: int | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Select(Node):
    """One SELECT. If `has_star`, Tamis gets `*` for the items where that is the same."""

    items: tuple[Item, ...]
    source: Relation | None
    where: Expression | None = None
    grouping: Grouping | None = None
    having: Expression | None = None
    qualify: Expression | None = None
    ordering: Ordering = Ordering()
    is_distinct: bool = False
    has_star: bool = False
    # Whether the CTEs inside it are defined here, and not at the top of the statement.
    has_own_ctes: bool = False


@dataclass(frozen=True)
class SetOperation(Node):
    """UNION, INTERSECT or EXCEPT, with or without ALL."""

    operator: str
    left: Query
    right: Query
    ordering: Ordering = Ordering()


@dataclass(frozen=True)
class CreateTableAs(Node):
    """Stores a query's rows in a new table."""

    query: Query


@dataclass(frozen=True)
class Change(Node):
    """An UPDATE or, with no assignments, a DELETE. It acts on a copy of its table."""

    target: Scan
    assignments: tuple[Item, ...]
    where: Expression | None


@dataclass(frozen=True)
class MergeClause(Node):
    """One WHEN of a MERGE. With no assignments, it deletes."""

    event: str
    test: Expression | None
    assignments: tuple[Item, ...]


@dataclass(frozen=True)
class Merge(Node):
    """A MERGE into a copy of its table, on the equality of two keys and perhaps another test."""

    target: Scan
    source: Scan | Derived
    target_key: Expression
    source_key: Expression
    test: Expression | None
    clauses: tuple[MergeClause, ...]


Relation = Union[Scan, Derived, Join]
Query = Union[Select, SetOperation]
Statement = Union[Select, SetOperation, CreateTableAs, Change, Merge]
QUERIES = (Select, SetOperation)


def walk(node: Node, enters_queries: bool = True) -> list[Node]:
    """The node and all that is under it."""
    nodes = [node]
    for parent in nodes:
        for value in vars(parent).values():
            for child in value if type(value) is tuple else (value,):
                if isinstance(child, Node) and (enters_queries or not isinstance(child, QUERIES)):
                    nodes.append(child)
    return nodes


def substitute(node: Any, old: object, new: object) -> Any:
    """A copy with `new` wherever there was something equal to `old`."""
    if node == old:
        return new
    if isinstance(node, tuple):
        return tuple(substitute(item, old, new) for item in node)
    if not isinstance(node, Node):
        return node
    fields = {name: substitute(value, old, new) for name, value in vars(node).items()}
    return type(node)(**fields)


def tables_of(node: Node) -> list[Table]:
    tables = {scan.table.name: scan.table for scan in walk(node) if isinstance(scan, Scan)}
    return [tables[name] for name in sorted(tables)]
