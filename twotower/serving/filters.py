"""`where`: check it against the filterable columns, and turn it into a set of items."""

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache, partial, reduce
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from twotower.errors import InputError
from twotower.index.slots import Slots, Subset
from twotower.serving.columns import NO_RANGES, NUMERAL, Column
from twotower.tables.values import as_labels
from twotower.times import parse_time
from twotower.where import COMPARISONS as RANGES
from twotower.where import is_many

FILTERS = "filters"
REMEMBERED = 16  # conditions, and whole filters: each takes a bit for every item


class Condition(NamedTuple):
    column: str
    comparison: str | None
    """None means any of the values."""
    values: tuple[Any, ...]


class Filters:
    def __init__(self, folder: Path, names: list[str], slots: Slots, timezone: str = "UTC") -> None:
        """A time with no zone is in the catalogue's, as it would be in the catalogue's file."""
        self._zone = ZoneInfo(timezone)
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
        read: Callable[[Any], Any] = partial(_value, field, column)
        if pa.types.is_timestamp(column.type):
            read = partial(parse_time, field, zone=self._zone)
        if not isinstance(wanted, Mapping):
            values = wanted if is_many(wanted) else [wanted]
            return [Condition(name, None, tuple(map(read, values)))]
        if not wanted or any(key not in RANGES for key in wanted):
            raise InputError(f"{field}: found {wanted!r:.60}. Compare with {', '.join(RANGES)}.")
        if not pa.types.is_timestamp(column.type):
            read = partial(_bound, field, column)
        return [Condition(name, key, (read(wanted[key]),)) for key in wanted]


def _value(field: str, column: Column, value: Any) -> Any:
    """The value in the column's type.

    That type follows from the catalogue's values: 0 and 1 are read as false and true, and a
    seller "42" as a number. So each is also found by its other spelling.
    """
    value = float(value) if isinstance(value, Decimal) else value
    boolean, text = isinstance(value, bool | np.bool_), isinstance(value, str)
    if column.type == pa.bool_():
        fits, holds = boolean or (_is_number(value) and value in (0, 1)), "true or false"
    elif not column.is_text:
        if text and NUMERAL.fullmatch(value):
            return float(value)
        fits, holds = _is_number(value), "numbers"
    elif text:
        if "|" in value and column.is_list and not column.has(value):
            raise InputError(f"{field}: in this column, | stands between values. Give a list.")
        return as_labels([value])[0]
    elif not len(column):  # a column that is all null has no type to go by
        return "" if boolean or _is_number(value) else _refuse(field, "nothing", value)
    else:
        fits, holds = _is_number(value) and column.numerals is not None, "text"
        if fits and isinstance(value, Integral):
            return str(value)  # a double would lose a long one's last digits
    return value if fits else _refuse(field, holds, value)


def _bound(field: str, column: Column, value: Any) -> Any:
    if column.is_text and len(column) and column.numerals is None:
        raise InputError(
            f"{field}: only numbers and times compare. Give a value or a list, or name the column "
            "in catalog.numeric."
        )
    if not column.is_text and isinstance(value, str):
        _refuse(field, "no text", value)
    if not column.is_text or not len(column):
        return _value(field, column, value)
    return value if _is_number(value) else _refuse(field, "numbers", value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value <= math.inf


def _refuse(field: str, holds: str, value: Any) -> NoReturn:
    raise InputError(f"{field}: the column holds {holds}, but found {value!r:.60}.")


def _bits(columns: dict[str, Column], condition: Condition) -> np.ndarray:
    column = columns[condition.column]
    ranges = [column.where(condition.comparison, value) for value in set(condition.values)]
    return column.matching(np.concatenate([NO_RANGES, *ranges]))


def _subset(
    bits: Callable[[Condition], np.ndarray], slots: Slots, conditions: frozenset[Condition]
) -> Subset:
    return slots.subset(reduce(np.bitwise_and, map(bits, conditions)))
