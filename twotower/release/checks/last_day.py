"""The check that the log's last day is complete, by the usual traffic of that weekday.

Every time in this file is a whole hour, counted from 1970.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from twotower.release.checks.inputs import FEW
from twotower.times import HOUR, iso, to_micros
from twotower.version.manifest import Manifest
from twotower.version.verdict import Check

DAY, WEEK = 24, 168
EARLY_START = 2  # a run that starts up to this much earlier than yesterday's is still a day later
WEEKS = 4  # of the same weekday, to compare a day with


@dataclass
class HourlyUsers:
    """How many users were active in each hour of a version's last weeks."""

    users: dict[int, int]
    first: int
    """The hour of the log's first event."""
    last: int
    as_of: int

    @classmethod
    def of(cls, manifest: Manifest) -> "HourlyUsers":
        events, as_of = manifest.stats.prepare.events, to_micros(manifest.plan.as_of)
        hours = (time // HOUR for time in (events.first_time, events.last_time, as_of))
        return cls(events.users_by_hour, *hours)

    def between(self, start: int, end: int) -> int:
        return sum(self.users.get(hour, 0) for hour in range(start, end))

    def same_weekdays(self, end: int) -> list[int]:
        """The ends of this log's last days that lie whole weeks before the day ending at `end`."""
        latest = end - WEEK * max(1, -((self.as_of - end) // WEEK))
        return [e for e in range(latest, latest - WEEKS * WEEK, -WEEK) if e - DAY >= self.first]

    def quietest(self, end: int) -> int:
        """The traffic of the quietest of those days."""
        return min((self.between(e - DAY, e) for e in self.same_weekdays(end)), default=0)

    def share_in_last_hours(self, end: int, hours: int) -> float:
        """The smallest share of one of those days' traffic that came in its last hours."""
        shares = []
        for e in self.same_weekdays(end):
            tail = self.between(e - hours, e)
            shares.append(tail / self.between(e - DAY, e) if tail >= FEW else 0)
        return min(shares, default=0)


def missing_share(log: HourlyUsers, end: int, usual: HourlyUsers) -> float:
    """How much of the day before `end` is missing: it stops early, or is under half as busy."""
    if (quietest := usual.quietest(end)) < FEW:
        return 0
    cut_short = usual.share_in_last_hours(end, min(DAY, max(0, end - log.last - 1)))
    return max(cut_short, 1 - 2 * log.between(end - DAY, end) / quietest)


def last_day(new: HourlyUsers, earlier: Iterable[HourlyUsers], limit: float) -> Check:
    """`earlier` is the live version and those before it.

    Input often arrives late, and a constant delay is accepted. Input that has stopped is not.
    Say that the log has always ended 26 hours before the as-of. Then every as-of is moved back by
    the whole day, and the day before it may lack what its last 2 hours usually hold, plus `limit`.
    """
    logs = list(earlier)
    # The whole days by which every earlier log was late are not expected of this one either.
    delay = min(log.as_of - log.last - 1 for log in logs) // DAY * DAY
    new, live, *before = (replace(log, as_of=log.as_of - delay) for log in (new, *logs))
    # The remaining hours of delay are read from the newest log that has events in its last day.
    # In another, such as one that ends on a holiday, the gap is no delay.
    open_day = next((log for log in (live, *before) if log.as_of - log.last <= DAY), live)
    whole_days = (new.as_of - live.as_of + EARLY_START) // DAY * DAY
    # Two days are tried, each beside the live version's own: the day that ends at the live
    # version's time of day, and the last whole UTC day, which is the one that hourly runs move.
    ends = [
        (min(new.as_of, live.as_of + whole_days), live.as_of),
        (new.as_of // DAY * DAY, live.as_of // DAY * DAY),
    ]
    for end, live_end in ends:
        open_day_end = open_day.as_of - (live.as_of - live_end)
        hours_late = min(DAY, max(0, open_day_end - open_day.last - 1)) % DAY
        usually_missing = live.share_in_last_hours(end, hours_late)
        allowed = limit + max(usually_missing, missing_share(live, live_end, live))
        # A whole day with no events is refused even if such a night was forced through before.
        stopped = end > live_end and new.last < end - DAY and live.quietest(end) >= FEW
        if refused := stopped or missing_share(new, end, live) > allowed:
            break
    return Check(
        name="last day",
        passed=not refused,
        message=f"In the day before {_time(end)}, the active users of each hour add up to "
        f"{new.between(end - DAY, end):,}. On that weekday they have been at least "
        f"{live.quietest(end):,}. The last event is before {_time(new.last + 1)}.",
    )


def _time(hour: int) -> str:
    return iso(datetime.fromtimestamp(hour * 3600, UTC))
