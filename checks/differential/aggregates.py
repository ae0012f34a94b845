"""Generates GROUP BY, aggregates and window functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .datatypes import (
    BOOLEAN,
    DATE,
    DECIMAL,
    DOUBLE,
    INEXACT,
    INTEGER,
    STRUCT,
    SUMMABLE,
    Type,
    decimal,
)
from .emphasis import Feature
from .expressions import Expressions, Scope
from .operators import call, narrowed, placeholders
from .tree import Aggregate, Column, Expression, Grouping, Literal, SortKey, UsingKey, Window, walk

# In Tamis a NULL member is the lowest, and in DuckDB the highest.
_STRUCT_ORDER = "row(({0}).id IS NOT NULL, ({0}).id, ({0}).tag IS NOT NULL, ({0}).tag)"
# It absorbs every other DOUBLE, so that a sum with it is the same in any order of addition.
_HUGE = Literal(INEXACT, 2.0**80)
# Each is a multiple of a power of two, so that every way to interpolate gives the same.
_SHARES = ["0", "0.25", "0.5", "0.3203125", "0.8671875", "1"]
_BOUNDS = [
    "UNBOUNDED PRECEDING",
    "2 PRECEDING",
    "1 PRECEDING",
    "CURRENT ROW",
    "1 FOLLOWING",
    "3 FOLLOWING",
    "UNBOUNDED FOLLOWING",
]


def depends_on_row(value: Expression) -> bool:
    nodes = walk(value, enters_queries=False)
    return any(isinstance(node, (Column, UsingKey, Aggregate)) for node in nodes)


class Aggregates:
    """Makes what is computed over several rows."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.random = expressions.random
        self.chance = expressions.chance

    def sort_key(self, value: Expression) -> SortKey:
        nulls = None if value.type == STRUCT else self.random.choice([None] * 4 + ["FIRST", "LAST"])
        return SortKey(value, self.chance(0.4), nulls)

    def following(self, known: Sequence[SortKey], keys: Sequence[SortKey]) -> list[SortKey]:
        """The keys, often after the start of an order that the rows already have."""
        start = known[: self.random.choice([0, 1, 1, 2, len(known), len(known)])]
        used = [key.value for key in start]
        return [*start, *(key for key in keys if key.value not in used)]

    def keys(self, rows: Scope, count: int) -> list[Expression]:
        """Up to `count` different values to group, partition or sort by."""
        scope = Scope(rows.local, allows_subqueries=False)
        values = [self.expressions.operand(scope, 1) for _ in range(count)]
        return [value for value in dict.fromkeys(values) if depends_on_row(value)]

    def grouping(self, rows: Scope) -> Grouping | None:
        keys = self.keys(rows, self.random.choice([1, 1, 1, 2, 2, 3]))
        keys += [value for value in rows.local if value.type == STRUCT and self.chance(0.1)]
        if not keys:
            return None
        if not self.chance(0.25, Feature.GROUPING_SETS):
            return Grouping(tuple(keys))
        fields = [f"{{{position}}}" for position in range(len(keys))]
        sets = [self.random.sample(fields, self.random.randint(0, len(keys))) for _ in range(2)]
        sets += [[field] for field in fields if not any(field in members for members in sets)]
        listed = ", ".join(dict.fromkeys(f"({', '.join(sorted(members))})" for members in sets))
        forms = ["ROLLUP ({})", "CUBE ({})", "{} WITH ROLLUP", "{} WITH CUBE"]
        forms += [f"GROUPING SETS ({listed})"] * 2
        if len(keys) > 1:
            forms.append(f"{{0}}, ROLLUP ({placeholders(1, len(keys))})")
        return Grouping(tuple(keys), self.random.choice(forms))

    def grouping_bits(self, grouping: Grouping) -> Expression:
        keys = self.random.sample(grouping.keys, self.random.randint(1, min(2, len(grouping.keys))))
        spelling = f"grouping({placeholders(0, len(keys))})"
        return Aggregate(INTEGER, spelling, f"CAST({spelling} AS BIGINT)", tuple(keys))

    def aggregate(self, type_: Type, rows: Scope) -> Expression:
        return narrowed(self._aggregate(type_, rows, distinct_chance=0.2))

    def window_function(
        self, type_: Type, rows: Scope, tie_breakers: Sequence[Expression] | None
    ) -> Expression:
        """With no tie breakers, gives one whose value is the same in any order of ties."""
        known_order = [key for key in rows.order if key.value in rows.local]
        rows = Scope(rows.local, allows_subqueries=False)
        partition = tuple(self.keys(rows, self.random.choice([0, 0, 1, 1, 2])))
        order = [self.sort_key(value) for value in self.keys(rows, self.random.choice([1, 1, 2]))]
        order = self.following(known_order, order)
        if tie_breakers is not None and order and self.chance(0.6):
            used = [*partition, *(key.value for key in order)]
            order += [self.sort_key(value) for value in tie_breakers if value not in used]
            return narrowed(self._positional(type_, rows, Window(partition, tuple(order))))
        if order and type_ in (INTEGER, INEXACT) and self.chance(0.35):
            names = ["rank", "dense_rank"] if type_ == INTEGER else ["percent_rank", "cume_dist"]
            spelling = self.random.choice(names) + "(){tail}"
            return Aggregate(type_, spelling, spelling, (), window=Window(partition, tuple(order)))
        window = Window(partition, tuple(order) if self.chance(0.75) else ())
        if window.order and self.chance(0.65):
            has_offsets = len(order) == 1 and order[0].value.type in (*SUMMABLE, DATE)
            window = replace(window, frame=self._frame("RANGE", has_offsets))
        return narrowed(replace(self._aggregate(type_, rows, distinct_chance=0.06), window=window))

    def _frame(self, unit: str, has_offsets: bool) -> str:
        bounds = _BOUNDS if has_offsets else _BOUNDS[::3]
        start = self.random.randrange(len(bounds) - 1)
        end = self.random.randrange(max(start, 1), len(bounds))
        if bounds[end] == "CURRENT ROW" and self.chance(0.3):
            return f"{unit} {bounds[start]}"
        return f"{unit} BETWEEN {bounds[start]} AND {bounds[end]}"

    def _positional(self, type_: Type, rows: Scope, window: Window) -> Aggregate:
        """A window function that needs a total order."""
        if type_ == INTEGER and self.chance(0.35):
            spelling = self.random.choice(["row_number()"] * 3 + ["ntile(3)"]) + "{tail}"
            return Aggregate(type_, spelling, spelling, (), window=window, sees_ties=True)
        framed = replace(window, frame=self._frame("ROWS", has_offsets=True))
        if self.chance(0.4):
            aggregate = self._aggregate(type_, rows, distinct_chance=0.06)
            return replace(aggregate, window=framed, sees_ties=True)
        arguments = [self.expressions.value(type_, rows, self.chance(0.2))]
        name = self.random.choice(["lag", "lead", "lag", "first_value", "last_value", "nth_value"])
        rest = f", {self.random.randint(1, 3)}" if name == "nth_value" else ""
        if name not in ("lag", "lead"):
            window = framed if self.chance(0.7) else window
        elif self.chance(0.6):
            rest = f", {self.random.randint(1, 2)}"
            if type_ != STRUCT and self.chance(0.6):
                # Dialects differ on whether a default with more places widens the result.
                arguments.append(
                    self.expressions.leaf(INTEGER if type_ == DECIMAL else type_, rows)
                )
                rest += ", {1}"
        nulls = " IGNORE NULLS" if self.chance(0.3) else ""
        tamis = f"{name}({{0}}{rest}){nulls}{{tail}}"
        if nulls and name in ("first_value", "last_value") and self.chance(0.5):
            tamis = f"{name}({{0}}, true){{tail}}"
        duckdb = f"{name}(CAST({{0}} AS {type_.duckdb}){rest}{nulls}){{tail}}"
        result = max(
            (argument.type for argument in arguments), key=lambda candidate: candidate.digits
        )
        result = decimal(result.digits) if type_ == DECIMAL else type_
        return Aggregate(result, tamis, duckdb, tuple(arguments), window=window, sees_ties=True)

    def _aggregate(self, type_: Type, rows: Scope, distinct_chance: float) -> Aggregate:
        # An aggregate of outer columns alone would belong to the outer query.
        rows = Scope(rows.local, (), rows.aliases, rows.allows_subqueries and self.chance(0.2))
        test = self.expressions.test(rows, 0) if self.chance(0.15) else None
        operand = "(DISTINCT {0}){tail}" if self.chance(distinct_chance) else "({0}){tail}"
        if type_ == INTEGER and self.chance(0.5):
            if self.chance(0.5):
                return Aggregate(type_, "count(*){tail}", "count(*){tail}", (), test)
            counted = self.expressions.operand(rows, 1)
            return Aggregate(type_, f"count{operand}", f"count{operand}", (counted,), test)
        if type_ == INEXACT and self.chance(0.5):
            return replace(self._percentile_or_huge_sum(rows), filter=test)
        is_mean = self.chance({INEXACT: 0.8, DECIMAL: 0.15}.get(type_, 0))
        argument_type = self.random.choice([INTEGER, DOUBLE]) if type_ == INEXACT else type_
        argument_type = argument_type if is_mean else type_
        argument = self.expressions.value(argument_type, rows, self.chance(0.35))
        growth = 0
        if is_mean and type_ == DECIMAL:
            tamis, duckdb = f"round(avg{operand}, 2)", f"quotient(sum{operand}, count{operand})"
            growth = 1
        elif is_mean:
            tamis = f"avg{operand}"
            duckdb = f"CAST(sum{operand} AS DOUBLE) / nullif(count{operand}, 0)"
        elif type_ in SUMMABLE and self.chance(0.65):
            tamis, duckdb = f"sum{operand}", f"CAST(sum{operand} AS {type_.duckdb})"
            growth = 10
        else:
            name = self.random.choice(
                ["bool_and", "bool_or"] if type_ == BOOLEAN else ["min", "max"]
            )
            tamis = duckdb = name + operand
            if type_ == STRUCT:
                duckdb = f"arg_{name}({{0}}, {_STRUCT_ORDER}){{tail}}"
        result = decimal(argument.type.digits + growth) if type_ == DECIMAL else type_
        return Aggregate(result, tamis, duckdb, (argument,), test)

    def _percentile_or_huge_sum(self, rows: Scope) -> Aggregate:
        """An aggregate that shows any digit that is lost on the way."""
        number = self.expressions.leaf(self.random.choice([INTEGER, INTEGER, DOUBLE]), rows)
        if self.chance(0.5):
            share = self.random.choice(_SHARES)
            tamis = "median({0})" if share == "0.5" else f"percentile({{0}}, {share})"
            duckdb = f"quantile_cont(CAST({{0}} AS DOUBLE), {share}::DOUBLE)"
            return Aggregate(INEXACT, tamis + "{tail}", duckdb + "{tail}", (number,))
        # A sliding sum that subtracts the rows that leave its frame never recovers from this.
        is_huge = self.expressions.test(replace(rows, allows_subqueries=False), 0)
        spiked = call(INEXACT, "if({0}, {1}, {2})", is_huge, _HUGE, number)
        return Aggregate(INEXACT, "sum({0}){tail}", "sum({0}){tail}", (spiked,))
