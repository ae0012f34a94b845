"""Decides from a tree alone whether its statement has only one right answer."""

from __future__ import annotations

from .columns import FILTERING_JOINS, outputs, qualified_columns
from .datatypes import INTEGER
from .tree import (
    QUERIES,
    Aggregate,
    Call,
    Column,
    Expression,
    Grouping,
    Join,
    Literal,
    Merge,
    Node,
    Output,
    Query,
    Relation,
    Scan,
    Select,
    SetOperation,
    SortKey,
    Statement,
    walk,
)


def relation_key(relation: Relation | None) -> list[Expression] | None:
    """Columns in which no two rows agree, if any are known."""
    if relation is None:
        return []
    if isinstance(relation, Scan):
        return [Column(INTEGER, relation.alias, "id")] if relation.table.has_unique_id else None
    if not isinstance(relation, Join):
        names = _output_key(relation.query)
        if names is None:
            return None
        return [column for column in qualified_columns(relation) if column.name in names]
    left, right = relation_key(relation.left), relation_key(relation.right)
    if relation.kind in FILTERING_JOINS:
        return left
    # An unmatched row of each side could be NULL throughout, unless one has a table's id.
    has_table = isinstance(relation.left, Scan) or isinstance(relation.right, Scan)
    if left is None or right is None or (relation.kind == "FULL" and not has_table):
        return None
    return left + right


def grouping_key(grouping: Grouping) -> list[Expression] | None:
    return list(grouping.keys) if grouping.form == "{}" else None


def row_key(select: Select) -> list[Expression] | None:
    """A key of the rows that the windows and the items are computed from."""
    if select.grouping:
        return grouping_key(select.grouping)
    if any(not aggregate.window for aggregate in _aggregates(select)):
        return []
    return relation_key(select.source)


def ordered_columns(statement: Statement) -> list[int]:
    """The positions of the columns whose sequence of values ORDER BY fixes."""
    if not isinstance(statement, QUERIES) or not statement.ordering.keys:
        return []
    names = list(outputs(statement))
    if _is_totally_ordered(statement):
        return list(range(len(names)))
    positions = []
    for key in statement.ordering.keys:
        if not isinstance(key.value, Output):
            break
        positions.append(names.index(key.value.name))
    return positions


def is_deterministic(statement: Statement) -> bool:
    return all(_is_node_deterministic(node) for node in walk(statement))


def _is_node_deterministic(node: Node) -> bool:
    # A number among the keys would be read as a position.
    if isinstance(node, SortKey):
        return not isinstance(node.value, Literal)
    if isinstance(node, Grouping):
        return not any(isinstance(key, Literal) for key in node.keys) and not _keys_overlap(node)
    if isinstance(node, Call) and node.tamis.endswith("IN ({1})"):
        # `IN ((SELECT ...))` could be a list of one value, or the subquery's rows.
        return not (isinstance(item := node.arguments[1], Call) and item.tamis == "{0}")
    if isinstance(node, Merge):
        return _covers([node.source_key], relation_key(node.source))
    if not isinstance(node, QUERIES):
        return True
    if node.ordering.limit is not None and not _is_totally_ordered(node):
        return False
    return isinstance(node, SetOperation) or _hides_ties(node)


def _keys_overlap(grouping: Grouping) -> bool:
    """Whether a grouping set could leave out `f(x)` but not `x`. Engines then differ on `f(x)`."""
    parts = [part for key in grouping.keys for part in walk(key)[1:]]
    return grouping_key(grouping) is None and any(key in parts for key in grouping.keys)


def _covers(values: list[Expression], key: list[Expression] | None) -> bool:
    return key is not None and all(part in values for part in key)


def _results(select: Select) -> list[Node]:
    """The clauses that are computed after grouping."""
    clauses = [*select.items, select.having, select.qualify, select.ordering]
    return [clause for clause in clauses if clause]


def _aggregates(select: Select) -> list[Aggregate]:
    nodes = [node for clause in _results(select) for node in walk(clause, enters_queries=False)]
    return [node for node in nodes if isinstance(node, Aggregate)]


def _output_key(query: Query) -> list[str] | None:
    if isinstance(query, SetOperation):
        return None if query.operator.endswith("ALL") else list(outputs(query))
    key = row_key(query)
    names = {item.value: item.name for item in query.items}
    if key is not None and _covers(list(names), key):
        return [names[part] for part in key]
    return list(outputs(query)) if query.is_distinct else None


def _is_totally_ordered(query: Query) -> bool:
    """Whether rows that tie are equal in every column."""
    values = [key.value for key in query.ordering.keys]
    names = {value.name for value in values if isinstance(value, Output)}
    if isinstance(query, SetOperation):
        return names == set(outputs(query))
    values += [item.value for item in query.items if item.name in names]
    return _covers(values, [item.value for item in query.items]) or _covers(values, row_key(query))


def _hides_ties(select: Select) -> bool:
    """Whether each window either has no ties, or alone sees ties between rows that look alike."""
    windows = [call.window for call in _aggregates(select) if call.window and call.sees_ties]
    for window in windows:
        values = [*window.partition, *(key.value for key in window.order)]
        if _covers(values, row_key(select)):
            continue
        used = [node for clause in _results(select) for node in walk(clause)]
        shown: list[Expression] = [
            column for column in qualified_columns(select.source) if column in used
        ]
        if len(windows) > 1 or select.grouping or not _covers(values, shown):
            return False
    return True
