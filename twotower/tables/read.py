"""Events, catalogue and users as DataFrames of fixed types. Every value is checked on the way."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twotower.config.inputs import Catalog, Events, Source, Users
from twotower.errors import InputError
from twotower.spark import column
from twotower.store.folder import Folder
from twotower.tables import spelling, values, where
from twotower.tables.files import InputFile, look_at
from twotower.tables.load import Table, load_files, load_table, open_table
from twotower.tables.names import quote
from twotower.tables.partitions import is_day_key, is_needed, needed_days
from twotower.tables.survey import any_bad, describe, first_bad, survey
from twotower.tables.text import kind_of
from twotower.tables.times import TYPES, times
from twotower.tables.values import Cells, Reading

DAY = 86_400_000_000
IDS = ("user_id", "item_id")
NO_ID = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", r"\N")


def table_files(
    spark: SparkSession, source: Source, as_of: datetime | None = None
) -> list[InputFile]:
    """The files behind a table, so that new data makes a new version. A database has none."""
    urls = sorted(map(unquote, open_table(spark, source).inputFiles()))
    paths = ["/" + url[5:].lstrip("/") if url.startswith("file:") else url for url in urls]
    if isinstance(source, Events) and as_of:
        paths = [path for path in paths if is_needed(path, source, as_of)]
    return [file for file in look_at(paths) if file]


def read_events(
    spark: SparkSession, source: Events, files: list[InputFile], as_of: datetime, scratch: Folder
) -> DataFrame:
    """user_id, item_id, time (epoch microseconds) and context:NAME, of the events before as_of.

    A blank user or item is null, and only such a row may have a null time.
    """
    wanted = [source.user, source.item, source.time, *source.context, *source.where]
    table = _load(spark, source, files, wanted, scratch, as_of)
    cells = survey(
        table, [source.time, *(n for n, w in source.where.items() if where.needs_survey(w))]
    )
    user, item = values.ids(cells[source.user]), values.ids(cells[source.item])
    when = times(cells[source.time])
    time = F.unix_micros(when.value)
    advice = when.advice or "is not a time.\nGive every event its time, or leave it out by `where`."
    timeless = time.isNull() & user.value.isNotNull() & item.value.isNotNull()
    readings = [user, item, replace(when, bad=timeless, advice=advice)]
    passes = F.lit(True)
    for name, choice in source.where.items():
        verdict, used = where.condition(cells[name], choice)
        passes, readings = passes & verdict, readings + used

    end = (as_of - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
    # A row is dropped only when it is known not to belong. A ragged row's cells may have shifted.
    kept = F.coalesce(passes, F.lit(True)) | F.col("flaw").isNotNull()
    if source.window_days:
        kept &= F.coalesce(time >= end - min(source.window_days, 10**6) * DAY, F.lit(True))
    context = {f"context:{n}": values.category(cells[n]).value for n in source.context}
    columns = {"user_id": user.value, "item_id": item.value, "time": time, **context}
    rows = table.frame.where(kept).select(*columns.values(), any_bad(readings))
    rows = rows.toDF(*columns, "bad").persist()
    past = F.coalesce(F.col("time") < end, F.lit(True))
    blanks = (F.count_if(F.col(name).isin(*NO_ID) & past) for name in IDS)
    first, bad, *unnamed = rows.agg(
        F.min("time"), F.count_if(F.col("bad") & past), *blanks
    ).collect()[0]
    if bad:
        raise first_bad(table, readings, kept & F.coalesce(time < end, F.lit(True)), bad)
    if first is None or first >= end:
        raise _no_events(table, time, passes, end)
    rows = rows.where(past).drop("bad")
    return rows.withColumns(
        {n: _named(rows, n) for n, some in zip(IDS, unnamed, strict=True) if some}
    )


def _named(events: DataFrame, name: str) -> Column:
    """Among ids that are all numbers, NA and NULL are no ids. Among words they may well be."""
    blank = F.col(name).isin(*NO_ID)
    has_words = not events.where(~blank & ~F.col(name).rlike(r"^-?\d+$")).isEmpty()
    return F.when(F.col(name) != r"\N" if has_words else ~blank, F.col(name))


def read_catalog(
    spark: SparkSession, source: Catalog, files: list[InputFile], scratch: Folder
) -> DataFrame:
    """item_id and ROLE:NAME, one row for each item."""
    typed = bool(source.table) or kind_of(files[0].path) == "parquet"
    roles = [
        ("text", source.text, values.prose),
        ("categorical", source.categorical, values.categories),
        ("numeric", source.numeric, values.numbers),
        ("filter", source.filterable, lambda cells: _filter(cells, source, typed)),
        ("image", [source.image] if source.image else [], lambda cells: Reading(cells, cells.text)),
        ("vector", [source.vector] if source.vector else [], values.vectors),
    ]
    wanted = [source.id, *(name for _, names, _ in roles for name in names)]
    table = _load(spark, source, files, wanted, scratch)
    cells = survey(table, source.numeric, source.filterable)
    readings = {f"{role}:{n}": read(cells[n]) for role, names, read in roles for n in names}
    return _one_row_each("item", table, values.ids(cells[source.id]), readings)


def read_users(
    spark: SparkSession, source: Users, files: list[InputFile], scratch: Folder
) -> DataFrame:
    """user_id, categorical:NAME and numeric:NAME, one row for each user."""
    table = _load(spark, source, files, [source.id, *source.categorical, *source.numeric], scratch)
    cells = survey(table, source.numeric)
    readings = {f"categorical:{n}": values.categories(cells[n]) for n in source.categorical}
    readings |= {f"numeric:{n}": values.numbers(cells[n]) for n in source.numeric}
    return _one_row_each("user", table, values.ids(cells[source.id]), readings)


def _load(
    spark: SparkSession,
    source: Source,
    files: list[InputFile],
    wanted: list[str],
    scratch: Folder,
    as_of: datetime | None = None,
) -> Table:
    wanted = list(dict.fromkeys(wanted))
    if not source.table:
        return load_files(spark, source, files, wanted, scratch)
    frame = open_table(spark, source)
    if isinstance(source, Events) and as_of:
        first, last = needed_days(source, as_of)
        for key in spark.catalog.listColumns(source.table):
            if key.isPartition and is_day_key(key.name, source):
                day = column(key.name).cast("string").try_cast("date")
                frame = frame.where(F.coalesce(day.between(str(first), str(last)), F.lit(True)))
    return load_table(frame, source, wanted)


def _no_events(table: Table, time: Column, passes: Column, end: int) -> InputError:
    def show(micros: int) -> str:
        return f"{np.datetime64(micros, 'us').astype('datetime64[s]')}Z"

    name, matching = table.source.name, F.when(passes, time)
    totals = F.count(time), F.min(matching), F.max(F.when(time < end, matching))
    count, first, last = table.frame.agg(*totals).collect()[0]
    if not count:
        return InputError(f"{name}: there are no events in it.\nCheck the export.")
    if first is None:
        return InputError(f"{name}: none of its {count:,} events matches `where` in [events].")
    if last is None:
        return InputError(
            f"{name}: no events before the as-of time, {show(end)}. The first is at {show(first)}."
            "\nChoose a later --as-of, or check `time` and `time_format` in [events]."
        )
    return InputError(
        f"{name}: no events in the window before the as-of time, {show(end)}. The last is at "
        f"{show(last)}.\nChoose an earlier --as-of, or widen `window_days` in [events]."
    )


def _filter(cells: Cells, source: Catalog, typed: bool) -> Reading:
    """The values decide the type. But where a format has numbers, "1.10" is text on purpose."""
    kind = spelling.filter_type(cells.seen)
    if cells.name in source.numeric or (cells.is_number and not cells.seen):
        kind = "number"
    elif cells.name == source.id or (kind == "number" and typed and not cells.is_number):
        kind = "text"
    if cells.is_list or kind == "list":
        return values.categories(cells)
    if kind == "number":
        return values.numbers(cells)
    if isinstance(cells.type, T.BooleanType) or kind == "bool":
        return values.booleans(cells)
    if isinstance(cells.type, TYPES) or kind == "time":
        return times(cells)
    if 0 < 10 * cells.seen.get("text", 0) <= sum(cells.seen.values()) and "code" not in cells.seen:
        logging.getLogger("twotower").warning(
            "%s: the filter column %s is read as text, because %d of its values are.",
            *(source.name, quote(cells.name), cells.seen["text"]),
        )
    return values.category(cells)


def _one_row_each(noun: str, table: Table, key: Reading, others: dict[str, Reading]) -> DataFrame:
    blank = f"is a blank id.\nGive the {noun} an id, or remove the row."
    readings = [Reading(key.cells, key.value, key.value.isNull(), blank), key, *others.values()]
    name = f"{noun}_id"
    columns = {name: key.value} | {role: reading.value for role, reading in others.items()}
    rows = table.frame.select(*columns.values(), any_bad(readings)).toDF(*columns, "bad")
    # Files are read again for just the columns that each pass needs, which beats a cache. A table
    # might change between passes.
    rows = rows.persist() if table.source.table else rows
    vector = next((role for role in others if role.startswith("vector:")), None)
    length = F.array_size(column(vector)) if vector else F.lit(0)
    totals = F.count("*"), F.count_distinct(name), F.count_if("bad"), F.min(length), F.max(length)
    count, distinct, bad, shortest, longest = rows.agg(*totals).collect()[0]
    if bad:
        raise first_bad(table, readings, F.lit(True), bad)
    if not count:
        raise InputError(f"{table.source.name}: there are no {noun}s in it.\nCheck the export.")
    if vector and shortest != longest:
        usual = rows.agg(F.mode(length, True)).collect()[0][0]
        odd = F.array_size(others[vector].value) != usual
        advice = f"does not have {usual} numbers, as the others do.\nGive all vectors one length."
        odd_ones = [replace(others[vector], bad=odd, advice=advice)]
        raise first_bad(table, odd_ones, F.lit(True), rows.where(length != usual).count())
    rows = rows.drop("bad")
    if distinct < count:
        rows = rows.distinct().persist()
        if rows.count() > distinct:
            raise _conflict(noun, table, rows, columns)
    return rows


def _conflict(noun: str, table: Table, rows: DataFrame, columns: dict[str, Column]) -> InputError:
    name = f"{noun}_id"
    repeated = rows.groupBy(name).count().where(F.col("count") > 1)
    count, example = repeated.agg(F.count("*"), F.min(name)).collect()[0]
    shown = [F.to_json(F.array(value)) for value in columns.values()]
    versions = table.frame.where(columns[name] == example).groupBy(*shown).agg(F.min("place"))
    one, other = sorted(versions.take(2), key=lambda row: row[-1])
    role, a, b = next(cell for cell in zip(columns, one, other, strict=False) if cell[1] != cell[2])
    return InputError(
        f"{table.source.name}: {count:,} {noun} id{'s appear' if count > 1 else ' appears'} twice "
        f"with different values. First: {quote(example)}, whose {quote(role.partition(':')[2])} is "
        f"{a[1:-1][:80]} at {describe(one[-1])} and {b[1:-1][:80]} at {describe(other[-1])}.\n"
        f"Keep one row for each {noun}."
    )
