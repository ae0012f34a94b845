"""Generates whole statements: mostly queries, and a few writes."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

from .chains import chain
from .columns import qualified_columns
from .datasets import dataset, stored_value
from .datatypes import TEXT, are_comparable
from .determinism import is_deterministic
from .expressions import Scope
from .queries import Queries
from .tree import (
    Change,
    CreateTableAs,
    Derived,
    Field,
    Grouping,
    Item,
    Literal,
    Merge,
    MergeClause,
    Scan,
    Select,
    Statement,
)

SEEDS_PER_DATASET = 250
_WRITE_SHARE = 0.04
_CHAIN_SHARE = 0.001


def statements(seed: int) -> Iterator[Statement]:
    """An endless series of deterministic statements, all of one kind."""
    random = Random(seed)
    tables = dataset(seed // SEEDS_PER_DATASET)
    roll = random.random()
    while True:
        queries = Queries(random, tables, scans_left=random.choice([1, 2, 2, 2, 3, 3, 3, 4, 5]))
        if roll < _WRITE_SHARE:
            statement = Writes(queries).write()
        elif roll < _WRITE_SHARE + _CHAIN_SHARE:
            statement = chain(queries)
        else:
            statement = queries.query(Scope())
        if is_deterministic(statement):
            yield statement


class Writes:
    """Makes UPDATE, DELETE, MERGE and CREATE TABLE AS."""

    def __init__(self, queries: Queries) -> None:
        self.queries = queries
        self.random = queries.random
        self.expressions = queries.expressions
        self.chance = queries.chance

    def write(self) -> Statement:
        kind = self.random.choice(["create", "update", "delete", "merge"])
        if kind == "create":
            return CreateTableAs(self.queries.query(Scope()))
        target = Scan(self.queries.scan(frozenset()).table, "tgt")
        if kind == "merge":
            return self._merge(target)
        rows = Scope(qualified_columns(target), aliases=frozenset([target.alias]))
        where = self.expressions.subqueries.test(rows) if self.chance(0.4) else None
        if not where and self.chance(0.95):
            where = self.expressions.test(rows, 2)
        return Change(target, self._updates(target, rows) if kind == "update" else (), where)

    def _assignment(self, field: Field, scope: Scope) -> Item:
        # Computed text could be empty, which a partition reads as NULL.
        if field.name == "p" and field.type == TEXT:
            return Item(Literal(TEXT, stored_value(self.random, field)), field.name)
        return Item(self.expressions.value(field.type, scope, 2), field.name)

    def _updates(self, target: Scan, scope: Scope) -> tuple[Item, ...]:
        fields = self.random.sample(target.table.fields, self.random.randint(1, 2))
        return tuple(self._assignment(field, scope) for field in fields)

    def _merge_source(self) -> Scan | Derived:
        """A relation in whose first column no two rows agree."""
        scan = self.queries.scan(frozenset())
        if scan.table.has_unique_id and self.chance(0.6):
            return Scan(scan.table, "src")
        rows = Scope(qualified_columns(scan), aliases=frozenset([scan.alias]))
        key = self.random.choice(rows.local[:2])
        totals = [
            Item(self.queries.aggregates.aggregate(column.type, rows), column.name)
            for column in qualified_columns(scan)[2:5]
        ]
        where = self.expressions.test(rows, 1) if self.chance(0.3) else None
        return Derived(Select((Item(key, "k"), *totals), scan, where, Grouping((key,))), "src")

    def _merge(self, target: Scan) -> Merge:
        source = self._merge_source()
        targets, sources = qualified_columns(target), qualified_columns(source)
        keys = [column for column in targets if are_comparable(column.type, sources[0].type)]
        target_key = self.random.choice(keys) if keys else self.expressions.literal(sources[0].type)
        both = Scope(targets + sources, allows_subqueries=False)
        scopes = {
            "MATCHED": both,
            "NOT MATCHED": Scope(sources, allows_subqueries=False),
            "NOT MATCHED BY SOURCE": Scope(targets, allows_subqueries=False),
        }
        clauses = []
        for event in self.random.sample(list(scopes), self.random.randint(1, 3)):
            scope, count = scopes[event], self.random.choice([1, 1, 2])
            for position in range(count):
                has_test = position < count - 1 or self.chance(0.3)
                test = self.expressions.test(scope, 1) if has_test else None
                if event == "NOT MATCHED":
                    values = tuple(self._assignment(field, scope) for field in target.table.fields)
                else:
                    values = self._updates(target, scope) if self.chance(0.65) else ()
                clauses.append(MergeClause(event, test, values))
        clauses.sort(key=lambda clause: clause.event)
        test = self.expressions.test(both, 0) if self.chance(0.25) else None
        return Merge(target, source, target_key, sources[0], test, tuple(clauses))
