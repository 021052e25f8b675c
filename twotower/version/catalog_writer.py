"""Write the `catalog` table with Spark. `catalog` has its columns."""

import numpy as np
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as T

from twotower.columns import ColumnType, InputColumn, Role, input_columns
from twotower.spark import column
from twotower.store.folder import Folder
from twotower.version.key_order import BUCKETS, bucket, in_key_order, key_of, part_count
from twotower.version.stats import CatalogStats, ColumnStats

PART_ITEMS = 250_000
COLUMN_TYPES: dict[T.DataType, ColumnType] = {
    T.StringType(): ColumnType.TEXT,
    T.DoubleType(): ColumnType.NUMBER,
    T.BooleanType(): ColumnType.BOOLEAN,
    T.TimestampType(): ColumnType.TIME,
}


def as_listed(items: DataFrame) -> DataFrame:
    return items.withColumns({"listed": F.lit(True), "left": F.lit(None).cast("double")})


def write_catalog(items: DataFrame, folder: Folder) -> CatalogStats:
    """Number the items from 0 in the order of their keys, and write them."""
    keyed = items.withColumn("key", key_of("item_id"))
    buckets, counts = np.array(keyed.groupBy(bucket()).count().collect(), int).reshape(-1, 2).T
    rows = int(counts.sum())
    parts = part_count(items, rows, PART_ITEMS)
    sizes = np.bincount(buckets * parts // BUCKETS, counts, minlength=parts)
    first_rows = F.lit((sizes.cumsum() - sizes).astype(int).tolist())
    # Spark's increasing id holds the partition in its upper bits, and a count in the lower 33.
    within_part = F.monotonically_increasing_id().bitwiseAND((1 << 33) - 1)

    types = {each: items.schema[each.stored].dataType for each in input_columns(items.columns)}
    tests = {"listed": F.lit(True)}
    for each, kind in types.items():
        tests[f"filled {each.stored}"] = _is_filled(column(each.stored), kind)
    written = Observation()
    in_key_order(keyed, "item_id", parts).select(
        (first_rows[F.spark_partition_id()] + within_part).cast("int").alias("row"),
        *("key", "item_id", "listed", "left"),
        *(column(each.stored) for each in types),
    ).observe(
        written, *(F.count_if(F.col("listed") & test).alias(name) for name, test in tests.items())
    ).write.parquet(folder.spark)

    listed = written.get["listed"]
    shares = {name: count / max(listed, 1) for name, count in written.get.items()}
    columns = [_describe(each, kind, shares) for each, kind in types.items()]
    return CatalogStats(rows=rows, items=listed, columns=columns)


def _is_filled(values: Column, kind: T.DataType) -> Column:
    return F.size(values) > 0 if isinstance(kind, T.ArrayType) else values.isNotNull()


def _describe(each: InputColumn, kind: T.DataType, shares: dict[str, float]) -> ColumnStats:
    filled = shares[f"filled {each.stored}"]
    element = kind.elementType if isinstance(kind, T.ArrayType) else kind
    # A column with no values and no known type is read as text, which then says nothing.
    has_type = each.role is Role.FILTER and (filled > 0 or element != T.StringType())
    return ColumnStats(
        role=each.role,
        name=each.name,
        filled_share=filled,
        type=COLUMN_TYPES[element] if has_type else None,
    )
