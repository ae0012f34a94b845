"""Generates scalar expressions and predicates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Protocol

from .datasets import VALUES
from .datatypes import (
    BOOLEAN,
    DATE,
    DECIMAL,
    DOUBLE,
    INEXACT,
    INTEGER,
    MEMBERS,
    NARROWER,
    NUMBERS,
    STRUCT,
    TEXT,
    UNTYPED,
    Type,
    are_comparable,
    decimal,
)
from .emphasis import Emphasis, Feature
from .operators import call, comparison, connective, placeholders, predicate
from .tree import Column, Expression, Literal, Member, Precedence, SortKey

NULL = Literal(UNTYPED, None)
INEQUALITIES = ["<", "<=", ">", ">=", "<>"]
_COMPARISONS = [*INEQUALITIES, "=", "=", "=", "<=>", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
_ATOM, _SUM, _PRODUCT = Precedence.ATOM, Precedence.SUM, Precedence.PRODUCT
# By result: the types of the arguments, Tamis's spelling, DuckDB's if it differs, and precedence.
_FUNCTIONS: dict[Type, list[tuple[list[Type], str, str | None, Precedence]]] = {
    INTEGER: [
        ([INTEGER, INTEGER], "{0} % {1}", "{0} % nullif({1}, 0)", _PRODUCT),
        ([INTEGER, INTEGER], "{0} DIV {1}", "{0} // nullif({1}, 0)", _PRODUCT),
        ([INTEGER], "CAST({0} AS BIGINT)", None, _ATOM),
        ([DECIMAL], "CAST({0} AS INT)", "CAST(trunc({0}) AS BIGINT)", _ATOM),
        ([DOUBLE], "floor({0})", "CAST(floor({0}) AS BIGINT)", _ATOM),
        ([BOOLEAN], "CAST({0} AS INT)", None, _ATOM),
        ([TEXT], "length({0})", None, _ATOM),
        ([DATE], "month({0})", None, _ATOM),
        ([DATE, DATE], "datediff({0}, {1})", "{0} - {1}", _ATOM),
    ],
    DECIMAL: [
        ([INTEGER], "CAST({0} AS DECIMAL(14,2))", None, _ATOM),
        ([DECIMAL], "CAST({0} AS DECIMAL(14,1))", None, _ATOM),
        ([DECIMAL, DECIMAL], "CAST({0} * ({1}) AS DECIMAL(16,2))", None, _PRODUCT),
    ],
    DOUBLE: [
        ([INTEGER], "CAST({0} AS DOUBLE)", None, _ATOM),
        ([INTEGER], "{0} / 2", None, _PRODUCT),
        ([DOUBLE], "{0} / 4", None, _PRODUCT),
    ],
    INEXACT: [
        ([INTEGER, INTEGER], "{0} / {1}", "{0} / nullif({1}, 0)", _PRODUCT),
        ([DOUBLE, INTEGER], "{0} / {1}", "{0} / nullif({1}, 0)", _PRODUCT),
        ([DECIMAL], "CAST({0} AS DOUBLE)", None, _ATOM),
    ],
    TEXT: [
        ([TEXT, TEXT], "{0} || {1}", None, Precedence.CONCATENATION),
        ([TEXT, INTEGER], "{0} || {1}", "{0} || CAST({1} AS VARCHAR)", Precedence.CONCATENATION),
        ([TEXT, TEXT], "concat({0}, {1})", "{0} || {1}", _ATOM),
        ([TEXT], "upper({0})", None, _ATOM),
        ([TEXT], "substr({0}, 1, 1)", None, _ATOM),
        ([INTEGER], "CAST({0} AS STRING)", None, _ATOM),
        ([DATE], "CAST({0} AS STRING)", None, _ATOM),
    ],
    DATE: [
        ([DATE, INTEGER], "date_add({0}, {1})", "{0} + CAST({1} AS INT)", _ATOM),
        ([DATE], "date_sub({0}, 1)", "{0} - 1", _ATOM),
        ([DATE], "{0} + INTERVAL '2' DAY", "{0} + 2", _SUM),
        ([DATE], "CAST({0} + 1 months AS DATE)", "CAST({0} + INTERVAL 1 MONTH AS DATE)", _SUM),
    ],
    STRUCT: [
        (
            [INTEGER, TEXT],
            "named_struct('id', {0}, 'tag', {1})",
            "struct_pack(id := CAST({0} AS BIGINT), tag := {1})",
            _ATOM,
        )
    ],
}


@dataclass(frozen=True)
class Scope:
    """What an expression may refer to."""

    # The query's own columns or, once it is grouped, its keys and aggregates.
    local: Sequence[Expression] = ()
    # The columns of enclosing queries.
    outer: Sequence[Column] = ()
    # The aliases that a correlated subquery must not hide.
    aliases: frozenset[str] = frozenset()
    allows_subqueries: bool = True
    # The order that the rows may already be in.
    order: Sequence[SortKey] = ()


class SubqueryMaker(Protocol):
    """Makes expressions that hold a query, or None once the statement is large enough."""

    def scalar(self, type_: Type, scope: Scope) -> Expression | None: ...

    def test(self, scope: Scope) -> Expression | None: ...


class Expressions:
    """Makes random expressions. `depth` limits how deeply their operators nest."""

    def __init__(self, random: Random, subqueries: SubqueryMaker) -> None:
        self.random = random
        self.subqueries = subqueries
        self.emphasis = Emphasis(random)
        self.chance = self.emphasis.chance

    def literal(self, type_: Type) -> Expression:
        if type_ == UNTYPED or self.chance(0.03):
            return Literal(type_, None)
        return Literal(type_, self.emphasis.constant(type_))

    def pick(self, values: Sequence[Expression]) -> Expression:
        value = self.random.choice(self.emphasis.favoured(values))
        if isinstance(value, Column) and self.chance(0.4):
            return replace(value, is_bare=True)
        return value

    def scalars(self, values: Sequence[Expression]) -> list[Expression]:
        """The values, with the members of each struct column in its place."""
        scalars = [value for value in values if value.type != STRUCT]
        for value in values:
            if value.type == STRUCT and isinstance(value, Column):
                struct = self.pick([value])
                scalars += [Member(type_, struct, name) for name, type_ in MEMBERS.items()]
        return scalars

    def operand(self, scope: Scope, depth: int = 0) -> Expression:
        """A value that can be compared, and nearly always depends on the row."""
        scalars = self.scalars(scope.local)
        value = self.pick(scalars) if scalars else self.literal(INTEGER)
        return self.value(value.type, scope, depth) if depth and self.chance(0.3) else value

    def leaf(self, type_: Type, scope: Scope) -> Expression:
        values = scope.outer if scope.outer and self.chance(0.08) else scope.local
        values = values if type_ == STRUCT else self.scalars(values)
        matching = [value for value in values if value.type == type_]
        return self.pick(matching) if matching and self.chance(0.85) else self.literal(type_)

    def value(self, type_: Type, scope: Scope, depth: int) -> Expression:
        if depth <= 0 or type_ == UNTYPED or self.chance(0.3):
            return self.leaf(type_, scope)
        has_subquery = self.chance(0.08, Feature.SUBQUERIES)
        if has_subquery and (subquery := self.subqueries.scalar(type_, scope)):
            return subquery
        if self.emphasis.is_plain and self.chance(0.85):
            return self.leaf(type_, scope)
        if self.chance(0.3):
            return self._choice(type_, scope, depth - 1)
        if type_ == BOOLEAN:
            return self.test(scope, depth - 1)
        if type_ in (INTEGER, DECIMAL, DOUBLE) and self.chance(0.65):
            return self._arithmetic(type_, scope, depth - 1)
        types, tamis, duckdb, precedence = self.random.choice(_FUNCTIONS[type_])
        arguments = [self.value(argument, scope, depth - 1) for argument in types]
        return call(type_, tamis, *arguments, duckdb=duckdb, precedence=precedence)

    def test(self, scope: Scope, depth: int) -> Expression:
        if depth > 0 and self.chance(0.15 if self.emphasis.is_plain else 0.35):
            left = self.test(scope, depth - 1)
            if self.chance(0.25):
                return call(BOOLEAN, "NOT {0}", left, precedence=Precedence.NOT)
            word = self.random.choice(["AND", "OR", "OR"])
            return connective(word, left, self.test(scope, depth - 1))
        if self.chance(0.15, Feature.SUBQUERIES) and (subquery := self.subqueries.test(scope)):
            return subquery
        subject = self.operand(scope, depth)
        test = self.test_of(subject, scope, depth)
        if self.chance(0.12, Feature.FILTERS):
            word = self.random.choice(["AND", "AND", "OR"])
            return connective(word, test, self.test_of(subject, scope, 0))
        return test

    def test_of(self, subject: Expression, scope: Scope, depth: int) -> Expression:
        negation = self.random.choice(["", "", "NOT "])
        if subject.type == BOOLEAN and self.chance(0.6):
            return subject
        if subject.type == TEXT and self.chance(0.2):
            pattern = self.random.choice(["a%", "%b%", "_", "%", "%1", "a", "_b", ""])
            return predicate(f"{{0}} {negation}LIKE '{pattern}'", subject)
        if self.chance(0.14, Feature.EQUALITIES):
            sides = [subject, self.literal(subject.type)]
            self.random.shuffle(sides)
            return comparison(sides[0], "=", sides[1])
        if self.chance(0.16):
            return predicate(self.random.choice(["{0} IS NULL", "{0} IS NOT NULL"]), subject)
        if self.chance(0.22, Feature.IN_LISTS):
            count = self.random.randint(1, 5)
            items = [self._counterpart(subject.type, scope, depth) for _ in range(count)]
            items += [NULL] * self.chance(0.15)
            self.random.shuffle(items)
            spelling = f"{{0}} {negation}IN ({placeholders(1, len(items) + 1)})"
            return predicate(spelling, subject, *items)
        if self.chance(0.13):
            low, high = (self._counterpart(subject.type, scope, depth) for _ in range(2))
            return predicate(f"{{0}} {negation}BETWEEN {{1}} AND {{2}}", subject, low, high)
        other = self._counterpart(subject.type, scope, depth)
        operator = self.random.choice(_COMPARISONS)
        if subject.type == DATE and self.chance(0.15):
            other = Literal(TEXT, str(self.random.choice(VALUES[DATE])))
        elif subject.type == TEXT and self.chance(0.08):
            other, operator = self.leaf(INTEGER, scope), self.random.choice(["=", *INEQUALITIES])
        if self.chance(0.3):
            subject, other = other, subject
        return comparison(subject, operator, other)

    def link(
        self, left: Sequence[Expression], operator: str, right: Sequence[Expression]
    ) -> Expression | None:
        """Compares a value of each side, as a join or a correlation does."""
        allows_text = operator == "=" and self.chance(0.06)
        lefts, rights = (self.emphasis.favoured(self.scalars(side)) for side in (left, right))
        pairs = [
            (one, other)
            for one in lefts
            for other in rights
            if are_comparable(one.type, other.type)
            or (allows_text and {one.type, other.type} == {TEXT, INTEGER})
        ]
        if not pairs:
            return None
        weights = [4 if one.type == other.type else 1 for one, other in pairs]
        sides = [self.pick([side]) for side in self.random.choices(pairs, weights)[0]]
        self.random.shuffle(sides)
        if self.chance(0.12):
            sides[0] = self.value(sides[0].type, Scope([sides[0]], allows_subqueries=False), 1)
        return comparison(sides[0], operator, sides[1])

    def comparable_type(self, type_: Type) -> Type:
        is_mixed = type_ in NUMBERS and self.chance(0.05 if self.emphasis.is_plain else 0.2)
        return self.random.choice(NUMBERS) if is_mixed else type_

    def narrower_type(self, type_: Type) -> Type:
        """One that a union or a CASE widens to this."""
        return self.random.choice([type_, type_, type_, UNTYPED, *NARROWER.get(type_, ()) * 2])

    def _counterpart(self, type_: Type, scope: Scope, depth: int) -> Expression:
        type_ = self.comparable_type(type_)
        return self.literal(type_) if self.chance(0.65) else self.value(type_, scope, depth)

    def _arithmetic(self, type_: Type, scope: Scope, depth: int) -> Expression:
        left = self.value(type_, scope, depth)
        operator = self.random.choice(["+", "+", "-", "-", "*", "*", "other"])
        if operator == "other":
            return self._unary(left)
        if operator == "*":
            right = self.leaf(INTEGER, scope)
            digits = left.type.digits + right.type.digits + 1
        else:
            right = self.value(self.random.choice([type_, INTEGER]), scope, depth)
            digits = max(left.type.digits, right.type.digits) + 1
        if self.chance(0.4):
            left, right = right, left
        result = decimal(digits) if type_ == DECIMAL else type_
        precedence = _PRODUCT if operator == "*" else _SUM
        return call(result, f"{{0}} {operator} {{1}}", left, right, precedence=precedence)

    def _unary(self, number: Expression) -> Expression:
        if number.type == DECIMAL and self.chance(0.6):
            result = decimal(number.type.digits + 1)
            if self.chance(0.5):
                return call(result, "round({0}, 1)", number)
            return call(result, "round(({0}) / 3, 2)", number, duckdb="quotient({0}, 3)")
        if self.chance(0.5):
            return call(number.type, "abs({0})", number)
        return call(number.type, "-{0}", number, precedence=Precedence.SIGN)

    def _choice(self, type_: Type, scope: Scope, depth: int) -> Expression:
        """One of two values. DuckDB is told their common type, since its own rules differ."""
        is_mixed = type_ == STRUCT or self.chance(0.8)
        types = [type_, self.narrower_type(type_) if is_mixed else type_]
        self.random.shuffle(types)
        values = [self.value(branch, scope, depth) for branch in types]
        if type_ == DECIMAL:
            type_ = decimal(max(value.type.digits for value in values))
        first, second = (f"CAST({{{position}}} AS {type_.duckdb})" for position in (0, 1))
        if not is_mixed:
            if self.chance(0.6) or type_ == BOOLEAN:
                return call(type_, "nullif({0}, {1})", *values)
            name = self.random.choice(["greatest", "least"])
            duckdb = f"if({{0}} IS NULL OR {{1}} IS NULL, NULL, {name}({first}, {second}))"
            return call(type_, f"{name}({{0}}, {{1}})", *values, duckdb=duckdb)
        if self.chance(0.4):
            tamis = self.random.choice(["coalesce({0}, {1})", "nvl({0}, {1})"])
            return call(type_, tamis, *values, duckdb=f"coalesce({first}, {second})")
        if self.chance(0.15):
            subject = self.operand(scope)
            tamis = "CASE {2} WHEN {3} THEN {0} ELSE {1} END"
            tests = [subject, self.literal(subject.type)]
        elif self.chance(0.2):
            tamis = "CASE WHEN {2} THEN {0} WHEN {3} THEN {1} END"
            tests = [self.test(scope, depth), self.test(scope, 0)]
        else:
            tamis = self.random.choice(["if({2}, {0}, {1})", "CASE WHEN {2} THEN {0} ELSE {1} END"])
            tests = [self.test(scope, depth)]
        duckdb = tamis.replace("{0}", first).replace("{1}", second)
        return call(type_, tamis, *values, *tests, duckdb=duckdb)
