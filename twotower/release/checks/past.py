"""The checks of the past: what the live version's log holds, tonight's should hold too.

They look for losses only. The live version may be the one that is wrong, so tonight's log may fill
its holes, and may drop what it had too much of, such as a bot's visits.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from twotower.release.checks.evidence import FEW, Evidence, among, date, pairs
from twotower.release.checks.last_day import WEEKEND
from twotower.times import DAY
from twotower.version.sample import EventSample
from twotower.version.verdict import Check


def latest_start(new: Evidence, live: Evidence, shift: float) -> int:
    """When tonight's log has to begin, at the latest.

    A log that keeps a fixed number of days moves its start with the clock. It may be shorter than
    the live version's by `shift`, and as short as `window_days` asks.
    """
    start = live.start + new.as_of - live.as_of + int(shift * (live.end - live.start))
    window = new.plan.spec.towers.events.window_days
    return max(start, new.as_of - window * DAY) if window else start


@dataclass(frozen=True)
class Overlap:
    """The two logs, for the users that both samples cover."""

    new: EventSample
    live: EventSample
    start: int
    """The first whole day that both should hold."""
    end: int

    @classmethod
    def of(cls, new: Evidence, live: Evidence, shift: float) -> "Overlap":
        start = -(-min(new.start, latest_start(new, live, shift)) // DAY) * DAY
        samples = new.events.beside(live.events), live.events.beside(new.events)
        return cls(*samples, max(start, live.start // DAY * DAY), live.end)

    def past(self, events: EventSample) -> EventSample:
        return events.between(self.start, self.end)


def history(new: Evidence, live: Evidence, shift: float) -> Check:
    """Whether the log goes back far enough, even if a long pause has left no day to compare."""
    # Up to its as-of, the live version shows whether a day was lost or had no events anyway.
    latest = max(latest_start(new, live, shift), live.as_of) + WEEKEND * DAY
    return Check(
        name="history",
        passed=new.start <= latest,
        message=f"The log holds {(new.end - new.start) / DAY:,.0f} days, from {date(new.start)}. "
        f"The live version's holds {(live.end - live.start) / DAY:,.0f}, from {date(live.start)}.",
    )


def past_days(both: Overlap, shift: float) -> Check:
    """Whether a day has lost users. One that was unusually busy may fall to the usual."""
    days, before = np.unique(both.past(both.live).visits(DAY), return_counts=True)
    if not len(days):
        return Check(name="past days", passed=None, message="The two logs have no day in common.")
    visits = both.past(both.new).visits(DAY)
    now = visits.searchsorted(days, "right") - visits.searchsorted(days)
    expected = np.minimum(before, np.median(before))
    # In a small log, no single day has enough users to tell.
    all_fell = expected.sum() - now.sum() > max(FEW, shift * expected.sum())
    fell = np.flatnonzero(expected - now > np.maximum(0 if all_fell else FEW, shift * expected))
    message = f"Of the {len(days):,} days that both logs should hold, {len(fell):,} lost users."
    if len(fell):
        day = fell[np.argmax((expected - now)[fell])]
        message += (
            f" On {date(days[day] * DAY)}, {now[day]:,} of the sampled users were active; "
            f"in the live version, {before[day]:,}."
        )
    return Check(name="past days", passed=not len(fell), message=message)


def known_users(both: Overlap, shift: float) -> Check:
    """Whether the past is there under other user ids. Users who were only removed do not count."""
    before, now = pd.unique(both.past(both.live).users), pd.unique(both.past(both.new).users)
    gone, come = (~among(before, both.new.users)).sum(), (~among(now, both.live.users)).sum()
    return Check(
        name="known users",
        passed=bool(min(gone, come) <= max(FEW, shift * len(before))) if len(before) else None,
        message=f"Of {len(before):,} sampled users of the live version, {gone:,} are gone, and "
        f"{come:,} other ids have appeared on the same days.",
    )


def known_items(both: Overlap, shift: float) -> Check:
    """Whether the users of both logs still have the items that they had. Each user counts once."""
    before = both.past(both.live)
    before = before.take(among(before.users, both.new.users))
    lost = ~among(pairs(before.users, before.items), pairs(both.new.users, both.new.items))
    shares = pd.Series(lost).groupby(before.users).mean()
    if len(shares) < FEW:
        return Check(name="known items", passed=None, message="Too few users are in both logs.")
    return Check(
        name="known items",
        passed=bool(shares.mean() <= shift),
        message=f"The {len(shares):,} sampled users who are in both logs have lost "
        f"{shares.mean():.0%} of the item ids in their histories.",
    )


def returning_users(both: Overlap) -> Check:
    """Whether known users still come back. They do not if only the new days have other user ids."""
    users, known = _returning(both.live, both.end - DAY)
    later = both.new.times[both.new.times >= both.end]
    first = int(later.min()) if len(later) else both.end
    new_users = pd.unique(both.new.between(first, first + DAY).users)
    found = among(new_users, both.live.users).sum()
    # A rush of newcomers lowers their share, and a quiet day their number, but neither does both.
    expected = known * min(1, len(new_users) / max(1, users))
    return Check(
        name="returning users",
        passed=bool(found >= expected / 10) if expected >= 2 * FEW else None,
        message=f"The live version knows {found:,} of the {len(new_users):,} sampled users of the "
        f"day after its log. On its own last day, {known:,} of {users:,} had been there before.",
    )


def _returning(events: EventSample, since: int) -> tuple[int, int]:
    """How many users were active from this time on, and how many of them also before it."""
    users = pd.unique(events.users[events.times >= since])
    return len(users), int(among(users, events.users[events.times < since]).sum())
