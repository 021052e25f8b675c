"""Each user's events in order, with the held-out ones marked."""

from datetime import datetime

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from twotower.spark import column
from twotower.steps.prepare.order import in_key_order, part_count
from twotower.store.folder import Folder
from twotower.store.records import Facts

PART_EVENTS = 2_000_000
HOUR = 3_600_000_000
ACTIVITY_HOURS = 36 * 24
# Each user falls, for good, into one of a hundred groups. Were these ranges to change, the gate
# would judge the live version on events that it trained on.
HOLDOUTS = {"gate": (0, 4), "stop": (5, 9), "rank": (10, 19)}


def trained_events(sequences: DataFrame, catalog: DataFrame) -> DataFrame:
    """The events that an earlier version trained on: user_id, item_id, time."""
    trained = F.slice(F.arrays_zip("items", "times"), 1, F.size("items") - F.col("held"))
    return (
        sequences.select("user_id", F.inline(trained))
        .join(catalog.select(F.col("row").alias("items"), "item_id"), "items", "inner")
        .select("user_id", "item_id", F.col("times").alias("time"))
        .distinct()
    )


def match_events(events: DataFrame, catalog: DataFrame, trained: DataFrame | None) -> DataFrame:
    """Add each event's `row` (null for an unknown item), `listed` and `new`."""
    matched = events.join(catalog.select("item_id", "row", "listed"), "item_id", "left")
    if trained is None:
        return matched.withColumn("new", F.lit(True))
    known = trained.withColumn("known", F.lit(True))
    matched = matched.join(known, ["user_id", "item_id", "time"], "left")
    return matched.withColumn("new", F.isnull("known")).drop("known")


def describe_events(matched: DataFrame, as_of: datetime) -> Facts:
    """Count what is kept and left out, and the users active in each of the last weeks' hours."""
    has_user, has_item = F.isnotnull("user_id"), F.isnotnull("item_id")
    kept = has_user & F.isnotnull("row")
    hour = F.floor(F.col("time") / HOUR)
    recent = F.when(hour >= as_of.timestamp() // 3600 - ACTIVITY_HOURS, hour)
    hours = (
        matched.groupBy(recent.alias("hour"))
        .agg(
            F.count_if(kept).alias("events"),
            F.count_if(kept & F.col("listed")).alias("listed"),
            F.count_if(~has_user).alias("no user"),
            F.count_if(has_user & ~has_item).alias("no item"),
            F.count_if(has_user & has_item & ~kept).alias("item never in the catalogue"),
            F.min(F.when(kept, F.col("time"))).alias("first"),
            F.max(F.when(kept, F.col("time"))).alias("last"),
            F.approx_count_distinct(F.when(kept, F.col("user_id")), 0.1).alias("users"),
        )
        .orderBy("hour")
        .collect()
    )
    reasons = ("no user", "no item", "item never in the catalogue")
    busy = [hour for hour in hours if hour["events"]]
    return {
        "events": sum(hour["events"] for hour in busy),
        "events_on_listed": sum(hour["listed"] for hour in busy),
        "left_out": {reason: sum(hour[reason] for hour in hours) for reason in reasons},
        "first_time": min((hour["first"] for hour in busy), default=None),
        "last_time": max((hour["last"] for hour in busy), default=None),
        "activity": {str(h["hour"]): h["users"] for h in busy if h["hour"] is not None},
    }


def write_sequences(
    matched: DataFrame, users: DataFrame | None, holdouts: list[str], events: int, folder: Folder
) -> Facts:
    context = [name for name in matched.columns if name.startswith("context:")]
    # Equal times get an order of their own for each user, so that there is none to learn.
    shuffled = F.xxhash64("user_id", "item_id", "time")
    event = F.struct("time", shuffled, "row", "new", *map(column, context))
    # A re-embed may list an item that is unknown tonight, and must know who has had it.
    stray = F.when(F.isnull("row") & F.isnotnull("item_id"), F.xxhash64("item_id"))
    grouped = (
        matched.where(F.isnotnull("user_id"))
        .groupBy("user_id")
        .agg(
            F.sort_array(F.collect_list(F.when(F.isnotnull("row"), event))).alias("events"),
            # Over unmatched events too: what is held out must not depend on the catalogue.
            F.max("time").alias("last"),
            F.array_sort(F.collect_set(stray)).alias("strays"),
        )
        .where(F.size("events") > 0)
    )
    attributes = []
    if users is not None:
        grouped = grouped.join(users, "user_id", "full_outer")
        attributes = [column(name) for name in users.columns if name != "user_id"]

    def each(field: str) -> Column:
        return F.coalesce(F.col("events").getField(field), F.array())

    holdout = _holdout(holdouts)
    last = F.size(F.filter(each("time"), lambda time: time == F.col("last")))
    sequences = grouped.select(
        F.xxhash64("user_id").alias("key"),
        "user_id",
        each("row").alias("items"),
        each("time").alias("times"),
        each("new").alias("new"),
        F.coalesce("strays", F.array()).alias("strays"),
        holdout.alias("holdout"),
        F.when(holdout.isNotNull(), last).otherwise(0).alias("held"),
        *(each(name).alias(name) for name in context),
        *attributes,
    )
    written = Observation()
    ordered = in_key_order(sequences, "user_id", part_count(sequences, events, PART_EVENTS))
    ordered.observe(written, F.count("*").alias("users")).write.parquet(folder.spark)
    return dict(written.get)


def _holdout(names: list[str]) -> Column:
    group = F.pmod(F.xxhash64("user_id"), 100)
    return F.coalesce(*(F.when(group.between(*HOLDOUTS[name]), name) for name in names))
