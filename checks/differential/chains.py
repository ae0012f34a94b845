"""Generates long chains of steps, whose planning is exponential if a step copies its input."""

from __future__ import annotations

from .columns import qualified_columns
from .datatypes import INTEGER
from .operators import call, comparison
from .queries import Queries
from .tree import Column, Derived, Expression, Item, Placement, Precedence, Select

# Each reads its input several times, or is commonly rewritten to something that does.
_NESTED_STEPS = ["nvl({0}, {1})", "coalesce({0}, {1})", "nullif({0}, {1})"]
_QUERY_STEPS = ["CASE WHEN {0} > {1} THEN {0} ELSE {0} + 1 END", "if({0} IS NULL, {1}, {0} + 1)"]


def chain(queries: Queries) -> Select:
    """Either one deep expression, or a pipeline of queries that each adjust one column."""
    random, literal = queries.random, queries.expressions.literal
    scan = queries.scan(frozenset())
    value: Expression = qualified_columns(scan)[0]
    length = random.randint(12, 16)
    if queries.chance(0.5):
        step = random.choice(_NESTED_STEPS)
        # DuckDB's own nullif copies its argument.
        duckdb = "list_filter([{0}], lambda x: x IS DISTINCT FROM {1})[1]"
        duckdb = duckdb if step.startswith("nullif") else "coalesce({0}, {1})"
        for _ in range(length):
            value = call(INTEGER, step, value, literal(INTEGER), duckdb=duckdb)
            value = call(INTEGER, "{0} + 1", value, precedence=Precedence.SUM)
        return Select((Item(value, "id"),), scan)
    placement = random.choice([Placement.CTE, Placement.INLINE])
    query, value = Select((Item(value, "id"),), scan), Column(INTEGER, "a", "id", is_bare=True)
    for _ in range(length):
        item = Item(call(INTEGER, random.choice(_QUERY_STEPS), value, literal(INTEGER)), "id")
        query = Select((item,), Derived(query, "a", placement))
    test = comparison(value, ">", literal(INTEGER))
    return Select((Item(value, "id"),), Derived(query, "a", placement), test)
