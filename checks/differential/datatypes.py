"""The types of generated values, which are coarser than either engine's."""

from __future__ import annotations

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Type:
    """A family of SQL types whose values behave alike, with a member of it in each dialect."""

    name: str
    tamis: str = field(compare=False)
    duckdb: str = field(compare=False)
    # An upper bound on the digits before the point in the type that Tamis gives the value.
    digits: int = field(default=0, compare=False)


INTEGER = Type("integer", "INT", "BIGINT", digits=19)
# No generated decimal has more than three places.
DECIMAL = Type("decimal", "DECIMAL(18,3)", "DECIMAL(18,3)", digits=15)
# A small multiple of a power of two, so that its sums are the same in any order.
DOUBLE = Type("double", "DOUBLE", "DOUBLE")
# Any other DOUBLE, such as a quotient. It is compared and passed on, but never computed with.
INEXACT = Type("inexact", "DOUBLE", "DOUBLE")
TEXT = Type("text", "STRING", "VARCHAR")
DATE = Type("date", "DATE", "DATE")
BOOLEAN = Type("boolean", "BOOLEAN", "BOOLEAN")
STRUCT = Type("struct", "STRUCT<id:INT,tag:STRING>", "STRUCT(id BIGINT, tag VARCHAR)")
# That of a bare NULL.
UNTYPED = Type("untyped", "", "")

MEMBERS = {"id": INTEGER, "tag": TEXT}
NUMBERS = (INTEGER, DECIMAL, DOUBLE, INEXACT)
SUMMABLE = (INTEGER, DECIMAL, DOUBLE)
# What each type absorbs in a union or a CASE, beside itself and a bare NULL.
NARROWER = {
    DECIMAL: (INTEGER,),
    DOUBLE: (INTEGER,),
    INEXACT: (INTEGER, DECIMAL, DOUBLE),
    TEXT: (INTEGER, DATE),
}


def decimal(digits: int) -> Type:
    return replace(DECIMAL, digits=digits)


def are_comparable(left: Type, right: Type) -> bool:
    """Whether both engines compare them in the same way, with no cast."""
    return (left == right and left != STRUCT) or (left in NUMBERS and right in NUMBERS)


def common_type(left: Type, right: Type) -> Type:
    if {left, right} == {DECIMAL, DOUBLE}:
        return INEXACT
    wider = right if left == UNTYPED or left in NARROWER.get(right, ()) else left
    return decimal(max(left.digits, right.digits)) if wider == DECIMAL else wider
