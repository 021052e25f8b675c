"""The checks of the past: what the live version's log holds, tonight's should hold too.

They look for losses only. The live version may be the one that is wrong, so tonight's log may fill
its holes, and may drop what it had too much of, such as a bot's events.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from twotower.release.checks.evidence import FEW, Evidence, LogSpan, among, date, pairs
from twotower.release.checks.new_days import WEEKEND
from twotower.times import DAY
from twotower.version.sample import EventSample
from twotower.version.verdict import Check

ADVICE = " If the log keeps only its newest days, set window_days in [events] to the fewest it has."


def latest_start(new: Evidence, live: Evidence, nights: list[LogSpan], shift: float) -> int:
    """When tonight's log has to begin, at the latest.

    It may have lost `shift` of the live version's days, and those that `window_days` drops. A log
    that keeps a fixed number of days moves its start with the clock. One that begins just where
    that of an earlier night did is no such log, so waiting does not make up for its lost days.
    """
    stands_still = new.stats.prepare.events.first_time in (night.first_time for night in nights)
    by_the_clock = 0 if stands_still else new.as_of - live.as_of + DAY
    start = live.start + max(by_the_clock, int(shift * (live.end - live.start)))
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
    def of(cls, new: Evidence, live: Evidence, latest_start: int) -> "Overlap":
        start = -(-min(new.start, latest_start) // DAY) * DAY
        samples = new.events.beside(live.events), live.events.beside(new.events)
        return cls(*samples, max(start, live.start // DAY * DAY), live.end)

    def past(self, events: EventSample) -> EventSample:
        return events.between(self.start, self.end)


def history(new: Evidence, live: Evidence, latest_start: int) -> Check:
    """Whether the log goes back far enough, even if a long pause has left no day to compare."""
    # Up to its as-of, the live version shows whether a day was lost or had no events anyway.
    passed = new.start <= max(latest_start, live.as_of) + WEEKEND * DAY
    return Check(
        name="history",
        passed=passed,
        message=f"The log holds {(new.end - new.start) / DAY:,.0f} days, from {date(new.start)}. "
        f"The live version's holds {(live.end - live.start) / DAY:,.0f}, from {date(live.start)}."
        + ("" if passed else ADVICE),
    )


def past_days(both: Overlap, shift: float) -> Check:
    """Whether a day has lost users. One that was unusually busy may fall to the usual."""
    days, before = np.unique(_without_dropped_bots(both, shift).activity(DAY), return_counts=True)
    if not len(days):
        return Check(name="past days", passed=None, message="The two logs have no day in common.")
    active = both.past(both.new).activity(DAY)
    now = active.searchsorted(days, "right") - active.searchsorted(days)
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
        message += "" if now[0] else ADVICE
    return Check(name="past days", passed=not len(fell), message=message)


def _without_dropped_bots(both: Overlap, shift: float) -> EventSample:
    """The live version's past, without the users of several days who are now gone from all of them.

    A lost day cannot do that to a user. But if over `shift` of all users are gone, none is excused.
    """
    past = both.past(both.live)
    days = pd.Series(past.times // DAY).groupby(past.users).nunique()
    gone = days[~days.index.isin(both.new.users)]
    if len(gone) > shift * len(days):
        return past
    return past.take(~among(past.users, gone.index[gone > 1].to_numpy()))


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


def known_items(both: Overlap, types: list[str], shift: float) -> Check:
    """Whether the users of both logs still have the items that they had, in each type of event.

    Each user counts once. `types` are the names of the codes, if the logs have types.
    """
    before = both.past(both.live)
    before = before.take(among(before.users, both.new.users))
    had, has = (pairs(pairs(each.users, each.items), each.types) for each in (before, both.new))
    by_user = pd.Series(~among(had, has)).groupby([before.types, before.users]).mean()
    by_type = by_user.groupby(level=0).agg(users="size", lost="mean").query(f"users >= {FEW}")
    if by_type.empty:
        return Check(name="known items", passed=None, message="Too few users are in both logs.")
    [(code, users, lost)] = by_type.nlargest(1, "lost").itertuples()
    where = f"events of the type {types[code]!r}" if types else "histories"
    return Check(
        name="known items",
        passed=bool(lost <= shift),
        message=f"{users:,} sampled users who are in both logs have lost {lost:.0%} of the item "
        f"ids in their {where}.",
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
