"""The `where` language, which selects events in the config and items in a request.

    {"region": ["EU", "UK"], "in_stock": true, "price": {"gte": 10, "lt": 20}, "brand": {"ne": "X"}}

A row passes if every column passes. A cell passes if one of its values is among those wanted and
within all the bounds, and none of its values is ruled out by `ne`. An empty cell never passes.
"""

import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from twotower.errors import InputError

COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
NOT_EQUAL = "ne"
Value = str | bool | int | float | date


@dataclass(frozen=True)
class Condition:
    """What `where` asks of one column."""

    column: str
    any_of: tuple[Value, ...] | None = None
    """None where any value will do."""
    bounds: tuple[tuple[str, Value], ...] = ()
    """Pairs of a key of COMPARISONS and the value to compare with."""
    none_of: tuple[Value, ...] = ()

    @property
    def values(self) -> list[Value]:
        return [*(self.any_of or ()), *(value for _, value in self.bounds), *self.none_of]

    def map_values(self, convert: Callable[[Value], Value]) -> "Condition":
        return replace(
            self,
            any_of=None if self.any_of is None else tuple(map(convert, self.any_of)),
            bounds=tuple((name, convert(value)) for name, value in self.bounds),
            none_of=tuple(map(convert, self.none_of)),
        )


def parse_where(where: Mapping[str, Any]) -> list[Condition]:
    """Check the shape. Whether a value suits its column is for whoever knows the column's type."""
    return [_condition(column, wanted) for column, wanted in where.items()]


def is_many(value: Any) -> bool:
    """Whether this is a list of values, in any container that Python or NumPy has for one."""
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def _condition(column: str, wanted: Any) -> Condition:
    if not isinstance(wanted, Mapping):
        return Condition(column, any_of=_values(column, wanted))
    if not wanted or any(key not in (*COMPARISONS, NOT_EQUAL) for key in wanted):
        raise InputError(
            f"where.{column}: found {wanted!r:.60}. "
            f"Compare with {', '.join(COMPARISONS)} or {NOT_EQUAL}."
        )
    bounds = tuple((name, _value(column, wanted[name])) for name in COMPARISONS if name in wanted)
    return Condition(column, None, bounds, _values(column, wanted.get(NOT_EQUAL, ())))


def _values(column: str, wanted: Any) -> tuple[Value, ...]:
    return tuple(_value(column, value) for value in (wanted if is_many(wanted) else [wanted]))


def _value(column: str, given: Any) -> Value:
    value = given.astype("datetime64[us]") if isinstance(given, np.datetime64) else given
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Real | Decimal) and not isinstance(value, int):
        value = float(value)
    if not isinstance(value, Value) or value != value:  # NaN alone differs from itself
        raise InputError(
            f"where.{column}: found {given!r:.60}. Give text, a number, true, false or a time."
        )
    return value
