"""Items that have left the catalogue. They stay in histories and in training, never in a list."""

from datetime import timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from twotower.columns import InputColumn, Role, input_columns
from twotower.spark import column
from twotower.version.catalog_writer import as_listed
from twotower.version.plan import Plan

LATE = timedelta(days=7)  # the longest that a sale may take to reach the log


def with_departed(
    listed: DataFrame, previous: DataFrame | None, events: DataFrame | None, plan: Plan
) -> DataFrame:
    """Today's items, and those of the previous version's table that are no longer listed.

    Given the events, forget a departed item that no event names, once its last sale has had time
    to reach the log.
    """
    today = as_listed(listed)
    if previous is None:
        return today
    left = F.coalesce("left", F.lit(plan.catalog.time.timestamp())).alias("left")
    gone = previous.select("item_id", left).join(today, "item_id", "left_anti")
    if events is not None:
        lately = F.col("left") >= (plan.as_of - LATE).timestamp()
        gone = gone.where(lately).unionByName(
            gone.where(~lately).join(events, "item_id", "left_semi")
        )
    # Filter columns stay null, since these items are never returned.
    features = [
        _if_same_length(each, listed) if each.role is Role.VECTOR else column(each.stored)
        for each in input_columns(listed.columns)
        if each.stored in previous.columns and each.role is not Role.FILTER
    ]
    departed = previous.join(gone, "item_id", "left_semi").select("item_id", *features, left)
    departed = departed.persist().withColumn("listed", F.lit(False))
    return today.unionByName(departed, allowMissingColumns=True)


def _if_same_length(vector: InputColumn, listed: DataFrame) -> Column:
    """A departed item's vector is of no use once today's vectors have another length."""
    values = column(vector.stored)
    today = listed.select(F.array_size(values)).dropna().first()
    fits = F.array_size(values) == F.lit(today[0] if today else None)
    return F.when(fits, values).alias(vector.stored)
