"""Generates the expressions that hold a query: EXISTS, IN and scalar subqueries."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from .columns import outputs, qualified_columns
from .datatypes import BOOLEAN, INTEGER, Type
from .expressions import Scope
from .operators import call, comparison, conjunction, predicate
from .tree import Column, Expression, Item, Precedence, Query, Scan, Select

if TYPE_CHECKING:
    from .queries import Queries

# DuckDB has no correlated IN of tuples. This takes the best match: false, then NULL, then true.
_TUPLE_IN = """list_transform(
    [struct_pack(c0 := {0}, c1 := {1}, pairs := (SELECT list(pair) FROM {2} AS pair(c0, c1)))],
    lambda tested: [false, NULL, true][coalesce(list_max(list_transform(tested['pairs'],
      lambda other:
        coalesce(1 + 2 * CAST(tested['c0'] = other['c0'] AND tested['c1'] = other['c1'] AS INT), 2)
    )), 1)])[1]"""


class Subqueries:
    """Makes subqueries in expressions, most of them correlated."""

    def __init__(self, queries: Queries) -> None:
        self.queries = queries
        self.random = queries.random

    def scalar(self, type_: Type, scope: Scope) -> Expression | None:
        if not self._has_room(scope):
            return None
        queries, inner = self.queries, self._inner_scope(scope)
        roll = self.random.random()
        query: Query
        if roll < 0.6:
            query = queries.select(inner, [type_], is_total=True)
        elif roll < 0.8:
            query = self._lookup(type_, inner)
        else:
            query = queries.query(inner, [type_])
            query = replace(query, ordering=replace(queries.ordering(query, True), limit=1))
        (result,) = outputs(query).values()
        return call(result, "{0}", query)

    def test(self, scope: Scope) -> Expression | None:
        if not self._has_room(scope):
            return None
        expressions, inner = self.queries.expressions, self._inner_scope(scope)
        negation = self.random.choice(["", "", "NOT "])
        roll = self.random.random()
        if roll < 0.35:
            query = self.queries.query(inner)
            precedence = Precedence.NOT if negation else Precedence.ATOM
            return call(BOOLEAN, negation + "EXISTS {0}", query, precedence=precedence)
        subject = expressions.operand(replace(scope, allows_subqueries=False), 1)
        type_ = expressions.comparable_type(subject.type)
        if roll < 0.65:
            query = self.queries.query(inner, [type_])
            return predicate(f"{{0}} {negation}IN {{1}}", subject, query)
        if roll < 0.75:
            second = expressions.operand(scope)
            query = self.queries.query(inner, [type_, second.type])
            tamis = f"({{0}}, {{1}}) {negation}IN {{2}}"
            return predicate(tamis, subject, second, query, duckdb=negation + _TUPLE_IN)
        sides = [subject, self.scalar(type_, scope) or subject]
        self.random.shuffle(sides)
        return comparison(sides[0], self.random.choice(["=", "<", ">=", "<>", "<=>"]), sides[1])

    def _has_room(self, scope: Scope) -> bool:
        return scope.allows_subqueries and self.queries.scans_left > 0

    def _inner_scope(self, scope: Scope) -> Scope:
        if self.random.random() < 0.25:
            return Scope()
        columns = [value for value in scope.local if isinstance(value, Column)]
        return Scope(outer=[*columns, *scope.outer], aliases=scope.aliases)

    def _lookup(self, type_: Type, scope: Scope) -> Select:
        """Finds at most one row, by its id, with no aggregate."""
        queries, expressions = self.queries, self.queries.expressions
        queries.scans_left -= 1
        table = self.random.choice([table for table in queries.tables if table.has_unique_id])
        source = Scan(table, queries.alias(scope.aliases))
        rows = Scope(qualified_columns(source), scope.outer, scope.aliases | {source.alias})
        wanted = expressions.leaf(INTEGER, Scope(scope.outer))
        tests = [comparison(Column(INTEGER, source.alias, "id"), "=", wanted)]
        if expressions.chance(0.3):
            tests.append(expressions.test(rows, 0))
        return Select((Item(expressions.value(type_, rows, 1), "x"),), source, conjunction(tests))
