"""`where`: check it against the filterable columns, and turn it into a set of items."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from twotower.errors import InputError
from twotower.index.slots import Slots, Subset
from twotower.serving.columns import Column
from twotower.serving.times import micros

FILTERS = "filters"
COMPARISONS = ("lt", "lte", "gt", "gte")
REMEMBERED = 16  # conditions, and whole filters: each takes a bit for every item


class Condition(NamedTuple):
    column: str
    comparison: str | None
    """None means any of the values."""
    values: tuple[Any, ...]


class Filters:
    def __init__(self, folder: Path, names: list[str], slots: Slots) -> None:
        # Folders are numbered, because a column's name may be any text.
        self._columns = {
            name: Column(folder / FILTERS / str(number), len(slots.rows))
            for number, name in enumerate(names)
        }
        # The caches do not refer to self, so a replaced version is unmapped at once.
        bits = lru_cache(REMEMBERED)(partial(_bits, self._columns))
        self._subset = lru_cache(REMEMBERED)(partial(_subset, bits, slots))

    def subset(self, where: Mapping[str, Any] | None) -> Subset | None:
        """The items that pass every condition; None if there are no conditions."""
        if not where:
            return None
        return self._subset(
            frozenset(found for pair in where.items() for found in self._conditions(*pair))
        )

    def _conditions(self, name: str, wanted: Any) -> list[Condition]:
        if name not in self._columns:
            raise InputError(
                f"where: {name!r:.60} is not filterable. This version filters on "
                f"{', '.join(self._columns) or 'nothing'}; add the column to catalog.filterable."
            )
        field, kind = f"where.{name}", self._columns[name].type
        if not isinstance(wanted, Mapping):
            many = isinstance(wanted, list | tuple | set | frozenset)
            values = tuple(_value(field, kind, value) for value in (wanted if many else [wanted]))
            return [Condition(name, None, values)]
        if not wanted or any(key not in COMPARISONS for key in wanted):
            raise InputError(
                f"{field}: found {wanted!r:.60}. Compare with {', '.join(COMPARISONS)}."
            )
        if kind != pa.float64() and not pa.types.is_timestamp(kind):
            raise InputError(f"{field}: only numbers and times compare. Give a value or a list.")
        return [
            Condition(name, key, (_value(field, kind, value),)) for key, value in wanted.items()
        ]


def _value(field: str, kind: pa.DataType, value: Any) -> Any:
    if pa.types.is_timestamp(kind):
        return micros(field, value)
    boolean = isinstance(value, bool | np.bool_)
    if kind == pa.bool_():
        fits, holds = boolean, "true or false"
    elif kind == pa.float64():
        fits, holds = isinstance(value, Real) and not boolean and value <= math.inf, "numbers"
    else:
        fits, holds = isinstance(value, str), "text"
    if not fits:
        raise InputError(f"{field}: the column holds {holds}, but found {value!r:.60}.")
    return value


def _bits(columns: dict[str, Column], condition: Condition) -> np.ndarray:
    column = columns[condition.column]
    spans = [column.span(value) for value in set(condition.values)]
    if condition.comparison:
        [(below, through)] = spans
        ranges = (0, below), (0, through), (through, len(column)), (below, len(column))
        spans = [ranges[COMPARISONS.index(condition.comparison)]]
    return column.matching([(low, high) for low, high in spans if low < high])


def _subset(
    bits: Callable[[Condition], np.ndarray], slots: Slots, conditions: frozenset[Condition]
) -> Subset:
    return slots.subset(reduce(np.bitwise_and, map(bits, conditions)))
