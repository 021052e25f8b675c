"""What the checks of the input know about a version."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from twotower.times import DAY, HOUR, to_micros
from twotower.version import files
from twotower.version.ids import keys_of
from twotower.version.plan import Plan
from twotower.version.sample import EventSample, ItemSample, sample_events, sample_items
from twotower.version.stats import Stats
from twotower.version.store import Store

FEW = 10  # counts below this move by chance alone
USUAL_DAYS = 56  # the newest, which show what a day or a week usually holds
STRAY_SHARE = 0.02  # of a usual day's visits


@dataclass(frozen=True)
class Evidence:
    plan: Plan
    stats: Stats
    events: EventSample
    items: ItemSample

    @classmethod
    def of(cls, store: Store, version: str) -> "Evidence":
        folder, manifest = store.fetch(version, [files.CATALOG, files.SEQUENCES])
        return cls(manifest.plan, manifest.stats, sample_events(folder), sample_items(folder))

    def as_read_by(self, other: "Evidence") -> "Evidence":
        """Without the other version's guests, and the types that it does not name."""
        kept = ~np.isin(self.events.users, keys_of(other.stats.prepare.events.guests))
        ours, theirs = self.plan.spec.types, other.plan.spec.types
        if ours and theirs:
            kept &= np.isin(self.events.types, ours.codes(theirs.names))
        return self if kept.all() else replace(self, events=self.events.take(kept))

    @property
    def as_of(self) -> int:
        return to_micros(self.plan.as_of)

    @cached_property
    def hours(self) -> np.ndarray:
        """The hour of each visit, sorted. A visit is a user who was active in an hour.

        A day with next to none is left out: a test order or a wrong clock does not extend a log.
        """
        hours = self.events.visits(HOUR)
        _, day, counts = np.unique(hours // 24, return_inverse=True, return_counts=True)
        return hours[counts[day] >= min(FEW, STRAY_SHARE * np.median(counts[-USUAL_DAYS:]))]

    @property
    def start(self) -> int:
        """When the log begins, to the hour. Like the events' times, it is in epoch microseconds."""
        return int(self.hours[0]) * HOUR

    @property
    def end(self) -> int:
        """The end of the log's last hour."""
        return (int(self.hours[-1]) + 1) * HOUR

    @property
    def last_day(self) -> EventSample:
        return self.events.between(self.end - DAY, self.end)


def date(time: int) -> str:
    return str(np.datetime64(int(time), "us").astype("datetime64[D]"))


def among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `np.isin`, which is many times slower on hashes."""
    return np.asarray(pd.Index(values).isin(others))


def pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One number for each pair of keys, or of a key and a time, by which to find equal pairs."""
    return left * 31 + right
