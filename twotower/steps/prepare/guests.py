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


def most_events_of_a_person(events: int, users: int) -> float:
    """The mean protects the users of a log in which everyone is heavy, and the share protects a
    large customer among many small ones.
    """
    return max(MIN_EVENTS, MIN_TIMES_MEAN * events / users, min(MIN_SHARE * events, CERTAIN_EVENTS))


def find_guests(events: DataFrame) -> list[str]:
    """The ids with more events than a person has, the busiest first."""
    counts = events.dropna(subset="user_id").groupBy("user_id").count()
    total, users, most = counts.agg(F.sum("count"), F.count("*"), F.max("count")).collect()[0]
    if not users or most <= (limit := most_events_of_a_person(total, users)):
        return []
    found = counts.where(F.col("count") > limit).orderBy(F.desc("count"), "user_id")
    return [row["user_id"] for row in found.head(MAX_GUESTS)]
