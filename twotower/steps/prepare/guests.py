"""Ids that are not one person, such as the id of every guest checkout, or a bot's.

Their events are no history of anyone's, so they are left out like events with no user.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

# Such an id has more events than each of these three.
MIN_EVENTS = 500
MIN_TIMES_MEAN = 100  # as a multiple of the mean user's events
MIN_SHARE = 0.05  # of the log, but CERTAIN_EVENTS are enough in a log of any size
CERTAIN_EVENTS = 20_000
MAX_GUESTS = 100


def most_events_of_a_person(events: float, users: int) -> float:
    """The mean protects the users of a log in which everyone is heavy, and the share protects a
    large customer among many small ones.
    """
    return max(MIN_EVENTS, MIN_TIMES_MEAN * events / users, min(MIN_SHARE * events, CERTAIN_EVENTS))


def find_guests(rows: DataFrame, named: list[str] | None) -> list[str]:
    """The ids that the config names, then those with more events than a person has, busiest first.

    An empty list in the config means that there are none. `rows` are distinct, with their `copies`.
    """
    if named == []:
        return []
    named = named or []
    # Copies count: in a log of dates, a bot's events are mostly copies of each other.
    counts = (
        rows.where(F.isnotnull("user_id") & ~F.col("user_id").isin(named))
        .groupBy("user_id")
        .agg(F.sum("copies").alias("count"), F.min("copies").alias("fewest"))
    )
    total, users, most, deliveries = counts.agg(
        F.sum("count"), F.count("*"), F.max("count"), F.median("fewest")
    ).collect()[0]
    if not users:
        return named
    # If most users have every row twice, the whole log was delivered twice.
    limit = deliveries * most_events_of_a_person(total / deliveries, users)
    if most <= limit:
        return named
    found = counts.where(F.col("count") > limit).orderBy(F.desc("count"), "user_id")
    return named + [row["user_id"] for row in found.head(MAX_GUESTS)]
