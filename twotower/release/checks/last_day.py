"""The checks of the log's newest events, by what the same log shows before them.

A quiet day is no fault: nothing tells a real fall in traffic from a thin delivery.
"""

import numpy as np

from twotower.release.checks.evidence import FEW, USUAL_DAYS, Evidence, date
from twotower.times import DAY, HOUR, from_micros, iso
from twotower.version.verdict import Check

LAST_DAY = "last day"
WEEK = 7 * 24  # hours
WEEKEND = 2  # days
MEMORY = 400 * 24  # hours in which earlier gaps count, so that last year's holidays do
SAME_TIME_OF_DAY = 3  # hours, either way


class UsualTraffic:
    """How many visits some hours would hold, going by the same hours of the log's last weeks.

    A log that is shorter than a week goes by its days.
    """

    def __init__(self, hours: np.ndarray) -> None:
        end = hours[-1] + 1
        self.period = WEEK if end - hours[0] >= WEEK else 24
        periods = max(1, min(end - hours[0], USUAL_DAYS * 24) // self.period)
        self._start = end - periods * self.period
        visits = np.bincount(hours[hours >= self._start] - self._start).reshape(periods, -1)
        # [periods, hours + 1]: each period's visits before each of its hours.
        self._before = np.pad(visits[visits.any(1)].cumsum(1), [(0, 0), (1, 0)])
        self.per_day = float(np.median(self._before[:, -1])) * 24 / self.period
        self.last_day = float(np.median(self._before[:, -1] - self._before[:, -25]))
        """What the log's last 24 hours usually hold."""

    def between(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.median(self._up_to(ends) - self._up_to(starts), axis=0)

    def _up_to(self, hours: np.ndarray) -> np.ndarray:
        whole, rest = np.divmod(hours - self._start, self.period)
        return whole * self._before[:, -1:] + self._before[:, rest]


def lag_hours(log: Evidence) -> int:
    """From the log's end to the midnight before its as-of, so that any run of one day agrees."""
    return max(0, log.as_of // DAY * DAY - log.end) // HOUR


def last_day(log: Evidence, accepted_lag: int, shift: float) -> Check:
    """Whether the log has stopped.

    A gap is measured by the visits that its hours usually hold, so a night or a Sunday on which
    the shop is shut counts for nothing. The gap at the log's end may exceed the log's own gaps by
    `shift` of a day. Only those that began at the same time of day count: a holiday begins at
    closing time, and is no excuse for a day that ends at noon.
    """
    usual, late = UsualTraffic(log.hours), max(0, lag_hours(log) - accepted_lag)
    active = np.unique(log.hours[log.hours >= log.hours[-1] - MEMORY])
    starts, ends = active + 1, np.append(active[1:], active[-1] + 1 + late)
    gaps = usual.between(starts, ends)
    alike = (starts - starts[-1] + SAME_TIME_OF_DAY) % 24 <= 2 * SAME_TIME_OF_DAY
    missing, longest = gaps[-1], gaps[:-1][alike[:-1]].max(initial=0)
    unseen_weekend = 0 if usual.period == WEEK else WEEKEND
    # After a fall in traffic, it takes a longer gap to rule out chance.
    by_chance = FEW * max(1, usual.last_day / (log.hours >= starts[-1] - 24).sum())
    passed = missing - longest <= max(by_chance, (shift + unseen_weekend) * usual.per_day)

    message = f"The events end by {iso(from_micros(log.end))}"
    message += f", and a lag of {accepted_lag:,} hours is accepted." if accepted_lag else "."
    if missing:
        message += (
            f" The {late:,} hours that are missing usually hold {missing / usual.per_day:.1f} days'"
            f" traffic, and the log's longest such gap held {longest / usual.per_day:.1f}."
        )
    if not passed:
        message += " If the input is always this late, set lag_hours in [gate]."
    # A lag that has ended is not accepted again, and one that fails can go live only by force.
    kept_lag = min(lag_hours(log), accepted_lag) if passed else lag_hours(log)
    return Check(name=LAST_DAY, passed=bool(passed), message=message, lag_hours=kept_lag)


def rows_left_out(new: Evidence, live: Evidence, shift: float) -> Check:
    """The newest whole day, beside the worst of the last week of which the live version has rows.

    Both are read from tonight's log, so no change of the config comes between them.
    """
    days = {d: rows for d, rows in new.stats.prepare.events.days.items() if d < new.as_of // DAY}
    known = sorted(d for d in days if d * DAY < live.end and d < live.as_of // DAY)[-7:]
    if not known:
        return Check(name="rows left out", passed=None, message="There are no days to compare.")
    newest, usual = days[max(days)], max(days[day].unusable / days[day].rows for day in known)
    return Check(
        name="rows left out",
        passed=newest.unusable - usual * newest.rows <= max(FEW, shift * newest.rows),
        message=f"On {date(max(days) * DAY)}, {newest.unusable / newest.rows:.0%} of the rows have "
        f"no user, or an unknown item or type. In the live version's last week, at most "
        f"{usual:.0%} of a day's did.",
    )
