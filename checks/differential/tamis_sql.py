"""Renders a tree for Tamis as a person would write it, leaving much to the parser and the binder.

It also checks that each column is in scope, and raises `MalformedError` if one is not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from .columns import (
    MalformedError,
    Named,
    outputs,
    qualified_columns,
    shared_names,
    star_columns,
)
from .datatypes import BOOLEAN, DATE, DOUBLE, INEXACT, INTEGER, MEMBERS, STRUCT, TEXT, UNTYPED, Type
from .rendering import WRITTEN, Renderer, Script, grouping_clause, limit_clause, on_copy
from .tree import (
    QUERIES,
    Aggregate,
    Call,
    Change,
    Column,
    CreateTableAs,
    Derived,
    Expression,
    Item,
    Join,
    Literal,
    Member,
    Output,
    Placement,
    Precedence,
    Query,
    Relation,
    Scan,
    Select,
    SetOperation,
    SortKey,
    Statement,
    Table,
    UsingKey,
)


def table_steps(table: Table, is_bucketed: bool) -> list[str]:
    """Makes a table. A bucketed one is filled in two steps, so that a bucket has several files."""
    columns = [f"{field.name} {field.declared}" for field in table.fields]
    layout, batches = "", [table.rows]
    if is_bucketed:
        layout = f" PARTITIONED BY ({columns.pop()})" if table.partition_key else ""
        layout += f" CLUSTERED BY ({table.cluster_key}) INTO {table.buckets} BUCKETS"
        batches = [table.rows[::2], table.rows[1::2]]
    steps = [
        f"DROP TABLE IF EXISTS {table.name}",
        f"CREATE TABLE {table.name} ({', '.join(columns)}){layout}",
    ]
    for batch in filter(None, batches):
        rows = [
            ", ".join(
                "NULL" if value is None else _literal(field.type, value)
                for field, value in zip(table.fields, row)
            )
            for row in batch
        ]
        steps.append(f"INSERT INTO {table.name} VALUES ({'), ('.join(rows)})")
    return steps


def script(statement: Statement, is_bucketed: bool) -> Script:
    renderer = _Tamis()
    if isinstance(statement, QUERIES):
        query = renderer.query(statement, is_result=True)
        return Script(renderer.view_steps, query)
    if isinstance(statement, CreateTableAs):
        keys = [
            name for name, type_ in outputs(statement.query).items() if type_ in (INTEGER, TEXT)
        ]
        layout = f" CLUSTERED BY ({keys[0]}) INTO 2 BUCKETS" if is_bucketed and keys else ""
        steps = [f"DROP TABLE IF EXISTS {WRITTEN}"]
        write = f"CREATE TABLE {WRITTEN}{layout} AS {renderer.query(statement.query)}"
    else:
        statement = on_copy(statement)
        steps = table_steps(statement.target.table, is_bucketed)
        if isinstance(statement, Change):
            write = renderer.change(statement)
        else:
            write = renderer.merge(statement, renderer.relation(statement.source))
    return Script([*steps, *renderer.view_steps, write], f"SELECT * FROM {WRITTEN}")


def _literal(type_: Type, value: Any) -> str:
    if value is None:
        return "NULL" if type_ == UNTYPED else f"CAST(NULL AS {type_.tamis})"
    if type_ == STRUCT:
        members = zip(MEMBERS.items(), value)
        listed = ", ".join(
            f"'{name}', {_literal(member_type, member)}" for (name, member_type), member in members
        )
        return f"named_struct({listed})"
    forms = {TEXT: "'{}'", DATE: "DATE '{}'", DOUBLE: "{}D", INEXACT: "{}D"}
    return forms.get(type_, "{}").format(str(value).lower() if type_ == BOOLEAN else value)


def _precedence(value: Expression | Query) -> Precedence:
    if isinstance(value, Literal) and str(value.value).startswith("-"):
        return Precedence.SIGN
    return value.precedence if isinstance(value, Call) else Precedence.ATOM


def _has_own_name(item: Item) -> bool:
    return isinstance(item.value, (Column, UsingKey, Member)) and item.value.name == item.name


@dataclass(frozen=True)
class _Frame:
    """The names that one query puts in scope."""

    qualified: Sequence[Column]
    bare: Sequence[Named]
    # Names that a dialect might take for the query's own outputs, and not for a column.
    aliases: frozenset[str] = frozenset()
    # Whether they might be taken so even where the query reads a column of that name.
    prefers_aliases: bool = False


def _frame(*relations: Relation | None) -> _Frame:
    return _Frame(
        [column for relation in relations for column in qualified_columns(relation)],
        [column for relation in relations for column in star_columns(relation)],
    )


class _Tamis(Renderer):
    """Tamis's dialect."""

    def __init__(self) -> None:
        self.view_steps: list[str] = []
        self._views: dict[Query, str] = {}
        self._frames: list[_Frame] = []
        # For each enclosing WITH, the name and the text of each query that it defines.
        self._ctes: list[dict[Query, tuple[str, str]]] = []
        self._cte_count = 0

    def see_only(self, *relations: Scan | Derived) -> None:
        self._frames = [_frame(*relations)]

    def expression(self, value: Expression | Query) -> str:
        if isinstance(value, Column):
            if not any(value in frame.qualified for frame in self._frames):
                raise MalformedError(f"{value.relation}.{value.name} is not in scope")
            is_bare = value.is_bare and self._resolves(value)
            return value.name if is_bare else f"{value.relation}.{value.name}"
        if isinstance(value, Literal):
            return _literal(value.type, value.value)
        if isinstance(value, Call):
            operands = [self._operand(value, at) for at in range(len(value.arguments))]
            return value.tamis.format(*operands)
        if isinstance(value, Aggregate):
            return self.aggregate(value.tamis, value)
        if isinstance(value, Member):
            return f"{self.expression(value.struct)}.{value.name}"
        if isinstance(value, UsingKey):
            if self._resolves(value):
                return value.name
            text = self.expression(value.value)
            return text if value.value.type == value.type else f"CAST({text} AS {value.type.tamis})"
        if isinstance(value, QUERIES):
            return f"({self.query(value)})"
        raise MalformedError("an output is named outside ORDER BY")

    def sort_key(self, key: SortKey, text: str | None = None) -> str:
        text = (text or self.expression(key.value)) + (" DESC" if key.descends else "")
        return f"{text} NULLS {key.nulls}" if key.nulls else text

    def query(self, query: Query, is_result: bool = False) -> str:
        """The names of a result's columns may repeat."""
        has_with = not self._ctes or (isinstance(query, Select) and query.has_own_ctes)
        if has_with:
            self._ctes.append({})
        if isinstance(query, Select):
            text = self._select(query, is_result)
        else:
            text = self._set_operation(query)
        if has_with and (ctes := self._ctes.pop()):
            return f"WITH {', '.join(f'{name} AS ({body})' for name, body in ctes.values())} {text}"
        return text

    def relation(self, relation: Relation, allows_comma: bool = True) -> str:
        if isinstance(relation, Scan):
            name = relation.table.name
            return name if name == relation.alias else f"{name} {relation.alias}"
        if isinstance(relation, Derived):
            return f"{self._derived(relation)} {relation.alias}"
        # Dialects differ on whether a comma binds more loosely than a JOIN after it.
        is_comma = relation.kind == "CROSS" and relation.is_terse and allows_comma
        left = self.relation(relation.left, is_comma)
        right = self.relation(relation.right, allows_comma=False)
        right = f"({right})" if isinstance(relation.right, Join) else right
        join = "JOIN" if relation.kind == "INNER" else f"{relation.kind} JOIN"
        if is_comma:
            return f"{left}, {right}"
        if relation.using:
            if relation.is_terse and relation.using == shared_names(relation.left, relation.right):
                return f"{left} NATURAL {join} {right}"
            return f"{left} {join} {right} USING ({', '.join(relation.using)})"
        with self._inside(_frame(relation.left, relation.right)):
            return f"{left} {join} {right}{self.clause('ON', relation.on)}"

    @contextmanager
    def _inside(self, frame: _Frame) -> Iterator[None]:
        self._frames.append(frame)
        yield
        self._frames.pop()

    def _resolves(self, column: Named) -> bool:
        """Whether its name alone means this column."""
        for frame in reversed(self._frames):
            namesakes = [other for other in frame.bare if other.name == column.name]
            if column.name in frame.aliases and (frame.prefers_aliases or not namesakes):
                return False
            if namesakes:
                return namesakes == [column]
        return False

    def _operand(self, call: Call, position: int) -> str:
        operand = call.arguments[position]
        text, precedence = self.expression(operand), _precedence(operand)
        if call.precedence == Precedence.ATOM or precedence > call.precedence:
            return text
        is_leftmost = position == 0 and call.tamis.startswith("{0}")
        chains = is_leftmost and precedence == call.precedence != Precedence.COMPARISON
        return text if chains else f"({text})"

    def _derived(self, derived: Derived) -> str:
        query = derived.query
        if derived.placement == Placement.INLINE or not self._ctes:
            return f"({self.query(query)})"
        if derived.placement == Placement.VIEW:
            if query not in self._views:
                enclosing = self._frames, self._ctes
                self._frames, self._ctes = [], []
                text = self.query(query)
                self._frames, self._ctes = enclosing
                self._views[query] = name = f"view{len(self._views) + 1}"
                self.view_steps.append(f"CREATE OR REPLACE VIEW {name} AS {text}")
            return self._views[query]
        for ctes in self._ctes:
            if query in ctes:
                return ctes[query][0]
        frames, self._frames = self._frames, []
        text = self.query(query)
        self._frames = frames
        self._cte_count += 1
        self._ctes[-1][query] = f"cte{self._cte_count}", text
        return f"cte{self._cte_count}"

    def _star(self, select: Select, is_result: bool) -> str | None:
        if not select.has_star or not (is_result or all(map(_has_own_name, select.items))):
            return None
        values = [item.value for item in select.items]
        if values == list(star_columns(select.source)):
            return "*"
        alias = values[0].relation if isinstance(values[0], Column) else None
        columns = [
            column for column in qualified_columns(select.source) if column.relation == alias
        ]
        return f"{alias}.*" if values == list(columns) else None

    def _select(self, select: Select, is_result: bool) -> str:
        rows = _frame(select.source)
        aliases = frozenset(
            item.name
            for item in select.items
            if not (_has_own_name(item) and item.value in rows.bare)
        )
        rows = replace(rows, aliases=aliases)
        results = replace(rows, prefers_aliases=True)
        # Within FROM, a bare name for an outer column could be taken for one of this query's.
        with self._inside(_Frame((), (), aliases | {column.name for column in rows.qualified})):
            text = f" FROM {self.relation(select.source)}" if select.source else ""
        with self._inside(rows):
            text += self.clause("WHERE", select.where)
        star = self._star(select, is_result)
        # A key of USING has to be spelt alike wherever it is matched with a group's key.
        with self._inside(results if select.grouping else rows):
            items = star or ", ".join(
                self.expression(item.value) + ("" if self._is_named(item) else f" AS {item.name}")
                for item in select.items
            )
        with self._inside(results):
            if grouping := select.grouping:
                text += grouping_clause(grouping.form, list(map(self.expression, grouping.keys)))
            text += self.clause("HAVING", select.having) + self.clause("QUALIFY", select.qualify)
            text += self._ordering(select, by_position=bool(star and aliases))
        return f"SELECT {'DISTINCT ' * select.is_distinct}{items}{text}"

    def _is_named(self, item: Item) -> bool:
        """Whether it needs no alias."""
        value = item.value
        return _has_own_name(item) and (not isinstance(value, UsingKey) or self._resolves(value))

    def _set_operation(self, operation: SetOperation) -> str:
        left, right = self.query(operation.left), self.query(operation.right)
        # Dialects differ on whether INTERSECT binds more tightly than the others.
        if _needs_parentheses(operation.left, left, chains="INTERSECT" not in operation.operator):
            left = f"({left})"
        if _needs_parentheses(operation.right, right, chains=False):
            right = f"({right})"
        return f"{left} {operation.operator} {right}{self._ordering(operation)}"

    def _ordering(self, query: Query, by_position: bool = False) -> str:
        if not query.ordering.keys:
            return limit_clause(query.ordering)
        types, keys = outputs(query), []
        for key in query.ordering.keys:
            text = None
            if isinstance(output := key.value, Output):
                if types.get(output.name) != output.type:
                    raise MalformedError(f"{output.name} is not an output")
                position = str(list(types).index(output.name) + 1)
                text = position if by_position or output.by_position else output.name
            keys.append(self.sort_key(key, text))
        return f" ORDER BY {', '.join(keys)}{limit_clause(query.ordering)}"


def _needs_parentheses(branch: Query, text: str, chains: bool) -> bool:
    has_ordering = bool(branch.ordering.keys) or branch.ordering.limit is not None
    is_compound = isinstance(branch, SetOperation) and not chains
    return has_ordering or is_compound or text.startswith("WITH")
