"""`where`: check it against the filterable columns, and turn it into a set of items."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from twotower.config.inputs import RANGES
from twotower.errors import InputError
from twotower.index.slots import Slots, Subset
from twotower.serving.columns import Column
from twotower.serving.times import micros

FILTERS = "filters"
NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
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
        field, column = f"where.{name}", self._columns[name]
        if not isinstance(wanted, Mapping):
            values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
            return [Condition(name, None, tuple(_value(field, column, one) for one in values))]
        if not wanted or any(key not in RANGES for key in wanted):
            raise InputError(f"{field}: found {wanted!r:.60}. Compare with {', '.join(RANGES)}.")
        if column.type == pa.string() and len(column):
            raise InputError(f"{field}: only numbers and times compare. Give a value or a list.")
        return [Condition(name, key, (_value(field, column, wanted[key], True),)) for key in wanted]


def _value(field: str, column: Column, value: Any, bound: bool = False) -> Any:
    """The value in the column's type.

    That type follows from the catalogue's values, not from its file format: 0 and 1 are read as
    false and true, and a seller "42" as a number. So each is also found by its other spelling.
    """
    if pa.types.is_timestamp(column.type):
        return micros(field, value)
    boolean, text = isinstance(value, bool | np.bool_), isinstance(value, str)
    number = isinstance(value, Real) and not boolean and value <= math.inf
    if column.type == pa.bool_():
        fits, holds = boolean or number, "true or false"
    elif column.type == pa.float64():
        if text and not bound and NUMERAL.fullmatch(value):
            return float(value)
        fits, holds = number, "numbers"
    elif not len(column):  # a column that is all null has no type to go by
        fits, holds = boolean or number or text, "nothing"
    else:
        if number and isinstance(value, Integral) and all(map(NUMERAL.fullmatch, column.ends())):
            return str(value)
        fits, holds = text, "text"
    if not fits:
        raise InputError(f"{field}: the column holds {holds}, but found {value!r:.60}.")
    return value


def _bits(columns: dict[str, Column], condition: Condition) -> np.ndarray:
    column = columns[condition.column]
    spans = [column.span(value) for value in set(condition.values)]
    if condition.comparison:
        [(below, through)] = spans
        lower = {"gt": through, "gte": below}.get(condition.comparison, 0)
        spans = [(lower, {"lt": below, "lte": through}.get(condition.comparison, len(column)))]
    return column.matching([(low, high) for low, high in spans if low < high])


def _subset(
    bits: Callable[[Condition], np.ndarray], slots: Slots, conditions: frozenset[Condition]
) -> Subset:
    return slots.subset(reduce(np.bitwise_and, map(bits, conditions)))
