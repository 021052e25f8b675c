"""The version's catalogue: today's items and those that left, each with a row number."""

from datetime import timedelta

import numpy as np
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BooleanType, StructField

from twotower.spark import column
from twotower.steps.prepare.order import BUCKETS, bucket, in_key_order, part_count
from twotower.store.folder import Folder
from twotower.store.records import Facts, Plan

PART_ITEMS = 250_000
LATE = timedelta(days=7)  # the longest that a sale may take to reach the log


def as_listed(items: DataFrame) -> DataFrame:
    return items.withColumns({"listed": F.lit(True), "left": F.lit(None).cast("double")})


def with_departed(
    listed: DataFrame, remembered: DataFrame | None, events: DataFrame | None, plan: Plan
) -> DataFrame:
    """Add the items of an earlier version that are no longer listed, and when each `left`.

    Given the events, drop those that none names, unless their sale may not be in the log yet.
    """
    today = as_listed(listed)
    if remembered is None:
        return today
    left = F.coalesce("left", F.lit(plan.catalog_time.timestamp())).alias("left")
    gone = remembered.select("item_id", left).join(today, "item_id", "left_anti")
    if events is not None:
        lately = F.col("left") >= (plan.as_of - LATE).timestamp()
        gone = gone.where(lately).unionByName(
            gone.where(~lately).join(events, "item_id", "left_semi")
        )
    # Filter columns stay null, since these items are never returned.
    features = [
        _if_as_long(name, listed) if name.startswith("vector:") else column(name)
        for name in listed.columns
        if name in remembered.columns and not name.startswith("filter:")
    ]
    departed = remembered.join(gone, "item_id", "left_semi").select(*features, left).persist()
    return today.unionByName(departed.withColumn("listed", F.lit(False)), allowMissingColumns=True)


def _if_as_long(name: str, listed: DataFrame) -> Column:
    """A remembered vector is of no use once today's have another length."""
    length = F.array_size(column(name))
    today = listed.select(length).dropna().first()
    return F.when(length == F.lit(today[0] if today else None), column(name)).alias(name)


def write_catalog(items: DataFrame, folder: Folder) -> Facts:
    """Number the items densely in key order, write them, and describe the listed ones."""
    keyed = items.withColumn("key", F.xxhash64("item_id"))
    buckets, counts = np.array(keyed.groupBy(bucket()).count().collect(), int).reshape(-1, 2).T
    rows = int(counts.sum())
    parts = part_count(items, rows, PART_ITEMS)
    sizes = np.bincount(buckets * parts // BUCKETS, counts, minlength=parts)
    first_rows = F.lit((sizes.cumsum() - sizes).astype(int).tolist())
    within_part = F.monotonically_increasing_id().bitwiseAND((1 << 33) - 1)

    fields = [field for field in items.schema if ":" in field.name]
    flags = [field for field in fields if isinstance(field.dataType, BooleanType)]
    tests = [F.lit(True), *map(_is_filled, fields), *(column(flag.name) for flag in flags)]
    written = Observation()
    in_key_order(keyed, "item_id", parts).select(
        (first_rows[F.spark_partition_id()] + within_part).cast("int").alias("row"),
        "key",
        "item_id",
        "listed",
        "left",
        *(column(field.name) for field in fields),
    ).observe(
        written, *(F.count_if(F.col("listed") & test).alias(str(n)) for n, test in enumerate(tests))
    ).write.parquet(folder.spark)
    listed, *passing = (written.get[str(n)] for n in range(len(tests)))
    shares = [count / max(listed, 1) for count in passing]
    return {
        "rows": rows,
        "items": listed,
        "types": {field.name: field.dataType.simpleString() for field in fields},
        "filled": {field.name: share for field, share in zip(fields, shares, strict=False)},
        "true": {f.name: share for f, share in zip(flags, shares[len(fields) :], strict=True)},
    }


def _is_filled(field: StructField) -> Column:
    if isinstance(field.dataType, ArrayType):
        return F.size(column(field.name)) > 0
    return column(field.name).isNotNull()
