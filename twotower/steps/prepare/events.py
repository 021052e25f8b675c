"""Match the events to the catalogue's rows, and count what is kept and what is left out."""

from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twotower.spark import column
from twotower.times import DAY, to_micros
from twotower.version.sequences import EVENT_COLUMNS, Sequences
from twotower.version.stats import DUPLICATE, GUEST, DayStats, EventStats

RECENT_DAYS = 366  # whose rows are counted one day at a time, for the gate


def trained_events(sequences: DataFrame, catalog: DataFrame) -> DataFrame:
    """The events that an earlier version trained on, from its tables: user_id, item_id, time."""
    return (
        sequences.select("user_id", *EVENT_COLUMNS)
        .mapInArrow(_not_held_out, "user_id string, row int, time long")
        .join(catalog.select("row", "item_id"), "row", "inner")
        .select("user_id", "item_id", "time")
        .distinct()
    )


def _not_held_out(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for sequences in map(Sequences, batches):
        events = sequences.events()
        user_ids = sequences.user_ids.take(events.users)
        columns = {"user_id": user_ids, "row": events.items, "time": events.times}
        yield pa.record_batch(columns).filter(~events.held_out)


def distinct_events(events: DataFrame) -> DataFrame:
    """One row for all that agree in every column that is read, with their number as `copies`."""
    return events.groupBy(*map(column, events.columns)).agg(F.count("*").alias("copies"))


def of_people(rows: DataFrame, guests: list[str]) -> DataFrame:
    """The rows that have an item, a named type, and a user who is one person."""
    needed: list[str] = [name for name in ("user_id", "item_id", "type") if name in rows.columns]
    return rows.dropna(subset=needed).where(~F.col("user_id").isin(guests))


def match_events(events: DataFrame, catalog: DataFrame, trained: DataFrame | None) -> DataFrame:
    """Add each event's `row` (null for an unknown item), `listed`, and `new` to training."""
    matched = events.join(catalog.select("item_id", "row", "listed"), "item_id", "left")
    if trained is None:
        return matched.withColumn("new", F.lit(True))
    known = trained.withColumn("known", F.lit(True))
    matched = matched.join(known, ["user_id", "item_id", "time"], "left")
    return matched.withColumn("new", F.isnull("known")).drop("known")


def describe_events(
    matched: DataFrame, as_of: datetime, guests: list[str], unnamed_types: dict[str, int]
) -> EventStats | None:
    """None if no event has both a user and a listed item."""
    has_user, has_item = F.isnotnull("user_id"), F.isnotnull("item_id")
    has_type = F.isnotnull("type") if "type" in matched.columns else F.lit(True)
    is_guest = has_user & has_item & has_type & F.col("user_id").isin(guests)
    kept = has_user & has_type & ~is_guest & F.isnotnull("row")
    unusable = ~kept & ~is_guest
    left_out = {
        "no user": ~has_user,
        "no item": has_user & ~has_item,
        "item never in the catalogue": has_user & has_item & has_type & unusable,
    }
    if "type" in matched.columns:
        left_out["type not in [events] types"] = has_user & has_item & ~has_type
    left_out[GUEST] = is_guest
    rows_left_out = {reason: F.when(test, F.col("copies")) for reason, test in left_out.items()}
    rows_left_out[DUPLICATE] = F.when(kept, F.col("copies") - 1)
    day = F.floor(F.col("time") / DAY)
    recent_day = F.when(day >= to_micros(as_of) // DAY - RECENT_DAYS, day)
    days = (
        matched.groupBy(recent_day.alias("day"))  # all earlier days make one group, of null
        .agg(
            F.count_if(kept).alias("events"),
            F.count_if(unusable).alias("unusable"),
            F.count_if(kept & F.col("listed")).alias("listed"),
            *(F.sum(rows).alias(reason) for reason, rows in rows_left_out.items()),
            F.min(F.when(kept, F.col("time"))).alias("first"),
            F.max(F.when(kept, F.col("time"))).alias("last"),
        )
        .orderBy("day")
        .collect()
    )
    busy = [day for day in days if day["events"]]
    if not any(day["listed"] for day in busy):
        return None
    return EventStats(
        count=sum(day["events"] for day in busy),
        on_listed_items=sum(day["listed"] for day in busy),
        left_out={reason: sum(day[reason] or 0 for day in days) for reason in rows_left_out},
        guests=guests,
        unnamed_types=unnamed_types,
        first_time=min(day["first"] for day in busy),
        last_time=max(day["last"] for day in busy),
        days={
            day["day"]: DayStats(rows=rows, unusable=day["unusable"])
            for day in days
            if day["day"] is not None and (rows := day["events"] + day["unusable"])
        },
    )
