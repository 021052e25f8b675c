"""Where the log is cut, and the events after the cut, for a sample of the users."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from twotower.config import Config
from twotower.errors import InputError
from twotower.evaluation.holdout import HeldOutUser, ListRules, held_out_user
from twotower.serving.version import Version
from twotower.spark import session
from twotower.steps.plan import input_files
from twotower.steps.prepare.inputs import read_events
from twotower.store.folder import Folder
from twotower.times import DAY, EPOCH, HOUR, MICROSECOND, iso
from twotower.version.influence import MAX_USER_EVENTS
from twotower.version.key_order import key_of
from twotower.version.users import History

SECOND = 1_000_000
MAX_DEFAULT_DAYS = 14
SAMPLED_USERS = 20_000
"""Of those with hidden events, by the hash of their id. Those with no history drop out later."""


@dataclass(frozen=True)
class Hidden:
    days: float
    start: datetime
    last_event: datetime
    events: int
    new_users: int
    sample: pa.Table
    """user_id, and as `events` a list of time, item_id and type, for users with earlier events."""
    is_everyone: bool

    def users(self, version: Version, rules: ListRules) -> list[HeldOutUser]:
        """Those who have a history in the version, and a target."""
        lists = self.sample["events"].combine_chunks()
        events = lists.flatten()
        ids = events.field("item_id").dictionary_encode()
        rows = version.items.rows(ids.dictionary.to_pylist())[ids.indices.to_numpy()]
        flat = History(rows, events.field("time").to_numpy(), types=events.field("type").to_numpy())
        bounds = lists.offsets.to_numpy()
        users = []
        for number, user_id in enumerate(self.sample["user_id"].to_pylist()):
            own = np.arange(bounds[number], bounds[number + 1])
            past, later = version.users.find(user_id), flat.take(own[rows[own] >= 0])
            if past and len(past.rows) and len(later.rows):
                users.append(held_out_user(user_id, past, later, rules, context={}))
        return [user for user in users if len(user.targets)]

    def share_unlisted(self, version: Version, rules: ListRules) -> float:
        """Of the sample's events, those on an item that no list can hold."""
        counts = self.sample["events"].combine_chunks().flatten().field("item_id").value_counts()
        rows = version.items.rows(counts.field("values").to_pylist())
        return float(np.average((rows < 0) | ~rules.listed[rows], weights=counts.field("counts")))


def default_days(span: int) -> float:
    """A tenth of a span of microseconds, in whole days or else whole hours."""
    unit = DAY if span >= 10 * DAY else HOUR
    return min(MAX_DEFAULT_DAYS, max(1, round(span / 10 / unit)) * unit / DAY)


def hide(config: Config, days: float | None, as_of: datetime, scratch: Folder) -> Hidden:
    # The window counts back from a build's as-of, and where that lies is what is found here.
    source = config.events.model_copy(update={"window_days": None})
    files = input_files(config, source, as_of)
    spark = session(config.spark, sum(file.size for file in files))
    events, _ = read_events(spark, source, files, as_of, scratch)
    if not source.type:
        events = events.withColumn("type", F.lit(0).cast("byte"))
    events = events.select("user_id", "time", "item_id", "type").dropna()

    # A few events with a broken date, such as 1970, must not make the log look long.
    summary = events.agg(F.min("time"), F.percentile_approx("time", 0.001), F.max("time"))
    first, early, last = summary.collect()[0]
    if last is None:
        raise InputError(
            f"{source.name}: no event has a user, an item and, with [events] types, one of those.\n"
            "Check that [events] names the right columns."
        )
    days = days or default_days(last - early)
    if days * DAY > last - first - SECOND:
        raise InputError(
            f"{source.name}: its events run from {iso(_moment(first))} to {iso(_moment(last))}, "
            f"so hiding {days:g} days leaves none to build on.\nGive a smaller --days."
        )
    start = (last - round(days * DAY)) // SECOND * SECOND + SECOND

    users = _by_user(events, start).persist()
    try:
        totals = users.agg(F.sum("count"), F.count_if("is_known"), F.count_if(~F.col("is_known")))
        count, known, new = totals.collect()[0]
        known_users = users.where("is_known").orderBy(key_of("user_id"), "user_id")
        sample = known_users.limit(SAMPLED_USERS).select("user_id", "events").toArrow()
    finally:
        users.unpersist()
    return Hidden(
        days, _moment(start), _moment(last), count or 0, new, sample, known <= SAMPLED_USERS
    )


def _by_user(events: DataFrame, start: int) -> DataFrame:
    """A row for each user who has hidden events."""
    is_hidden = F.col("time") >= start
    hidden = F.collect_set(F.when(is_hidden, F.struct("time", "item_id", "type")))
    return (
        events.groupBy("user_id")
        .agg(
            F.slice(F.array_sort(hidden), 1, MAX_USER_EVENTS).alias("events"),
            F.count_if(is_hidden).alias("count"),
            F.bool_or(~is_hidden).alias("is_known"),
        )
        .where(F.col("count") > 0)
    )


def _moment(micros: int) -> datetime:
    return EPOCH + micros * MICROSECOND
