"""Write the `sequences` table with Spark. `sequences` has its columns."""

from collections.abc import Collection

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from twotower.columns import Role, input_columns
from twotower.spark import column
from twotower.store.folder import Folder
from twotower.version.key_order import in_key_order, key_of, part_count
from twotower.version.sequences import Holdout

PART_EVENTS = 2_000_000
# A user's id puts them, for good, into one of a hundred groups. These ranges are part of the
# format: were they to change, the gate would judge the live version on events that it trained on.
HOLDOUT_GROUPS = {Holdout.GATE: (0, 4), Holdout.EARLY_STOPPING: (5, 9), Holdout.RANKER: (10, 19)}


def write_sequences(
    events: DataFrame,
    users: DataFrame | None,
    holdouts: Collection[Holdout],
    event_count: int,
    folder: Folder,
) -> int:
    """Return the number of users.

    `events` has user_id, item_id, row (null for an unknown item), time, new and the context.
    A user of one of the `holdouts` holds out all the events of their last timestamp.
    """
    context = [each.stored for each in input_columns(events.columns, Role.CONTEXT)]
    # Events with equal times are put in an arbitrary order, so that there is none to learn.
    tie_breaker = F.xxhash64("user_id", "item_id", "time")
    event = F.struct("time", tie_breaker, "row", "new", *map(column, context))
    # A re-embed may list an item that is unknown tonight, and must then know who has had it.
    unmatched_key = F.when(F.isnull("row"), key_of("item_id"))
    grouped = (
        events.dropna(subset=["user_id", "item_id"])
        .groupBy("user_id")
        .agg(
            F.sort_array(F.collect_list(F.when(F.isnotnull("row"), event))).alias("events"),
            # Over unmatched events too: what is held out must not depend on the catalogue.
            F.max("time").alias("last_time"),
            F.array_sort(F.collect_set(unmatched_key)).alias("unmatched"),
        )
    )
    attributes = []
    if users is not None:
        grouped = grouped.join(users, "user_id", "full_outer")
        attributes = [column(each.stored) for each in input_columns(users.columns)]

    def of_each_event(field: str) -> Column:
        return F.coalesce(F.col("events").getField(field), F.array())

    holdout = _holdout(holdouts)
    last_basket = F.filter(of_each_event("time"), lambda time: time == F.col("last_time"))
    sequences = grouped.select(
        key_of("user_id").alias("key"),
        "user_id",
        of_each_event("row").alias("items"),
        of_each_event("time").alias("times"),
        of_each_event("new").alias("new"),
        F.coalesce("unmatched", F.array()).alias("strays"),
        holdout.alias("holdout"),
        F.when(holdout.isNotNull(), F.size(last_basket)).otherwise(0).alias("held"),
        *(of_each_event(name).alias(name) for name in context),
        *attributes,
    )
    written = Observation()
    ordered = in_key_order(sequences, "user_id", part_count(sequences, event_count, PART_EVENTS))
    ordered.observe(written, F.count("*").alias("users")).write.parquet(folder.spark)
    return int(written.get["users"])


def _holdout(holdouts: Collection[Holdout]) -> Column:
    group = F.pmod(key_of("user_id"), 100)
    return F.coalesce(*(F.when(group.between(*HOLDOUT_GROUPS[h]), h.value) for h in holdouts))
