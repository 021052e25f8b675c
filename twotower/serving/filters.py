"""From a request's `where` to the set of items that pass it."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import WORD, bitmap_of, bits_at, find, set_bits, unpack
from twotower.columns import ColumnType
from twotower.errors import InputError
from twotower.index.slots import Slots, Subset
from twotower.serving.validation import NOT_ZERO, typed_conditions
from twotower.version.changes import first_values
from twotower.version.filter_columns import FilterColumn, filter_column_of
from twotower.version.spec import Spec
from twotower.where import Condition, Value

CACHE_SIZE = 16  # conditions, and whole filters: each takes a bit for every item


class Filters:
    def __init__(self, columns: dict[str, FilterColumn], slots: Slots, spec: Spec) -> None:
        self.spec, self.slots = spec, slots
        self.types = {name: column.type for name, column in columns.items()}
        # The caches do not refer to self, so a replaced version is unmapped at once.
        self.passing = lru_cache(CACHE_SIZE)(partial(_passing, columns))
        self._subset = lru_cache(CACHE_SIZE)(partial(_subset, self.passing, slots.subset))
        self._unfiltered: Subset | None = None

    def subset(self, where: Mapping[str, Any] | None) -> Subset | None:
        """The items that may be returned and pass every condition. None stands for the index's."""
        if not where:
            return self._unfiltered
        return self._subset(frozenset(typed_conditions(where, self.spec, self.types)))


class ChangedFilters(Filters):
    """A version's filters under an update.

    Its bitmaps go on after the index's slots, with a slot for each row that is only beside it.
    """

    def __init__(
        self,
        stored: Filters,
        changed: Mapping[str, tuple[np.ndarray, pa.ListArray]],
        beside: np.ndarray,
        unlisted: np.ndarray,
    ) -> None:
        """`changed` has, by column, some rows and their new values."""
        self.spec, self.slots = stored.spec, stored.slots
        extra, first = beside[self.slots.of_rows(beside) < 0], len(self.slots.rows)
        words = -(-(first + len(extra)) // WORD)

        def slots_of(rows: np.ndarray) -> np.ndarray:
            positions = find(extra, rows)
            return np.where(positions < 0, self.slots.of_rows(rows), first + positions)

        columns = {}
        for name, (rows, values) in changed.items():
            if (known := (slots := slots_of(rows)) >= 0).any():
                values = values.filter(known)
                is_list = pc.max(values.value_lengths()).as_py() not in (None, 1)
                column = filter_column_of(values if is_list else first_values(values))
                columns[name] = _ChangedCells(slots[known], ~bitmap_of(slots[known], words), column)
        self.types = stored.types | {
            name: cells.column.type for name, cells in columns.items() if not stored.types[name]
        }
        masked = self.slots.of_rows(np.union1d(beside, unlisted))
        indexed = self.slots.filled & ~bitmap_of(masked[masked >= 0], len(self.slots.filled))
        listed = np.flatnonzero(find(unlisted, beside) < 0)
        split = partial(_split, self.slots, indexed, listed, slots_of(beside[listed]))
        self.passing = lru_cache(CACHE_SIZE)(partial(_passing_now, stored.passing, columns, words))
        self._subset = lru_cache(CACHE_SIZE)(partial(_subset, self.passing, split))
        served = self.slots.subset(indexed, listed)._replace(is_filter=False)
        self._unfiltered = served if len(masked) else None


class _ChangedCells(NamedTuple):
    slots: np.ndarray
    unchanged: np.ndarray
    """A bitmap of all other slots."""
    column: FilterColumn
    """The new values, in the order of `slots`."""


def _subset(
    passing: Callable[[Condition], np.ndarray],
    to_subset: Callable[[np.ndarray], Subset],
    conditions: frozenset[Condition],
) -> Subset:
    return to_subset(reduce(np.bitwise_and, map(passing, conditions)))


def _split(
    slots: Slots,
    indexed: np.ndarray,
    beside: np.ndarray,
    beside_slots: np.ndarray,
    bits: np.ndarray,
) -> Subset:
    return slots.subset(bits[: len(indexed)] & indexed, beside[bits_at(bits, beside_slots)])


def _passing_now(
    stored: Callable[[Condition], np.ndarray],
    columns: dict[str, _ChangedCells],
    words: int,
    condition: Condition,
) -> np.ndarray:
    before = stored(condition)
    bits = np.append(before, np.zeros(words - len(before), np.uint64))
    if cells := columns.get(condition.column):
        passes = unpack(_passing({condition.column: cells.column}, condition))
        bits &= cells.unchanged
        set_bits(bits, cells.slots.take(passes.nonzero()[0]))
    return bits


def _passing(columns: dict[str, FilterColumn], condition: Condition) -> np.ndarray:
    """A bitmap of the slots that pass one condition."""
    column = columns[condition.column]

    def equal_to_any(values: tuple[Value, ...]) -> list[range]:
        return [codes for value in set(values) for codes in _equal_to(condition, column, value)]

    if condition.any_of is None:
        bits = column.slots_with([_within(column, condition.bounds)])
    else:
        bits = column.slots_with(equal_to_any(condition.any_of))
    return bits & ~column.slots_with(equal_to_any(condition.none_of)) if condition.none_of else bits


def _equal_to(condition: Condition, column: FilterColumn, value: Value) -> list[range]:
    if column.type is ColumnType.NUMBER and value == NOT_ZERO:
        zero = column.codes_of(0)
        return [range(zero.start), range(zero.stop, len(column))]
    codes = column.codes_of(value)
    if not codes and column.is_list and isinstance(value, str) and "|" in value:
        raise InputError(
            f"where.{condition.column}: in this column, | stands between values. Give a list."
        )
    return [codes]


def _within(column: FilterColumn, bounds: tuple[tuple[str, Value], ...]) -> range:
    """The codes of the values that meet all the bounds."""
    start, stop = 0, len(column)
    for comparison, value in bounds:
        equal = column.codes_of(value)
        start = max(start, {"gte": equal.start, "gt": equal.stop}.get(comparison, 0))
        stop = min(stop, {"lte": equal.stop, "lt": equal.start}.get(comparison, stop))
    return range(start, stop)
