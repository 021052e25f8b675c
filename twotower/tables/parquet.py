"""The wanted columns of Parquet files, whoever wrote them."""

import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.errors import PySparkTypeError
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.spark import column
from twotower.store.folder import Folder
from twotower.tables.names import matches, position, quote
from twotower.tables.partitions import NULL, partition_values
from twotower.tables.rewrite import slots
from twotower.tables.text import readable

UNSIGNED = {8: T.ShortType(), 16: T.IntegerType(), 32: T.LongType(), 64: T.DecimalType(20, 0)}


class Stored(NamedTuple):
    name: str
    type: pa.DataType | None
    """None for a value in the name of a folder."""


def read_columns(
    spark: SparkSession, source: Source, paths: list[str], wanted: list[str], scratch: Folder
) -> list[DataFrame]:
    """One frame for each way in which the files store the wanted columns."""
    groups = defaultdict(list)
    with ThreadPoolExecutor(16) as pool:
        layouts = pool.map(lambda path: _layout(path, source, wanted), paths)
        for path, layout in zip(paths, layouts, strict=True):
            groups[layout].append(path)
    frames = []
    file, row = F.col("_metadata.file_path"), F.col("_metadata.row_index") + 1
    for layout, group in groups.items():
        types = {
            c.name: _spark_type(c, group[0]) for c in layout if c.type not in (None, pa.null())
        }
        schema = T.StructType([T.StructField(*field) for field in types.items()])
        frame = scan(spark, schema, [_within_reach(path, scratch) for path in group])
        cells = [_cells(stored, file) for stored in layout]
        frame = frame.select(*cells, place(file, row, "row"), F.lit(None).cast("string"))
        frames.append(frame.toDF(*slots(wanted), "place", "flaw"))
    return frames


def scan(spark: SparkSession, schema: T.StructType, paths: list[str]) -> DataFrame:
    """With a schema, Spark runs no job to find one, and ignores columns of types that it lacks."""
    literal = [Folder(path).spark_pattern for path in paths]
    return spark.read.schema(schema).option("recursiveFileLookup", True).parquet(*literal)


def place(file: Column, line: Column, unit: str) -> Column:
    fields = file.alias("file"), line.cast("long").alias("line"), F.lit(unit).alias("unit")
    return F.struct(*fields).alias("place")


def folder_value(path: Column, key: str) -> Column:
    """The value of the folder key=value, as text: Spark's own discovery makes 7 of 007."""
    value = F.regexp_extract(path, f".*/{re.escape(key)}=([^/]*)/", 1)
    return F.nullif(_unquoted(value), F.lit(NULL))


def _unquoted(text: Column) -> Column:
    return F.coalesce(F.try_url_decode(F.replace(text, F.lit("+"), F.lit("%2B"))), text)


def _layout(path: str, source: Source, wanted: list[str]) -> tuple[Stored, ...]:
    file = Folder(path)
    with readable(path):
        footer = pq.read_metadata(file.path, filesystem=file.filesystem).schema
        schema = footer.to_arrow_schema()
    # Spark's own timestamps are instants, though Arrow shows them as nanoseconds with no zone.
    instants = {leaf.path for leaf in footer if leaf.physical_type == "INT96"}
    folders, layout = list(partition_values(path)), []
    for name in wanted:
        if not matches(name, schema.names) and (at := matches(name, folders)):
            layout.append(Stored(folders[at[0]], None))
            continue
        field = schema.field(position(name, schema.names, path, source))
        kind = pa.timestamp("us", "UTC") if field.name in instants else field.type
        layout.append(Stored(field.name, kind))
    return tuple(layout)


def _spark_type(stored: Stored, path: str) -> T.DataType:
    name, kind = stored
    assert kind is not None
    if pa.types.is_dictionary(kind):
        return _spark_type(Stored(name, kind.value_type), path)
    if hasattr(kind, "value_field"):  # the several kinds of list
        return T.ArrayType(_spark_type(Stored(name, kind.value_type), path))
    if pa.types.is_null(kind):
        return T.IntegerType()
    if pa.types.is_unsigned_integer(kind):
        return UNSIGNED[kind.bit_width]
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return T.LongType()
    if kind == pa.uuid():
        return T.BinaryType()
    if pa.types.is_string_view(kind):
        return T.StringType()
    with suppress(PySparkTypeError):
        if not pa.types.is_time(kind):  # Spark names this type, and then fails on it
            return from_arrow_type(kind, prefer_timestamp_ntz=True)
    raise InputError(
        f"{path}: column {quote(name)} has the type {kind}, which Spark cannot read.\n"
        "Save it as text, a number or a timestamp."
    )


def _cells(stored: Stored, file: Column) -> Column:
    if stored.type is None:
        return folder_value(_unquoted(file), stored.name)
    if stored.type == pa.null():
        return F.lit(None)
    cells = column(stored.name)
    if stored.type == pa.uuid():
        return F.regexp_replace(F.lower(F.hex(cells)), "^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    if pa.types.is_timestamp(stored.type) and stored.type.unit == "ns":
        instant = F.timestamp_micros(F.call_function("div", cells, F.lit(1000)))
        return instant if stored.type.tz else instant.cast("timestamp_ntz")
    return cells


def _within_reach(path: str, scratch: Folder) -> str:
    """Spark skips a file whose name starts with _ or a dot, and Hadoop trips over a colon."""
    name = path.rpartition("/")[2]
    if name[0] not in "_." and ":" not in name:
        return path
    folders = [part for part in path.split("/")[:-1] if "=" in part]
    file = Folder(path)
    copy = (scratch / "/".join([uuid4().hex, *folders])).make() / ("copy-" + name.replace(":", "-"))
    fs.copy_files(file.path, copy.path, file.filesystem, copy.filesystem)
    return copy.url
