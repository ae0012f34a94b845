"""Skews each statement's choices in its own way, which is known as swarm testing.

A rewrite often goes wrong only where features meet: two filters on one column with one constant, or
a sort above an offset. With even odds throughout, they would hardly ever meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from random import Random
from typing import Any

from .datasets import VALUES
from .datatypes import Type
from .tree import Expression

# What multiplies the odds of a favoured feature and, in a sparse statement, those of the others.
_MORE = 6.0
_FEWER = 0.2


class Feature(Enum):
    """Something that a statement may have much of."""

    DERIVED_TABLES = auto()
    SET_OPERATIONS = auto()
    SUBQUERIES = auto()
    JOINS = auto()
    USING = auto()
    NULL_SAFE_JOINS = auto()
    JOIN_FILTERS = auto()
    FILTERS = auto()
    EQUALITIES = auto()
    IN_LISTS = auto()
    GROUPS = auto()
    GROUPING_SETS = auto()
    TOTALS = auto()
    DISTINCT = auto()
    WINDOWS = auto()
    SORTS = auto()
    CONSTANT_COLUMNS = auto()


class Emphasis:
    """The features, columns and constants that one statement favours. It may favour none."""

    def __init__(self, random: Random) -> None:
        self._random = random
        favoured = random.sample(list(Feature), random.choice([0, 2, 3, 4, 5]))
        # Most rewrites need a subquery in FROM to cross.
        favoured += [Feature.DERIVED_TABLES] * (random.random() < 0.2)
        # Each further filter leaves fewer rows to show a fault, and each clause may hide it.
        is_sparse = bool(favoured) and random.random() < 0.6
        self._factors = dict.fromkeys(Feature, _FEWER) if is_sparse else {}
        self._factors.update(dict.fromkeys(favoured, _MORE))
        # Rewrites look for bare columns and constants, and any operator hides those from them.
        self.is_plain = self.chance(0.5)
        is_narrow = self.chance(0.5)
        self._names = random.sample(["id", "k", "k", "v", "tag", "p"], 2 * is_narrow)
        self._constants: dict[Type, list[Any]] = {} if is_narrow else dict(VALUES)

    def chance(self, probability: float, feature: Feature | None = None) -> bool:
        if feature in self._factors:
            odds = self._factors[feature] * probability / (1 - probability)
            probability = odds / (1 + odds)
        return self._random.random() < probability

    def constant(self, type_: Type) -> Any:
        if type_ not in self._constants:
            self._constants[type_] = self._random.sample(VALUES[type_], 2)
        return self._random.choice(self._constants[type_])

    def favoured(self, values: Sequence[Expression]) -> Sequence[Expression]:
        """Most often, just those of the values that have a favoured name, if there are any."""
        if not self._names or self.chance(0.25):
            return values
        return [value for value in values if getattr(value, "name", "") in self._names] or values
