"""Generates queries and the relations that they read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from .aggregates import Aggregates
from .columns import (
    FILTERING_JOINS,
    outputs,
    qualified_columns,
    shared_names,
    star_columns,
    unambiguous,
)
from .datatypes import (
    BOOLEAN,
    DATE,
    DECIMAL,
    DOUBLE,
    INEXACT,
    INTEGER,
    STRUCT,
    TEXT,
    UNTYPED,
    Type,
    are_comparable,
)
from .determinism import grouping_key, relation_key, row_key
from .emphasis import Feature
from .expressions import INEQUALITIES, Expressions, Scope
from .facts import known_constants, known_order, notable_columns, padded_columns
from .operators import comparison, conjunction, connective, predicate
from .subqueries import Subqueries
from .tree import (
    Column,
    Derived,
    Expression,
    Item,
    Join,
    Member,
    Ordering,
    Output,
    Placement,
    Query,
    Relation,
    Scan,
    Select,
    SetOperation,
    Table,
    UsingKey,
    walk,
)

_TYPES = [
    *[INTEGER] * 7,
    *[DECIMAL] * 4,
    *[TEXT] * 3,
    DOUBLE,
    *[INEXACT] * 2,
    DATE,
    BOOLEAN,
    STRUCT,
]
_JOINS = [*["INNER", "LEFT"] * 4, *["RIGHT", "FULL", "CROSS"] * 2, "LEFT SEMI", "LEFT ANTI"]
_SET_OPERATORS = [
    *["UNION ALL"] * 8,
    *["UNION"] * 3,
    *("INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"),
]
_ALIASES = "abcefghjmnqruz"
# Most are the tables' own, so that namesakes meet.
_NAMES = ["id", "k", "v", "w", "tag", "p", "x", "y"]


class Queries:
    """Makes the queries of one statement, which reads about `scans_left` tables in all."""

    def __init__(self, random: Random, tables: Sequence[Table], scans_left: int) -> None:
        self.random = random
        self.tables = tables
        self.scans_left = scans_left
        self.expressions = Expressions(random, Subqueries(self))
        self.aggregates = Aggregates(self.expressions)
        self.chance = self.expressions.chance
        self._definitions: list[Derived] = []
        self._depth = 0

    def query(self, scope: Scope, types: Sequence[Type] | None = None) -> Query:
        """One with columns of these types, or of any. It may refer to the scope's outer columns."""
        is_top = self._depth == 0
        self._depth += 1
        query: Query
        if self.scans_left > 0 and self._depth < 4 and self.chance(0.13, Feature.SET_OPERATIONS):
            query = self._set_operation(scope, types)
        elif types is None and self._depth < 3 and self.chance(0.1):
            query = self._wrapper(scope)
        else:
            query = self.select(scope, types)
        self._depth -= 1
        is_resorted = isinstance(query, Select) and known_order(query.source) and self.chance(0.4)
        if is_resorted or self.chance(0.5 if is_top else 0.18, Feature.SORTS):
            has_limit = self.chance(0.35 if is_top else 0.8)
            ordering = self.ordering(query, is_total=has_limit or self.chance(0.7))
            if has_limit:
                ordering = replace(
                    ordering, limit=self.random.choice([0, *range(1, 7), 1, 2, 2, 3, 3, 20])
                )
            query = replace(query, ordering=ordering)
        return query

    def ordering(self, query: Query, is_total: bool) -> Ordering:
        """Keys for a query, and perhaps an offset, which counts only once there is a limit."""
        columns: list[Expression] = [
            Output(type_, name, self.chance(0.3)) for name, type_ in outputs(query).items()
        ]
        if self.chance(0.6):
            self.random.shuffle(columns)
        values = columns if is_total else columns[: self.random.randint(1, 2)]
        if isinstance(query, Select) and not query.is_distinct and self.chance(0.35):
            key = row_key(query)
            unselected: Sequence[Expression] = qualified_columns(query.source)
            if query.grouping or key == []:
                unselected = query.grouping.keys if query.grouping else ()
            first = self.aggregates.keys(Scope(unselected), 1)
            values = list(dict.fromkeys(first + (key if key and self.chance(0.6) else values)))
        keys = [self.aggregates.sort_key(value) for value in values]
        if isinstance(query, Select):
            names = {item.value: Output(item.value.type, item.name) for item in query.items}
            hides_columns = query.is_distinct or query.grouping or row_key(query) == []
            known = [
                replace(key, value=names.get(key.value, key.value))
                for key in known_order(query.source)
                if key.value in names or not hides_columns
            ]
            keys = self.aggregates.following(known, keys)
        return Ordering(tuple(keys), offset=self.random.choice([None, None, 1, 1, 2]))

    def select(
        self, scope: Scope, types: Sequence[Type] | None = None, is_total: bool = False
    ) -> Select:
        """If `is_total`, it aggregates all its rows into one."""
        size = self.random.choice([2] * 5 + [3, 3, 4]) if self.chance(0.6, Feature.JOINS) else 1
        source, aliases = self._relation(scope, size)
        merged = [column for column in star_columns(source) if isinstance(column, UsingKey)]
        rows = Scope([*qualified_columns(source), *merged * 3], scope.outer, aliases)
        select = Select((), source, self._where(source, rows), has_own_ctes=self.chance(0.2))
        if types is None and self.chance(0.14):
            return self._star(select)
        notable = notable_columns(source, select.where) * max(2, len(rows.local) // 3)
        rows = replace(rows, local=[*rows.local, *notable], order=known_order(source))
        wanted: Sequence[Type | None] = [None] * self.random.choice([1, 2, 2, 3, 3, 4])
        wanted = types or wanted
        results, key = rows, relation_key(source)
        values: list[Expression | None] = [None] * len(wanted)
        is_total_anyway = wanted[0] != UNTYPED and self.chance(0.05, Feature.TOTALS)
        is_grouped = wanted[0] != UNTYPED and self.chance(0.18, Feature.GROUPS)
        if is_total or is_total_anyway or is_grouped:
            grouping = None if is_total or is_total_anyway else self.aggregates.grouping(rows)
            key = grouping_key(grouping) if grouping else []
            local = list(grouping.keys if grouping else ())
            if not types:
                values[:0] = [value for value in local if self.chance(0.85)]
                # A GROUP BY with no aggregate is planned in a way of its own.
                if grouping and self.chance(0.2):
                    values = list(local)
                wanted = [None] * len(values)
            if grouping and key is None and self.chance(0.5):
                local.append(self.aggregates.grouping_bits(grouping))
            for position, type_ in enumerate(wanted):
                if not values[position] and type_ != UNTYPED:
                    local.append(self.aggregates.aggregate(type_ or self._type(rows), rows))
                    is_needed = not grouping and position == 0
                    values[position] = local[-1] if is_needed or self.chance(0.5) else None
            results = replace(rows, local=local)
            has_having = self.chance(0.25 if grouping else 0.12, Feature.FILTERS)
            having = self._having(results) if has_having else None
            select = replace(select, grouping=grouping, having=having)
        if not is_total and self.chance(0.14, Feature.WINDOWS):
            results, qualify = self._add_windows(values, wanted, results, key, results is not rows)
            select = replace(select, qualify=qualify)
        items = [value or self._item(type_, results) for value, type_ in zip(values, wanted)]
        is_distinct = self.chance(0.1, Feature.DISTINCT)
        return replace(select, items=self._named(items), is_distinct=is_distinct)

    def alias(self, taken: frozenset[str]) -> str:
        free = [alias for alias in _ALIASES if alias not in taken]
        return self.random.choice(free[:4]) if free else f"r{len(taken)}"

    def scan(self, taken: frozenset[str]) -> Scan:
        self.scans_left -= 1
        table = self.tables[-1] if self.chance(0.04) else self.random.choice(self.tables[:-1])
        is_unaliased = table.name not in taken and self.chance(0.15)
        return Scan(table, table.name if is_unaliased else self.alias(taken))

    def _wrapper(self, scope: Scope) -> Select:
        """Passes on some columns of a subquery, so that a sort or a filter meets what is in it."""
        inner = self.query(scope)
        if self.chance(0.3):
            limit = self.random.randint(1, 4)
            inner = replace(inner, ordering=replace(self.ordering(inner, True), limit=limit))
        source = Derived(inner, self.alias(scope.aliases))
        columns = qualified_columns(source)
        rows = Scope(columns, scope.outer, scope.aliases | {source.alias})
        kept = [self.expressions.pick([column]) for column in columns if self.chance(0.75)]
        where = self._where(source, rows) if self.chance(0.6) else None
        items = self._named(kept or columns, keeps=1)
        return Select(items, source, where, is_distinct=self.chance(0.12), has_star=True)

    def _type(self, scope: Scope) -> Type:
        if scope.local and self.chance(0.55):
            return self.random.choice(scope.local).type
        return self.random.choice(_TYPES)

    def _item(self, type_: Type | None, scope: Scope) -> Expression:
        if self.chance(0.08, Feature.CONSTANT_COLUMNS):
            return self.expressions.literal(type_ or self._type(scope))
        if type_:
            return self.expressions.value(type_, scope, self.random.choice([0, 0, 1, 2]))
        if scope.local and self.chance(0.6):
            return self.expressions.pick([*scope.local, *self.expressions.scalars(scope.local)])
        subqueries = self.expressions.subqueries
        has_subquery = self.chance(0.2, Feature.SUBQUERIES)
        if has_subquery and self.chance(0.35) and (value := subqueries.test(scope)):
            return value
        if has_subquery and (value := subqueries.scalar(self._type(scope), scope)):
            return value
        return self.expressions.value(self._type(scope), scope, 2)

    def _named(self, values: Sequence[Expression], keeps: float = 0.75) -> tuple[Item, ...]:
        """`keeps` is the chance that a column keeps its own name, if that is free."""
        items: dict[str, Item] = {}
        for value in values:
            name = value.name if isinstance(value, (Column, UsingKey, Member)) else None
            if name is None or name in items or not self.chance(keeps):
                free = [name for name in _NAMES if name not in items]
                name = self.random.choice(free) if free else f"x{len(items)}"
            items[name] = Item(value, name)
        return tuple(items.values())

    def _star(self, select: Select) -> Select:
        columns: Sequence[Expression] = star_columns(select.source)
        if self.chance(0.25):
            qualified = qualified_columns(select.source)
            alias = self.random.choice(qualified).relation
            columns = [column for column in qualified if column.relation == alias]
        items = self._named(columns, keeps=1)
        return replace(select, items=items, has_star=True, is_distinct=self.chance(0.1))

    def _add_windows(
        self,
        values: list[Expression | None],
        types: Sequence[Type | None],
        rows: Scope,
        key: Sequence[Expression] | None,
        is_grouped: bool,
    ) -> tuple[Scope, Expression | None]:
        """Fills some gaps in `values`. Gives the scope of the other columns, and QUALIFY."""
        is_single = key is None and not is_grouped and self.chance(0.6)
        if is_single:
            # With no key, one window can still order by all the columns that are shown.
            key = list(dict.fromkeys(self.random.choices(rows.local, k=3)))
            rows = replace(rows, local=key)
        gaps = [at for at, value in enumerate(values) if not value and types[at] != UNTYPED]
        for position in gaps[-self.random.choice([1, 1, 2, 3]) :]:
            type_ = types[position] or (INEXACT if self.chance(0.15) else self._type(rows))
            values[position] = self.aggregates.window_function(type_, rows, key)
            key = None if is_single else key
        if not self.chance(0.25):
            return rows, None
        ranking = self.aggregates.window_function(INTEGER, rows, key)
        return rows, self.expressions.test_of(ranking, replace(rows, allows_subqueries=False), 0)

    def _correlation(self, scope: Scope) -> Expression | None:
        operator = self.random.choice([*["="] * 10, "<=>", *INEQUALITIES])
        return self.expressions.link(scope.local, operator, scope.outer)

    def _where(self, source: Relation, rows: Scope) -> Expression | None:
        tests: list[Expression | None] = []
        for join in walk(source, enters_queries=False):
            if isinstance(join, Join) and join.kind == "CROSS" and self.chance(0.75):
                left, right = qualified_columns(join.left), qualified_columns(join.right)
                if all(column in rows.local for column in right):
                    tests.append(self.expressions.link(left, "=", right))
        if rows.outer:
            tests += [self._correlation(rows) for share in (0.75, 0.12) if self.chance(share)]
        if self.chance(0.18, Feature.SUBQUERIES):
            tests.append(self.expressions.subqueries.test(rows))
        if self.chance(0.35, Feature.FILTERS):
            tests.append(self.expressions.test(rows, self.random.choice([0, 1, 2])))
        if self.chance(0.25, Feature.FILTERS):
            tests.append(self._test_of_constant(source))
        if self.chance(0.15) and (padded := padded_columns(source)):
            tests.append(predicate("{0} IS NULL", self.expressions.pick(padded)))
        self.random.shuffle(tests)
        return conjunction([test for test in tests if test])

    def _test_of_constant(self, source: Relation) -> Expression | None:
        """A filter that a planner may merge with one below it, or decide without any rows."""
        pairs = [pair for pair in known_constants(source) if pair[0].type not in (STRUCT, UNTYPED)]
        if not pairs:
            return None
        column, constant = self.random.choice(pairs)
        other = constant if self.chance(0.6) else self.expressions.literal(column.type)
        left, right = self.random.sample([column, other], 2)
        return comparison(left, self.random.choice(["=", "=", "=", *INEQUALITIES]), right)

    def _having(self, groups: Scope) -> Expression | None:
        if groups.outer and self.chance(0.4):
            return self._correlation(groups)
        return self.expressions.test(groups, 1)

    def _set_operation(self, scope: Scope, types: Sequence[Type] | None) -> SetOperation:
        types = types or self.random.choices(_TYPES, k=self.random.randint(1, 3))
        pairs = [
            self.random.sample([wide, self.expressions.narrower_type(wide)], 2) for wide in types
        ]
        branches: list[Query] = []
        for side in zip(*pairs):
            if self.chance(0.1):
                constants = [self.expressions.literal(type_) for type_ in side]
                branches.append(Select(self._named(constants), None))
            else:
                branches.append(self.query(scope, side))
        return SetOperation(self.random.choice(_SET_OPERATORS), branches[0], branches[1])

    def _relation(self, scope: Scope, size: int) -> tuple[Relation, frozenset[str]]:
        """A join of up to `size` relations, and the aliases that are taken after it."""
        first = self._table_or_subquery(scope)
        relation: Relation = first
        aliases = scope.aliases | {first.alias}
        for _ in range(size - 1):
            if self.scans_left <= 0:
                break
            right, aliases = self._relation(replace(scope, aliases=aliases), 1 + self.chance(0.07))
            relation = self._join(relation, right, replace(scope, aliases=aliases))
        return relation, aliases

    def _table_or_subquery(self, scope: Scope) -> Scan | Derived:
        if self._definitions and self.chance(0.3):
            self.scans_left -= 2
            return replace(self.random.choice(self._definitions), alias=self.alias(scope.aliases))
        has_room = self.scans_left > 0 and self._depth <= 3
        if not has_room or not self.chance(0.3, Feature.DERIVED_TABLES):
            return self.scan(scope.aliases)
        is_correlated = bool(scope.outer) and self.chance(0.6)
        query = self.query(scope if is_correlated else Scope())
        derived = Derived(query, self.alias(scope.aliases))
        if not is_correlated and self.chance(0.4):
            placement = Placement.VIEW if self.chance(0.3) else Placement.CTE
            derived = replace(derived, placement=placement)
            self._definitions.append(derived)
        return derived

    def _join(self, left: Relation, right: Relation, scope: Scope) -> Join:
        kind = self.random.choice(_JOINS)
        if kind == "CROSS":
            return Join(kind, left, right, is_terse=self.chance(0.7))
        # Dialects differ on whether the keys of a semi join's USING come first in `*`.
        has_using = kind not in FILTERING_JOINS and self.chance(0.2, Feature.USING)
        if has_using and (join := self._using_join(kind, left, right)):
            return join
        lefts, rights = qualified_columns(left), qualified_columns(right)
        is_null_safe = self.chance(0.12, Feature.NULL_SAFE_JOINS)
        operators = ["<=>" if is_null_safe else self.random.choice([*["="] * 12, "<", ">="])]
        if self.chance(0.2, Feature.JOIN_FILTERS):
            operators.append(self.random.choice(["=", "=", "<=>", *INEQUALITIES]))
        links = [self.expressions.link(lefts, operator, rights) for operator in operators]
        tests = [link for link in links if link]
        if len(tests) == 2 and self.chance(0.2):
            tests = [connective("OR", *tests)]
        if not tests or self.chance(0.25, Feature.JOIN_FILTERS):
            local = self.random.choice([lefts, rights, lefts + rights])
            tests.append(self.expressions.test(replace(scope, local=local), 1))
        self.random.shuffle(tests)
        return Join(kind, left, right, conjunction(tests))

    def _using_join(self, kind: str, left: Relation, right: Relation) -> Join | None:
        lefts, rights = unambiguous(star_columns(left)), unambiguous(star_columns(right))
        shared = shared_names(left, right)
        usable = [
            name
            for name in shared
            if name in lefts and name in rights
            if are_comparable(lefts[name].type, rights[name].type)
        ]
        if not usable:
            return None
        if len(usable) == len(shared) and self.chance(0.5):
            return Join(kind, left, right, using=shared, is_terse=True)
        names = self.random.sample(usable, min(len(usable), self.random.choice([1, 1, 1, 2])))
        return Join(kind, left, right, using=tuple(names))
