"""The events' `where` as a Spark condition. Its values are literals, never SQL text."""

import operator
from dataclasses import replace
from datetime import datetime
from functools import reduce
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twotower.config.inputs import RANGES
from twotower.tables import spelling, values
from twotower.tables.times import TYPES, times
from twotower.tables.values import Cells, Reading


def needs_survey(wanted: Any) -> bool:
    """Text and booleans are compared as they stand. Numbers and times must be parsed first."""
    return any(
        not isinstance(value, str | bool) or _is_time(value) or test in RANGES
        for test, choices in _tests(wanted)
        for value in choices
    )


def condition(cells: Cells, wanted: Any) -> tuple[Column, list[Reading]]:
    """True, false, or null where the value is unreadable; and the readings that say why."""
    verdicts, readings = [], []
    for test, choices in _tests(wanted):
        compared = [_compare(cells, test, value) for value in choices]
        verdict = reduce(operator.or_, (verdict for verdict, _ in compared))
        verdicts.append(~verdict if test == "ne" else verdict)
        readings += [reading for _, reading in compared if reading.bad is not None]
    readings = list({reading.advice: reading for reading in readings}.values())
    unreadable = reduce(operator.or_, (r.bad for r in readings), F.lit(False))
    blank_fails = F.when(unreadable, None).otherwise(False)
    return F.coalesce(reduce(operator.and_, verdicts), blank_fails), readings


def _tests(wanted: Any) -> list[tuple[str, list[Any]]]:
    tests = wanted if isinstance(wanted, dict) else {"eq": wanted}
    return [(test, value if isinstance(value, list) else [value]) for test, value in tests.items()]


def _is_time(value: Any) -> bool:
    try:
        return bool(datetime.fromisoformat(value)) and "-" in value
    except (TypeError, ValueError):
        return False


def _compare(cells: Cells, test: str, value: Any) -> tuple[Column, Reading]:
    """The value's type says how the column is read."""
    is_list = cells.is_list or "list" in cells.seen
    is_dated = isinstance(cells.type, TYPES) or {*cells.seen} & spelling.DATES
    if isinstance(value, bool):
        reading, literal = values.booleans(cells), F.lit(value)
    elif isinstance(value, int | float) and (test in RANGES or not is_list):
        reading, literal = values.numbers(cells), F.lit(value)
    elif test in RANGES or (_is_time(value) and is_dated):
        moment = datetime.fromisoformat(str(value))
        moment = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(cells.source.timezone))
        reading, literal = times(cells), F.lit(moment.isoformat()).cast("timestamp")
    else:
        return _has_label(cells, str(value)), Reading(cells, cells.column)
    return RANGES.get(test, operator.eq)(reading.value, literal), reading


def _has_label(cells: Cells, label: str) -> Column:
    """In any letter case, and on any element of a list. Null for a blank cell."""
    wanted = F.lower(F.lit(spelling.as_id(label)))
    lower = replace(cells, column=F.lower(cells.text), type=StringType())
    among = F.array_contains(values.elements(lower), wanted).eqNullSafe(True)
    return (F.lower(values.label(cells.column, cells.type)) == wanted) | among
