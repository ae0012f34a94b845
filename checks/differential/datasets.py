"""Small tables, full of repeats and NULLs, whose columns share names but not always types."""

from __future__ import annotations

from datetime import date
from decimal import Decimal
from functools import lru_cache
from random import Random
from typing import Any

from .datatypes import BOOLEAN, DATE, DECIMAL, DOUBLE, INEXACT, INTEGER, STRUCT, TEXT, Type
from .tree import Field, Table

VALUES: dict[Type, list[Any]] = {
    INTEGER: [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, -1, -2],
    DECIMAL: [
        Decimal(text)
        for text in ["0.0", "1.0", "2.00", "3.0", "0.5", "1.5", "2.567", "0.10", "-1.25", "30.75"]
    ],
    DOUBLE: [0.0, 1.0, 2.0, 3.0, 0.5, 1.5, -1.25, 4.75],
    INEXACT: [0.5, 1.0, 2.0, 0.1],
    TEXT: ["a", "a", "b", "b", "ab", "A", "", "1", "01", "2", "b c"],
    DATE: [
        *(date(2024, 1, day) for day in (28, 29, 29, 30, 31, 31)),
        date(2024, 2, 1),
        date(2024, 2, 29),
        date(2023, 12, 31),
    ],
    BOOLEAN: [True, False],
    STRUCT: [(1, "a"), (1, "b"), (2, "a"), (3, None), (None, "b"), (None, None)],
}
_INT, _BIGINT, _STRING = (INTEGER, "INT"), (INTEGER, "BIGINT"), (TEXT, "STRING")
_CENTS, _MILLS = (DECIMAL, "DECIMAL(10,2)"), (DECIMAL, "DECIMAL(12,3)")
# Each name's chance of being in a table, and the types that it may have there.
_COLUMNS = {
    "k": (1.0, [_INT, _INT, _INT, _BIGINT, _BIGINT, (DECIMAL, "DECIMAL(8,1)"), _STRING]),
    "v": (0.8, [_INT, _CENTS, _CENTS, _MILLS, (DOUBLE, "DOUBLE")]),
    "w": (0.4, [_BIGINT, _MILLS, (DOUBLE, "DOUBLE"), (BOOLEAN, "BOOLEAN")]),
    "tag": (0.7, [_STRING, _STRING, _STRING, (TEXT, "VARCHAR(200)")]),
    "dt": (0.5, [(DATE, "DATE")]),
    "st": (0.35, [(STRUCT, STRUCT.tamis)]),
    "p": (0.6, [_INT, _STRING, _STRING, (DATE, "DATE")]),
}


@lru_cache(maxsize=16)
def dataset(seed: int) -> tuple[Table, ...]:
    """Five tables, of which the last has one row or none."""
    random = Random(f"dataset {seed}")
    sizes = [*(random.randint(4, 9) for _ in range(4)), random.choice([0, 0, 1])]
    return tuple(_table(random, f"t{number}", size) for number, size in enumerate(sizes, 1))


def stored_value(random: Random, field: Field) -> Any:
    """A value that the column gives back unchanged."""
    if random.random() < 0.17:
        return None
    if field.name == "p":
        # These make few partitions, and lack the empty string, which a partition reads as NULL.
        return random.choice(VALUES[field.type][:5])
    if field.name == "k" and field.type == TEXT:
        return random.choice(["1", "01", "2", "3", "a"])
    value = random.choice(VALUES[field.type])
    return round(value, int(field.declared[-2])) if field.type == DECIMAL else value


def _table(random: Random, name: str, size: int) -> Table:
    fields = [Field("id", *random.choice([_INT, _BIGINT]))]
    for column, (chance, types) in _COLUMNS.items():
        if random.random() < chance:
            fields.append(Field(column, *random.choice(types)))
    has_unique_id = name == "t1" or random.random() < 0.5
    rows = [tuple(stored_value(random, field) for field in fields) for _ in range(size)]
    if has_unique_id:
        rows = [(id_, *row[1:]) for id_, row in zip(random.sample(range(10), size), rows)]
    elif size > 1:
        rows[-1] = rows[0]
    return Table(
        name,
        tuple(fields),
        tuple(rows),
        has_unique_id,
        cluster_key=random.choice(["id", "k", "k"]),
        buckets=random.choice([2, 2, 3, 4]),
        partition_key="p" if fields[-1].name == "p" else None,
    )
