"""The checks of the log's newest events, by what the log shows before them.

A quiet day is no fault: nothing tells a real fall in traffic from a thin delivery. Traffic is
counted in user-hours, so that neither a bot nor a second delivery adds to it.
"""

import numpy as np

from twotower.release.checks.evidence import FEW, USUAL_DAYS, Evidence, LogSpan, date
from twotower.times import DAY, HOUR, from_micros, iso
from twotower.version.stats import DayStats
from twotower.version.verdict import Check

LAST_DAY = "last day"
WEEK = 7 * 24  # hours
WEEKEND = 2  # days
LONG_WEEKEND = 4  # days
MEMORY = 400 * 24  # hours in which earlier gaps count, so that last year's holidays do
SAME_TIME_OF_DAY = 3  # hours, either way


class UsualTraffic:
    """How much traffic some hours would hold, going by the same hours of the log's last weeks.

    A log that is shorter than a week goes by its days.
    """

    def __init__(self, hours: np.ndarray) -> None:
        end = hours[-1] + 1
        self.period = WEEK if end - hours[0] >= WEEK else 24
        periods = max(1, min(end - hours[0], USUAL_DAYS * 24) // self.period)
        self._start = end - periods * self.period
        traffic = np.bincount(hours[hours >= self._start] - self._start).reshape(periods, -1)
        # [periods, hours + 1]: each period's traffic before each of its hours.
        self._before = np.pad(traffic[traffic.any(1)].cumsum(1), [(0, 0), (1, 0)])
        self.per_day = float(np.median(self._before[:, -1])) * 24 / self.period
        self.final_24_hours = float(np.median(self._before[:, -1] - self._before[:, -25]))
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

    A gap is measured by the traffic that its hours usually hold, so a night or a Sunday on which
    the shop is shut counts for nothing. The gap at the log's end may exceed the log's own gaps by
    `shift` of a day. Only those that began at the same time of day count: a holiday begins at
    closing time, and is no excuse for a day that ends at noon.
    """
    if not len(log.hours):
        message = (
            f"The log holds only stray events, of about {log.usual_users:,.0f} users a day. "
            f"The live version's has {log.expected_users:,.0f}."
        )
        return Check(name=LAST_DAY, passed=False, message=message)
    usual, late = UsualTraffic(log.hours), max(0, lag_hours(log) - accepted_lag)
    starts, ends = _gaps(log)
    starts, ends = np.append(starts, log.end // HOUR), np.append(ends, log.end // HOUR + late)
    gaps = usual.between(starts, ends)
    alike = (starts - starts[-1] + SAME_TIME_OF_DAY) % 24 <= 2 * SAME_TIME_OF_DAY
    missing, longest = gaps[-1], gaps[:-1][alike[:-1]].max(initial=0)
    unseen_weekend = 0 if usual.period == WEEK else WEEKEND
    # After a fall in traffic, it takes a longer gap to rule out chance.
    by_chance = FEW * max(1, usual.final_24_hours / (log.hours >= starts[-1] - 24).sum())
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


def missing_days(new: Evidence, live: Evidence, nights: list[LogSpan]) -> Check:
    """Whether the days since the live version have a hole, far longer than any gap in its log.

    A holiday makes such a gap too, but then night after night finds nothing new. So a gap counts
    only from the last of the earlier `nights` whose log ended before the events resumed.
    """
    starts, ends = _gaps(new)
    for night in nights:
        found_nothing = night.last_time // HOUR < ends
        starts = np.where(found_nothing, np.clip(night.as_of // HOUR, starts, ends), starts)
    usual, is_new = UsualTraffic(live.hours), ends > live.end // HOUR
    missing = usual.between(starts[is_new], ends[is_new]).max(initial=0)
    longest = usual.between(*_gaps(live)).max(initial=0)
    return Check(
        name="missing days",
        passed=bool(missing - longest <= max(FEW, LONG_WEEKEND * usual.per_day)),
        message=f"Since {date(live.end)}, the longest gap that no night saw would usually hold "
        f"{missing / usual.per_day:.1f} days' traffic. The longest in the live version's log would "
        f"hold {longest / usual.per_day:.1f}.",
    )


def rows_left_out(new: Evidence, live: Evidence, same_rows: bool, shift: float) -> Check:
    """The newest whole day, beside the worst of the last week of which the live version has rows.

    That week is read from tonight's log, so that no change of the config comes between them. Once
    it has left that log, the live version's own counts stand in.
    """
    days = _whole_days(new, new.as_of)
    known_until = min(live.end + DAY - 1, live.as_of)
    known = _whole_days(new, known_until) or (_whole_days(live, known_until) if same_rows else {})
    if not (days and known):
        return Check(name="rows left out", passed=None, message="There are no days to compare.")
    newest, week = days[max(days)], [known[day] for day in sorted(known)[-7:]]
    usual_share = np.median([day.unusable / day.rows for day in week])
    usual_usable = max(1, np.median([day.rows - day.unusable for day in week]))

    def spoilt(day: DayStats) -> float:
        """The share of rows that went from usable to unusable. A bot's only add to the unusable."""
        rise = day.unusable / day.rows - usual_share
        fall = 1 - (day.rows - day.unusable) / usual_usable
        return float(max(0, min(rise, fall)))

    return Check(
        name="rows left out",
        passed=spoilt(newest) - max(map(spoilt, week)) <= max(FEW / newest.rows, shift),
        message=f"On {date(max(days) * DAY)}, {newest.unusable / newest.rows:.0%} of the rows have "
        f"no user, or an unknown item or type, and {newest.rows - newest.unusable:,} are usable. A "
        f"usual day of the live version's last week has {usual_share:.0%} and {usual_usable:,.0f}.",
    )


def _gaps(log: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Where the gap after each active hour starts and ends. Hours 3, 4, 9 give [4, 5], [4, 9]."""
    active = np.unique(log.hours[log.hours >= log.hours[-1] - MEMORY])
    return active[:-1] + 1, active[1:]


def _whole_days(log: Evidence, until: int) -> dict[int, DayStats]:
    return {day: rows for day, rows in log.stats.prepare.events.days.items() if day < until // DAY}
