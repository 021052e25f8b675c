"""The user's input as DataFrames.

twotower.tables reads, types and checks each part of the input. Here that runs in Spark's tasks,
or on the driver if the input is small, and the typed rows go to Parquet for Spark to scan.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import accumulate, chain, groupby
from typing import NamedTuple
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from twotower.columns import ColumnType, InputColumn, Role
from twotower.config.inputs import Catalog, Events, Source, Users
from twotower.errors import InputError
from twotower.spark import column
from twotower.store.folder import Folder
from twotower.tables import formats
from twotower.tables.batch import Part
from twotower.tables.catalog import AttributeReader
from twotower.tables.events import EventReader
from twotower.tables.files import FINGERPRINT, InputFile, ReadFile, changed, look_at
from twotower.tables.inference import TableSchema
from twotower.tables.names import positions
from twotower.tables.partitions import is_day_key, is_needed, needed_days
from twotower.tables.reader import ReadStats, SourceReader

WRITTEN = "written"
"""A column of the catalogue, on request: when the row's file was written."""
ON_DRIVER_BYTES = 64 << 20
"""Up to this much input, reading takes less time than starting Python workers."""
ON_DRIVER_IDS = 2_000_000
"""Up to this many items or users, the driver looks for repeated ids faster than a shuffle."""


class EventsRead(NamedTuple):
    """The fields of `EventStats` by which updates read on from a night."""

    files: list[ReadFile]
    day_first: bool | None


def read_events(
    spark: SparkSession, source: Events, files: list[InputFile], as_of: datetime, scratch: Folder
) -> tuple[DataFrame, EventsRead]:
    """user_id, item_id, time (epoch microseconds) and the context of the events before as_of.

    A blank user or item is null, and only such a row may have a null time. With types, a
    row has either `type`, its code, or `unnamed_type`, the text that the config does not name.
    """
    events, found = _typed_events(spark, source, files, as_of, scratch)
    _check_fingerprint(events, source, files)
    marks = [ReadFile.of(file, found.unread_from.get(file.path)) for file in files]
    return events, EventsRead(
        marks, EventReader(source, as_of).schema(found)[source.time].day_first
    )


def read_catalog(
    spark: SparkSession,
    source: Catalog,
    files: list[InputFile],
    scratch: Folder,
    known_types: Mapping[str, ColumnType],
    with_written: bool = False,
) -> DataFrame:
    """item_id and a column for each role of an input column, one row for each item."""
    reader = AttributeReader(source, known_types)
    return _one_row_each(spark, reader, files, scratch, with_written and not source.table)


def read_users(
    spark: SparkSession, source: Users, files: list[InputFile], scratch: Folder
) -> DataFrame:
    """user_id and the categorical and numeric columns, one row for each user."""
    return _one_row_each(spark, AttributeReader(source), files, scratch)


def table_inputs(
    spark: SparkSession, source: Source, as_of: datetime, scratch: Folder
) -> list[InputFile]:
    """What a plan records of a table, so that new data makes a new version.

    That is the files behind it, or else a fingerprint of the content that the run would read.
    """
    table = _open_table(spark, source)
    # A view can change while its files do not.
    is_view = spark.catalog.getTable(source.table or "").tableType in ("VIEW", "TEMPORARY")
    urls = [] if is_view else sorted(map(unquote, table.inputFiles()))
    paths = ["/" + url[5:].lstrip("/") if url.startswith("file:") else url for url in urls]
    if isinstance(source, Events):
        paths = [path for path in paths if is_needed(path, source, as_of)]
    if files := [file for file in look_at(paths) if file]:
        return files
    if not isinstance(source, Events):
        assert isinstance(source, Catalog | Users)
        return [_fingerprint(_wanted_columns(table, AttributeReader(source)), source)]
    folder = scratch / uuid4().hex
    try:  # only typed rows show which events are before the as-of
        return [_fingerprint(_typed_events(spark, source, [], as_of, folder)[0], source)]
    finally:
        folder.delete()


def _typed_events(
    spark: SparkSession, source: Events, files: list[InputFile], as_of: datetime, scratch: Folder
) -> tuple[DataFrame, ReadStats]:
    # The type's text is read as one more column of context.
    extra = [source.type] if source.type and source.type not in source.context else []
    reader = EventReader(source.model_copy(update={"context": [*source.context, *extra]}), as_of)
    if source.table:
        table = _open_table(spark, source)
        first, last = needed_days(source, as_of)
        for key in spark.catalog.listColumns(source.table):
            if key.isPartition and is_day_key(key.name, source):
                day = column(key.name).cast("string").try_cast("date")
                table = table.where(F.coalesce(day.between(str(first), str(last)), F.lit(True)))
        files = _copy(_wanted_columns(table, reader), scratch / uuid4().hex)
    folder = scratch / uuid4().hex
    found = _write_typed(spark, reader, _split(source, files), folder)
    events = _scan(spark, folder)
    if not source.type:
        return events, found
    text = InputColumn(Role.CONTEXT, source.type).stored
    events = events.withColumn("unnamed_type", F.when(F.isnull("type"), column(text)))
    return events.drop(text) if extra else events, found


def _one_row_each(
    spark: SparkSession,
    reader: AttributeReader,
    files: list[InputFile],
    scratch: Folder,
    with_written: bool = False,
) -> DataFrame:
    source, key = reader.source, reader.key
    if source.table:
        table, copy = _wanted_columns(_open_table(spark, source), reader), scratch / uuid4().hex
        planned, files = files, _copy(table, copy)
        _check_fingerprint(
            spark.read.schema(table.schema).parquet(copy.spark_pattern), source, planned
        )
    folder, parts = scratch / uuid4().hex, _split(source, files)
    written = {file.path: file.time for file in files if with_written}
    found = _write_typed(spark, reader, parts, folder, written)
    reader.warn_of_doubtful_types(found)
    rows = _scan(spark, folder)
    if found.rows <= ON_DRIVER_IDS:
        paths = [(folder / name).path for name in folder.files()]
        ids = pq.read_table(paths, columns=[key], filesystem=folder.filesystem, partitioning=None)
        distinct = pc.count_distinct(ids[key]).as_py()
    else:
        distinct = rows.select(key).distinct().count()
    if distinct == found.rows:
        return rows
    if with_written:
        values = [column(name) for name in rows.columns if name != WRITTEN]
        rows = rows.groupBy(values).agg(F.max(WRITTEN).alias(WRITTEN))
    rows = rows.distinct().persist()
    repeated = rows.groupBy(key).count().where(F.col("count") > 1)
    count, example = repeated.agg(F.count("*"), F.min(key)).collect()[0]
    if not count:
        return rows
    raise reader.conflict(count, example, parts, found)


def _split(source: Source, files: list[InputFile]) -> list[Part]:
    with ThreadPoolExecutor(16) as pool:
        parts = chain.from_iterable(pool.map(partial(formats.split_file, source=source), files))
    return [replace(part, copy_of=source.name) if source.table else part for part in parts]


def _write_typed(
    spark: SparkSession,
    reader: SourceReader,
    parts: list[Part],
    folder: Folder,
    written: Mapping[str, int] | None = None,
) -> ReadStats:
    """Write the source's typed rows into the folder, or raise what is wrong with them.

    Given when each file was `written`, the rows get that time as a column.
    """
    # A task takes neighbouring parts of about PART_BYTES in all, so small files share one.
    starts = accumulate((part.size for part in parts), initial=0)
    groups = groupby(zip(starts, parts, strict=False), lambda pair: pair[0] // formats.PART_BYTES)
    tasks = [(number, [part for _, part in group]) for number, group in groups]

    def read_all(schema: TableSchema) -> ReadStats:
        folder.delete()
        write = partial(_write_task, reader, schema, written, folder.make())
        if len(tasks) > 1 and sum(part.size for part in parts) > ON_DRIVER_BYTES:
            results = spark.sparkContext.parallelize(tasks, len(tasks)).map(write).collect()
        else:
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(write, tasks))
        total = ReadStats()
        for result in results:
            if isinstance(result, InputError):
                raise result
            total.add(result)
        return total

    return reader.run(parts[0], read_all)


def _write_task(
    reader: SourceReader,
    schema: TableSchema,
    written: Mapping[str, int] | None,
    folder: Folder,
    task: tuple[int, list[Part]],
) -> ReadStats | InputError:
    number, parts = task
    found, writer = ReadStats(), None
    try:
        with ExitStack() as opened:
            tables = ((p, rows) for p in parts for rows in reader.tables([p], schema, found))
            for part, rows in filter(lambda pair: len(pair[1]), tables):
                if written:
                    rows = rows.append_column(WRITTEN, pa.repeat(written[part.path], len(rows)))
                if writer is None:
                    file = opened.enter_context((folder / f"{number:06}.parquet").whole_file())
                    writer = opened.enter_context(pq.ParquetWriter(file, rows.schema))
                writer.write_table(rows)
    except InputError as error:
        return error  # raised on an executor, it would be retried and arrive as a traceback
    return found


def _scan(spark: SparkSession, folder: Folder) -> DataFrame:
    """Given the schema, Spark runs no job to find it."""
    schema = pq.read_schema((folder / folder.files()[0]).path, filesystem=folder.filesystem)
    return spark.read.schema(from_arrow_schema(schema)).parquet(folder.spark_pattern)


def _open_table(spark: SparkSession, source: Source) -> DataFrame:
    try:
        table = spark.table(source.table or "")
        table.schema  # noqa: B018 (looks the table up)
    except AnalysisException as error:
        raise InputError(
            f"{source.name}: Spark cannot open it ({error.getCondition()}).\n"
            f"Check `table` in {source.section}, and the catalogue's settings in [spark] conf."
        ) from None
    return table


def _wanted_columns(table: DataFrame, reader: SourceReader) -> DataFrame:
    whole = Part("", 0, copy_of=reader.source.name)
    wanted = sorted(set(positions(reader.names, table.columns, whole, reader.source).values()))
    kinds = [table.dtypes[at] for at in wanted]
    # Parquet has no type for a column that is null by definition.
    return table.select(
        [column(name).cast("string") if kind == "void" else column(name) for name, kind in kinds]
    )


def _copy(table: DataFrame, folder: Folder) -> list[InputFile]:
    """A table as Parquet files. It is queried once, so every later pass sees the same rows."""
    table.write.parquet(folder.spark)
    return [file for file in look_at([(folder / name).url for name in folder.files()]) if file]


def _fingerprint(rows: DataFrame, source: Source) -> InputFile:
    """A sum of the rows' hashes, which does not depend on their order."""
    as_json = F.to_json(F.struct(*map(column, rows.columns)))  # xxhash64 alone would skip nulls
    total = F.sum(F.xxhash64(as_json).cast("decimal(38,0)"))
    count, hashed = rows.agg(F.count("*"), total).collect()[0]
    return InputFile(path=source.name, size=count, stamp=f"{FINGERPRINT}{hashed}")


def _check_fingerprint(rows: DataFrame, source: Source, planned: list[InputFile]) -> None:
    if any(file.is_fingerprint for file in planned) and planned != [_fingerprint(rows, source)]:
        raise changed(source.name)
