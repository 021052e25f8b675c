"""The gate's checks for a bad export: sharp shifts from what the live version was built on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from twotower.store.records import Check, Facts, Manifest
from twotower.times import iso

DAY, WEEK = 24, 168
HOUR = 3_600_000_000
# Counts below this move by chance alone.
FEW = 10


def catalog_shifts(new: Facts, live: Facts, retyped: set[str], limit: float) -> list[Check]:
    """`retyped` has the columns whose type the config has changed."""
    lost = live["items"] - new["items"]
    size = Check(
        name="catalogue size",
        passed=lost <= max(limit * live["items"], FEW),
        message=f"{new['items']:,} items; the live version has {live['items']:,}",
    )
    return [
        size,
        _columns("filled columns", "filled", new, live, limit),
        # A flag such as "on sale" moves freely; only its near-disappearance is suspect.
        _columns("filter columns", "true", new, live, 1),
        _filter_types(new, live, retyped),
        _left_out(new, live, limit),
    ]


def history(new: Manifest, live: Manifest, known: np.ndarray, limit: float) -> Check:
    """An export of the last days only, or with other user ids, can pass every check of recall.

    `known` says which of a sample of the live version's users with events are still there.
    """
    ours, theirs = new.facts["prepare"], live.facts["prepare"]
    # A log that keeps a fixed number of days rightly loses those that have passed since.
    passed = (new.plan.as_of - live.plan.as_of).total_seconds() * 1e6
    allowed = limit + passed / max(1, theirs["last_time"] - theirs["first_time"])
    counts = (theirs["events"], ours["events"]), (len(known), int(known.sum()))
    return Check(
        name="history",
        passed=all(before - now <= max(allowed * before, FEW) for before, now in counts),
        message=f"{ours['events']:,} events, and {known.sum():,} of a sample of {len(known):,} "
        f"users of the live version, which has {theirs['events']:,} events",
    )


def _filter_types(new: Facts, live: Facts, retyped: set[str]) -> Check:
    """One stray word makes a yes/no column text, and every request that filters on it an error."""
    changed = [
        f"{column.partition(':')[2]} holds {kind} values; in the live version {before}"
        for column, kind in _kinds(new).items()
        if (before := _kinds(live).get(column, kind)) != kind
        and column.partition(":")[2] not in retyped
    ]
    return Check(name="filter types", passed=not changed, message="; ".join(changed) or "unchanged")


def _kinds(facts: Facts) -> dict[str, str]:
    """A list of text is filtered just as text is."""
    types = facts["types"].items()
    return {c: kind.replace("array<string>", "string") for c, kind in types if facts["filled"][c]}


def _columns(name: str, measure: str, new: Facts, live: Facts, limit: float) -> Check:
    fallen = [
        f"{column.partition(':')[2]} is {measure} for {share:.1%} of items; "
        f"in the live version for {before:.1%}"
        for column, share in new[measure].items()
        if (before := live[measure].get(column, 0)) - share > limit
        or (before >= 0.02 and share < before / 10)
    ]
    message = "; ".join(dict.fromkeys(fallen)) or "none fell sharply"
    return Check(name=name, passed=not fallen, message=message)


def _left_out(new: Facts, live: Facts, limit: float) -> Check:
    def shares(facts: Facts) -> tuple[float, float]:
        left_out = sum(facts["left_out"].values())
        unlisted = 1 - facts["events_on_listed"] / facts["events"]
        return left_out / (facts["events"] + left_out), unlisted

    (out, unlisted), (live_out, live_unlisted) = shares(new), shares(live)
    # Withdrawing a fifth of the items may well withdraw far more than a fifth of the events.
    return Check(
        name="rows left out",
        passed=out - live_out <= limit / 2 and unlisted - live_unlisted <= 3 * limit,
        message=f"{out:.1%} of events are left out, and {unlisted:.1%} are on items no longer "
        f"listed; in the live version {live_out:.1%} and {live_unlisted:.1%}",
    )


@dataclass
class Activity:
    """How many users were active in each hour of a version's last weeks. Hours count from 1970."""

    users: dict[int, int]
    first: int
    last: int
    as_of: int

    @classmethod
    def of(cls, manifest: Manifest) -> "Activity":
        facts = manifest.facts["prepare"]
        return cls(
            {int(hour): users for hour, users in facts["activity"].items()},
            facts["first_time"] // HOUR,
            facts["last_time"] // HOUR,
            int(manifest.plan.as_of.timestamp() // 3600),
        )

    def between(self, start: int, end: int) -> int:
        return sum(self.users.get(hour, 0) for hour in range(start, end))

    def like_days(self, end: int) -> list[int]:
        """The ends of this log's last four days of the same weekday as the one before `end`."""
        latest = end - WEEK * max(1, -((self.as_of - end) // WEEK))
        return [e for e in range(latest, latest - 4 * WEEK, -WEEK) if e - DAY >= self.first]

    def quietest(self, end: int) -> int:
        return min((self.between(e - DAY, e) for e in self.like_days(end)), default=0)

    def tail_share(self, end: int, hours: int) -> float:
        """The least share of such a day that its last hours have had."""
        tails = [
            (self.between(e - hours, e), self.between(e - DAY, e)) for e in self.like_days(end)
        ]
        return min((tail / day if tail >= FEW else 0 for tail, day in tails), default=0)


def missing_share(log: Activity, end: int, usual: Activity) -> float:
    """How much of the day before `end` is missing, by its own weekday, so weekends are ordinary."""
    if (quietest := usual.quietest(end)) < FEW:
        return 0
    cut_short = usual.tail_share(end, min(DAY, max(0, end - log.last - 1)))
    return max(cut_short, 1 - 2 * log.between(end - DAY, end) / quietest)


def last_day(new: Activity, earlier: Iterable[Activity], limit: float) -> Check:
    """`earlier` is the live version and those before it.

    Exports lag. The whole days that all of theirs lacked are not expected, and the day before may
    lack as much as theirs did; a day that the shop was shut shows no lag.

    Two days are tried: the one that ends at the live version's time of day, and the last whole
    UTC day, which is the only one that hourly runs ever move.
    """
    logs = list(earlier)
    late = min(log.as_of - log.last - 1 for log in logs) // DAY * DAY
    new, live, *before = (replace(log, as_of=log.as_of - late) for log in (new, *logs))
    lagging = next((log for log in (live, *before) if log.as_of - log.last <= DAY), live)
    whole_days = (new.as_of - live.as_of + 2) // DAY * DAY
    days = [
        (min(new.as_of, live.as_of + whole_days), live.as_of),
        (new.as_of // DAY * DAY, live.as_of // DAY * DAY),
    ]
    for end, live_end in days:
        its_end = lagging.as_of - (live.as_of - live_end)
        lag = live.tail_share(end, min(DAY, max(0, its_end - lagging.last - 1)) % DAY)
        allowed = limit + max(lag, missing_share(live, live_end, live))
        # Whatever was forced through before, a whole day with nothing is never the usual lag.
        stalled = end > live_end and new.last < end - DAY and live.quietest(end) >= FEW
        if refused := stalled or missing_share(new, end, live) > allowed:
            break
    return Check(
        name="last day",
        passed=not refused,
        message=f"{new.between(end - DAY, end):,} active user-hours in the day before "
        f"{_time(end)}, and the last event is before {_time(new.last + 1)}; "
        f"that weekday has had at least {live.quietest(end):,}",
    )


def _time(hour: int) -> str:
    return iso(datetime.fromtimestamp(hour * 3600, UTC))
