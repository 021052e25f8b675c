"""From a request's `where` to the set of items that pass it."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from twotower.columns import ColumnType
from twotower.errors import InputError
from twotower.index.slots import Slots, Subset
from twotower.serving.validation import NOT_ZERO, typed_conditions
from twotower.version.filter_columns import FilterColumn
from twotower.version.spec import Spec
from twotower.where import Condition, Value

CACHE_SIZE = 16  # conditions, and whole filters: each takes a bit for every item


class Filters:
    def __init__(self, columns: dict[str, FilterColumn], slots: Slots, spec: Spec) -> None:
        self._spec = spec
        self._types = {name: column.type for name, column in columns.items()}
        # The caches do not refer to self, so a replaced version is unmapped at once.
        passing = lru_cache(CACHE_SIZE)(partial(_passing, columns))
        self._subset = lru_cache(CACHE_SIZE)(partial(_subset, passing, slots))

    def subset(self, where: Mapping[str, Any] | None) -> Subset | None:
        """The items that pass every condition; None if there are no conditions."""
        if not where:
            return None
        return self._subset(frozenset(typed_conditions(where, self._spec, self._types)))


def _subset(
    passing: Callable[[Condition], np.ndarray], slots: Slots, conditions: frozenset[Condition]
) -> Subset:
    return slots.subset(reduce(np.bitwise_and, map(passing, conditions)))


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
