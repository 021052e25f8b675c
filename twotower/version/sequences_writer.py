"""Write the `sequences` table with Spark. `sequences` has its columns."""

from collections.abc import Collection

from pyspark.sql import Column, DataFrame, Observation, Window
from pyspark.sql import functions as F

from twotower.columns import Role, input_columns
from twotower.event_types import EventTypes
from twotower.spark import column
from twotower.store.folder import Folder
from twotower.version.key_order import in_key_order, key_of, part_count
from twotower.version.sequences import Holdout

PART_EVENTS = 2_000_000
# A user's id puts them, for good, into one of a hundred groups. These ranges are part of the
# format: were they to change, the gate would judge the live version on events that it trained on.
HOLDOUT_GROUPS = {Holdout.GATE: (0, 4), Holdout.EARLY_STOPPING: (5, 9), Holdout.RANKER: (10, 19)}
# In a small log, five groups are too few users for a verdict. There the gate also takes the users
# with a history from some spare groups, until it has about WANTED_GATE_HOLDOUT.
FIRST_SPARE_GROUP, SPARE_GROUPS = 20, 20
WANTED_GATE_HOLDOUT = 150
SMALL_LOG_EVENTS = 2_000_000


def write_sequences(
    events: DataFrame,
    users: DataFrame | None,
    holdouts: Collection[Holdout],
    event_count: int,
    folder: Folder,
    types: EventTypes,
) -> int:
    """Return the number of users.

    `events` has user_id, item_id, row (null for an unknown item), time, new, the context, and if
    there are `types`, type (null for one that is left out). A user of one of the `holdouts` holds
    out all the events from the timestamp of their last one with a weight over 0.
    """
    context = [each.stored for each in input_columns(events.columns, Role.CONTEXT)]
    # Events with equal times are put in an arbitrary order, so that there is none to learn.
    tie_breaker = F.xxhash64("user_id", "item_id", "time")
    typed, target_time = [], F.col("time")
    if types:
        weight = F.lit(types.weights.tolist())[F.col("type").cast("int")].cast("float")
        events = events.dropna(subset="type").withColumn("weight", weight)
        typed, target_time = ["type", "weight"], F.when(F.col("weight") > 0, target_time)
    event = F.struct("time", tie_breaker, "row", "new", *typed, *map(column, context))
    # A re-embed may list an item that is unknown tonight, and must then know who has had it.
    stray = F.when(F.isnull("row"), F.struct(key_of("item_id").alias("key"), *typed))
    grouped = (
        events.dropna(subset=["user_id", "item_id"])
        .groupBy("user_id")
        .agg(
            F.sort_array(F.collect_list(F.when(F.isnotnull("row"), event))).alias("events"),
            # Over unmatched events too: what is held out must not depend on the catalogue.
            F.max(target_time).alias("last_time"),
            F.array_sort(F.collect_set(stray)).alias("unmatched"),
        )
    )
    grouped = grouped.withColumn(
        "is_spare", _in_spare_group() if event_count < SMALL_LOG_EVENTS else F.lit(False)
    )
    attributes = []
    if users is not None:
        grouped = grouped.join(users, "user_id", "full_outer")
        attributes = [column(each.stored) for each in input_columns(users.columns)]

    def of_each_event(field: str) -> Column:
        return F.coalesce(F.col("events").getField(field), F.array())

    def of_each_stray(field: str) -> Column:
        return F.coalesce(F.col("unmatched").getField(field), F.array())

    type_columns = [
        of_each_event("type").alias("types"),
        of_each_event("weight").alias("weights"),
        of_each_stray("type").alias("stray_types"),
    ]
    holdout = _holdout(holdouts)
    held_out = F.filter(of_each_event("time"), lambda time: time >= F.col("last_time"))
    sequences = grouped.select(
        key_of("user_id").alias("key"),
        "user_id",
        of_each_event("row").alias("items"),
        of_each_event("time").alias("times"),
        of_each_event("new").alias("new"),
        of_each_stray("key").alias("strays"),
        *(type_columns if types else ()),
        holdout.alias("holdout"),
        F.when(holdout.isNotNull(), F.size(held_out)).otherwise(0).alias("held"),
        *(of_each_event(name).alias(name) for name in context),
        *attributes,
    )
    written = Observation()
    ordered = in_key_order(sequences, "user_id", part_count(sequences, event_count, PART_EVENTS))
    ordered.observe(written, F.count("*").alias("users")).write.parquet(folder.spark)
    return int(written.get["users"])


def _holdout(holdouts: Collection[Holdout]) -> Column:
    fixed = (F.when(_group().between(*HOLDOUT_GROUPS[h]), h.value) for h in holdouts)
    return F.coalesce(*fixed, F.when(F.col("is_spare"), Holdout.GATE.value))


def _in_spare_group() -> Column:
    """600 users with a history need 25 groups, so 20 spare ones. From 3,000 users, none.

    Groups are taken in a fixed order, so a growing log only ever gives some back to training.
    """
    has_history = F.get(F.col("events").getField("time"), 0) < F.col("last_time")
    users = F.count_if(has_history).over(Window.partitionBy())
    first, last = HOLDOUT_GROUPS[Holdout.GATE]
    needed = F.ceil(100 * WANTED_GATE_HOLDOUT / F.greatest(users, F.lit(1))) - (last - first + 1)
    spare = _group() - FIRST_SPARE_GROUP
    return has_history & (spare >= 0) & (spare < F.least(needed, F.lit(SPARE_GROUPS)))


def _group() -> Column:
    return F.pmod(key_of("user_id"), 100)
