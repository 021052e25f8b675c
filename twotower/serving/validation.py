"""Check a request's ids and columns against what a version has, and give its values their types."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real
from typing import Any, NoReturn, TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from twotower.columns import ColumnType, InputColumn, Role
from twotower.errors import InputError
from twotower.event_types import EventTypes
from twotower.serving.request import MAX_BOOSTS, EventType, Request, ValueKind, refuse
from twotower.tables.values import as_labels
from twotower.times import parse_time
from twotower.version.spec import Spec
from twotower.where import Condition, Value, parse_where

NOT_ZERO = "not zero"
"""What true stands for on a column of numbers, so that {"stock": true} finds 1 and 2 alike."""
Filter = TypeVar("Filter")
NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def check_request(request: Request, spec: Spec, types: Mapping[str, ColumnType]) -> None:
    """Raise what answering it for any user would raise, before there is a version to ask."""
    typed_conditions(request.where, spec, types)
    checked_context(request.context, spec)
    check_caps(request.max_per, spec)
    checked_ids("exclude", request.exclude)
    checked_ids("items", request.items)
    checked_boosts(request.boost, lambda where: typed_conditions(where, spec, types))
    ruling_out(request.exclude_seen, spec.exclude_seen, spec.types)
    if request.at is not None:
        parse_time("at", request.at)


def checked_ids(name: str, values: Collection[str] | None) -> list[str]:
    if values is None:
        return []
    ids = values.tolist() if isinstance(values, np.ndarray) else list(values)
    try:
        "".join(ids).encode()  # far quicker than a look at each
    except TypeError:
        refuse(name, next(value for value in ids if not isinstance(value, str)), "ids as text")
    except UnicodeEncodeError as error:
        raise InputError(f"{name}: a value is not valid Unicode ({error.reason}).") from None
    return ids


def checked_boosts(
    boosts: Sequence[Mapping[str, Any]] | None, read: Callable[[Mapping[str, Any]], Filter]
) -> list[tuple[Filter, float]]:
    """What `read` makes of each one's `where`, and the log of its factor."""
    if boosts is not None and len(boosts) > MAX_BOOSTS:
        raise InputError(f"boost: found {len(boosts):,}. Give at most {MAX_BOOSTS}.")
    checked = []
    for boost in () if boosts is None else boosts:
        if not (isinstance(boost, Mapping) and boost.keys() == {"where", "by"}):
            refuse("boost", boost, ValueKind.BOOSTS.value)
        where, by = boost["where"], boost["by"]
        if not (isinstance(where, Mapping) and where):
            refuse("boost.where", where, "a filter with at least one column")
        if isinstance(by, bool) or not isinstance(by, Real) or not 0 < by < 1e300:  # type: ignore[operator]
            refuse("boost.by", by, "a number over 0")
        try:
            checked.append((read(where), math.log(by)))
        except InputError as error:
            raise InputError(f"boost.{error}") from None
    return checked


def checked_types(name: str, values: Collection[EventType], types: EventTypes) -> np.ndarray:
    """Their codes."""
    given = values.tolist() if isinstance(values, np.ndarray) else list(values)
    codes = types.codes(map(str, given))
    if (codes < 0).any():
        raise InputError(
            f"{name}: {given[codes.argmin()]!r:.60} is not a type of event. This version has "
            f"{', '.join(types.names) or 'none'}; see `types` in [events]."
        )
    return codes


def ruling_out(
    asked: bool | Collection[EventType] | None, default: bool | list[str], types: EventTypes
) -> np.ndarray:
    """From a request's `exclude_seen`, by code: whether such an event rules its item out."""
    if asked is None or isinstance(asked, bool | np.bool_):
        return types.ruling_out(default if asked is None else asked)
    return types.ruling_out(
        types.names[code] for code in checked_types("exclude_seen", asked, types)
    )


def check_caps(max_per: Mapping[str, int] | None, spec: Spec) -> None:
    for name in max_per or ():
        if name not in (known := [column.name for column in spec.labelled]):
            raise InputError(
                f"max_per: {name!r:.60} is neither categorical nor filterable. "
                f"This version has {', '.join(known) or 'no such column'}."
            )


def checked_context(context: Mapping[str, Any] | None, spec: Spec) -> dict[InputColumn, Any]:
    """A request's `context`, in the types that the user tower trained on."""
    if not context:
        return {}
    columns = spec.towers.user_columns
    known = [column.name for column in columns]
    if unknown := [name for name in context if name not in known]:
        raise InputError(
            f"context: the user tower has no column {unknown[0]!r:.60}. "
            f"It reads {', '.join(known) or 'none'}; see events.context and the users table."
        )
    return {
        each: _context_value(each, context[each.name]) for each in columns if each.name in context
    }


def _context_value(column: InputColumn, value: Any) -> Any:
    name = f"context.{column.name}"
    if value is None:
        return None
    if column.role is Role.NUMERIC:
        if not isinstance(value, Real) or abs(value) > 1e300:  # type: ignore[operator]
            refuse(name, value, "a number")
        return float(value)
    takes_list = column.role is Role.CATEGORICAL
    values = value if takes_list and isinstance(value, list | tuple) else [value]
    texts = [str(one) if isinstance(one, Real | np.bool_) else one for one in values]
    if not all(isinstance(text, str) for text in texts):
        refuse(name, value, "text")
    labels = as_labels(checked_ids(name, texts))
    return labels if takes_list else labels[0]


def typed_conditions(
    where: Mapping[str, Any] | None, spec: Spec, types: Mapping[str, ColumnType | None]
) -> list[Condition]:
    """A request's `where`, with each value as its column stores it. Times become microseconds.

    A column of no known type has no values, so any value may be asked of it.
    """
    conditions = []
    for condition in parse_where(where or {}):
        if condition.column not in spec.filters:
            raise InputError(
                f"where: {condition.column!r:.60} is not filterable. This version filters on "
                f"{', '.join(spec.filters) or 'nothing'}; add the column to catalog.filterable."
            )
        if column_type := types.get(condition.column):
            condition = _READERS[column_type](condition, spec)
        conditions.append(condition)
    return conditions


def _as_text(condition: Condition, spec: Spec) -> Condition:
    if condition.bounds:
        raise InputError(
            f"where.{condition.column}: the column holds text, and only numbers and times compare. "
            "Give a value or a list, or declare its type in [catalog] types."
        )
    texts = [v if isinstance(v, str) else _refuse(condition, "text", v) for v in condition.values]
    labels: dict[Value, str] = dict(
        zip(texts, as_labels(checked_ids(f"where.{condition.column}", texts)), strict=True)
    )
    return condition.map_values(labels.__getitem__)


def _as_numbers(condition: Condition, spec: Spec) -> Condition:
    for _, bound in condition.bounds:
        if isinstance(bound, bool | str):
            _refuse(condition, "numbers", bound)

    def read(value: Value) -> Value:
        if isinstance(value, bool):
            return NOT_ZERO if value else 0
        if isinstance(value, str) and NUMERAL.fullmatch(value):  # a label, such as a seller "42"
            return float(value)
        return value if isinstance(value, int | float) else _refuse(condition, "numbers", value)

    return condition.map_values(read)


def _as_booleans(condition: Condition, spec: Spec) -> Condition:
    return condition.map_values(
        lambda value: bool(value) if value in (0, 1) else _refuse(condition, "true or false", value)
    )


def _as_times(condition: Condition, spec: Spec) -> Condition:
    field, zone = f"where.{condition.column}", ZoneInfo(spec.timezone)
    return condition.map_values(lambda value: parse_time(field, value, zone))


def _refuse(condition: Condition, holds: str, value: Value) -> NoReturn:
    raise InputError(
        f"where.{condition.column}: the column holds {holds}, but found {value!r:.60}."
    )


_READERS: dict[ColumnType, Callable[[Condition, Spec], Condition]] = {
    ColumnType.TEXT: _as_text,
    ColumnType.NUMBER: _as_numbers,
    ColumnType.BOOLEAN: _as_booleans,
    ColumnType.TIME: _as_times,
}
