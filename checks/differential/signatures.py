"""Names what is left in a shrunken statement. Failures of one signature tend to share a cause."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .tree import (
    QUERIES,
    Aggregate,
    Call,
    Change,
    CreateTableAs,
    Grouping,
    Join,
    Member,
    Merge,
    Node,
    Ordering,
    Select,
    SetOperation,
    Statement,
    walk,
)

_NOTABLE_OPERATOR = re.compile(r"<=>|DISTINCT FROM|\|\||\bIN\b|months")
_NOTABLE_FUNCTION = re.compile(r"percentile|median|IGNORE NULLS")


def signature(statement: Statement) -> str:
    """Its clauses or, if it has none of note, its operators."""
    nodes = walk(statement)
    features = {feature for node in nodes for feature in _clauses(node)}
    features = features or {feature for node in nodes for feature in _lesser_features(node)}
    return ", ".join(sorted(features)) or "a plain query"


def _clauses(node: Node) -> Iterator[str]:
    if isinstance(node, Join):
        kind = "join" if node.kind in ("INNER", "CROSS") else "outer, semi or anti join"
        yield "USING" if node.using else kind
    elif isinstance(node, SetOperation):
        yield "set operation"
    elif isinstance(node, Grouping):
        yield "GROUP BY" if node.form == "{}" else "grouping sets"
    elif isinstance(node, Select) and node.is_distinct:
        yield "DISTINCT"
    elif isinstance(node, Ordering) and node.keys:
        yield "ORDER BY" if node.limit is None else "OFFSET" if node.offset else "LIMIT"
    elif isinstance(node, Call) and any(isinstance(part, QUERIES) for part in node.arguments):
        yield "subquery"
    elif isinstance(node, Aggregate):
        yield (
            f"{node.window.frame.partition(' ')[0]} window".strip() if node.window else "aggregate"
        )
        yield from _NOTABLE_FUNCTION.findall(node.tamis)
        if node.filter:
            yield "FILTER"
    elif isinstance(node, (Change, Merge, CreateTableAs)):
        yield "write"


def _lesser_features(node: Node) -> Iterator[str]:
    if isinstance(node, Call):
        yield from _NOTABLE_OPERATOR.findall(node.tamis)
    elif isinstance(node, Member):
        yield "struct member"
