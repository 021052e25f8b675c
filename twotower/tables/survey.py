"""One pass that learns how a table's values are spelled, and the search for the first bad one."""

import operator
from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce
from urllib.parse import unquote

from pyspark.sql import Column, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twotower.errors import InputError
from twotower.tables.load import Table
from twotower.tables.names import quote
from twotower.tables.rewrite import slots
from twotower.tables.spelling import SPELLINGS, anchored, decimal_mark
from twotower.tables.values import Cells, Reading, as_string, as_text


def survey(table: Table, parsed: Collection[str], typed: Collection[str] = ()) -> dict[str, Cells]:
    """The table's columns by name.

    Spellings are counted for the `parsed` columns that are stored as text, and for the `typed`
    ones, whose values decide their type. If there are none, no job runs.
    """
    slot = dict(zip(table.wanted, slots(table.wanted), strict=True))
    kind = {name: table.frame.schema[slot[name]].dataType for name in slot}
    texts = [n for n in slot if isinstance(kind[n], T.StringType | T.BinaryType)]
    numbers = [n for n in slot if isinstance(kind[n], T.NumericType)]
    names = [n for n in texts if n in parsed or n in typed]
    names += [n for n in numbers if n in typed and n not in parsed]
    seen: dict[str, Counter[str]] = {name: Counter() for name in slot}
    if names:
        # Stacked into one column, any number of them needs the patterns in the plan only once.
        stacked = F.posexplode(F.array(*(as_string(F.col(slot[n]), kind[n]) for n in names)))
        cells = table.frame.select(stacked)
        # Filter columns have few distinct values, so each is matched once. Times have many.
        cells = (
            cells.groupBy("pos", "col").count() if typed else cells.withColumn("count", F.lit(1))
        )
        text = as_text(F.col("col"), T.StringType())
        counted = cells.groupBy("pos", _spelling(text), text.isNull()).sum("count")
        for at, spelling, blank, count in counted.collect():
            if not blank:
                seen[names[at]][spelling] = count
    overall: Counter[str] = sum((seen[name] for name in texts), Counter())
    marks = {
        n: table.source.decimal or decimal_mark(seen[n], overall, table.semicolons) for n in slot
    }
    return {n: Cells(n, F.col(slot[n]), kind[n], table.source, seen[n], marks[n]) for n in slot}


def _spelling(text: Column) -> Column:
    case = F.when(F.lit(False), "")
    for name, pattern in SPELLINGS.items():
        case = case.when(text.rlike(anchored(pattern)), name)
    return case.otherwise("text")


def any_bad(readings: Sequence[Reading]) -> Column:
    flags = (reading.bad for reading in readings if reading.bad is not None)
    return reduce(operator.or_, flags, F.col("flaw").isNotNull())


def first_bad(table: Table, readings: Sequence[Reading], among: Column, count: int) -> InputError:
    """Places and raw values are fetched only now, so that a clean table never pays for them."""
    found = F.when(
        F.col("flaw").isNotNull(), F.struct(F.lit(-1).alias("i"), F.col("flaw").alias("v"))
    )
    for i, reading in enumerate(readings):
        if reading.bad is None:
            continue
        raw = as_string(reading.cells.column, reading.cells.type)
        valid = F.make_valid_utf8(F.coalesce(raw, F.lit(""))).alias("v")
        found = found.when(reading.bad, F.struct(F.lit(i).alias("i"), valid))
    rows = table.frame.select("place", F.when(among, found).alias("found"))
    first = F.min(F.when(F.col("found").isNotNull(), F.struct("place", "found")))
    place, (i, value) = rows.agg(first).collect()[0][0]
    others = f" (the first of {count:,} such rows)" if count > 1 else ""
    if i < 0:
        return InputError(f"{describe(place)}{others}: {value}")
    column, advice = quote(readings[i].cells.name), readings[i].advice
    return InputError(f"{describe(place)}{others}, column {column}: {quote(value)} {advice}")


def describe(place: Row) -> str:
    file = place.file
    if place.unit == "row" and place.line:  # Spark gives a Parquet file's path as a URL
        file = unquote(file).removeprefix("file:").replace("///", "/", 1)
    return f"{file}, {place.unit} {place.line}" if place.line else str(file)
