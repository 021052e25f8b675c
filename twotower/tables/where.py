"""The events' `where` as a Spark condition. Its values are literals, never SQL text."""

import operator
import re
from datetime import datetime
from functools import reduce
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from twotower.tables import spelling, values
from twotower.tables.times import TYPES, times
from twotower.tables.values import Cells, Reading

COMPARE = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def needs_survey(wanted: Any) -> bool:
    """Text and booleans are compared as they stand. Numbers and times must be parsed first."""
    return any(
        not isinstance(value, str | bool) or _is_time(value) or test in COMPARE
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
    return isinstance(value, str) and spelling.spelling_of(value) == "iso"


def _compare(cells: Cells, test: str, value: Any) -> tuple[Column, Reading]:
    compare = COMPARE.get(test, operator.eq)
    if isinstance(value, bool):
        reading = values.booleans(cells)
        return compare(reading.value, F.lit(value)), reading
    is_list = cells.is_list or "list" in cells.seen
    if not isinstance(value, str) and (test in COMPARE or not is_list):
        reading = values.numbers(cells)
        return compare(reading.value, F.lit(float(value))), reading
    is_dated = isinstance(cells.type, TYPES) or {*cells.seen} & spelling.DATES
    if test in COMPARE or (_is_time(value) and is_dated):
        reading, moment = times(cells), datetime.fromisoformat(value)
        zone = moment.tzinfo or ZoneInfo(cells.source.timezone)
        instant = F.lit(moment.replace(tzinfo=zone).isoformat()).cast("timestamp")
        return compare(reading.value, instant), reading
    label = values.label(cells.column, cells.type)
    text = F.lower(F.lit(re.sub(r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1", str(value).strip())))
    lower = Cells(cells.name, F.lower(cells.text), StringType(), cells.source, {}, None)
    among = F.array_contains(values.elements(lower), text)
    return (F.lower(label) == text) | F.when(label.isNotNull(), among.eqNullSafe(True)), Reading(
        cells, label
    )
