"""The gate's arithmetic: what ordinary noise and weekends may do, and what they may not."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.versions import plan_of, stats_of
from twotower.release.checks.inputs import history, left_out
from twotower.release.checks.last_day import HourlyUsers, last_day
from twotower.release.checks.quality import against_bestsellers, against_live, decline
from twotower.version.manifest import Manifest
from twotower.version.quality import Quality

HOURS = np.arange(24 * 70)


def shop(seed):
    """Open from 8 to 18, slow on every sixth day of the week and shut on the seventh."""
    weekday = np.array([1, 1, 1, 1, 1, 0.3, 0])[HOURS // 24 % 7]
    return np.random.default_rng(seed).poisson(20 * weekday * ((HOURS % 24 - 8) % 24 < 10))


def seen(users, as_of, until=None):
    hours = np.flatnonzero(users[: until or as_of])
    return HourlyUsers({int(h): int(users[h]) for h in hours}, hours[0], hours[-1], as_of)


@pytest.mark.parametrize(("step", "lag"), [(24, 0), (1, 0), (24, 10), (1, 3), (24, 24), (24, 50)])
def test_a_month_of_weekdays_and_weekends_passes(step, lag):
    users = shop(step + lag)
    logs = [seen(users, as_of, as_of - lag) for as_of in range(24 * 35, 24 * 65, step)]
    assert all(last_day(logs[n], logs[:n][::-1][:4], 0.2).passed for n in range(2, len(logs)))


@pytest.mark.parametrize("fault", ["missing", "cut at noon", "a tenth of the rows"])
def test_a_day_that_is_missing_cut_short_or_thin_is_refused(fault):
    users, as_of = shop(0), 24 * 38
    live = seen(users, as_of - 24)
    users[as_of - (12 if fault == "cut at noon" else 24) :] //= 10 if "tenth" in fault else 1000
    assert last_day(seen(users, as_of), [live], 0.2).passed is False


@pytest.mark.parametrize("lag", [0, 24, 48])
def test_input_that_stops_is_refused_however_late_it_was_and_after_a_forced_night(lag):
    users = shop(0)
    logs = [seen(users, 24 * day + lag, 24 * day) for day in (37, 36)]
    for day in (38, 39):
        stalled = seen(users, 24 * day + lag, 24 * 37)
        assert last_day(stalled, logs, 0.2).passed is False
        logs.insert(0, stalled)
    assert last_day(stalled, logs, 0.2).passed, "a re-embed of the forced night"
    assert last_day(seen(users, 24 * 40 + lag, 24 * 40), logs, 0.2).passed


@pytest.mark.parametrize(
    ("days", "events", "users", "passed"),
    [(100, 800, 80, True), (100, 780, 100, False), (100, 1000, 78, False), (2, 350, 35, True)],
)
def test_history_may_shrink_by_a_fifth_and_the_days_that_roll_out(days, events, users, passed):
    def night(day, events):
        stats = stats_of(count=events, last_time=days * 86_400_000_000)
        return Manifest(plan=plan_of("v", day), files={}, stats=stats, seconds={})

    assert history(night(2, events), night(1, 1000), np.arange(100) < users, 0.2).passed is passed


@pytest.mark.parametrize(
    ("rows", "passed"),
    [
        ({"no user": 600, "duplicate": 700}, True),  # all of it, delivered twice
        ({"no user": 300, "guest or bot": 5000}, True),
        ({"no user": 600, "guest or bot": 5000}, False),
    ],
)
def test_duplicates_and_guests_neither_trip_nor_hide_a_rise_in_unusable_rows(rows, passed):
    new, live = (
        stats_of(count=700, on_listed_items=700, left_out=each).prepare.events
        for each in (rows, {"no user": 300})
    )
    assert left_out(new, live, 0.2).passed is passed


def test_an_equal_model_passes_and_a_worse_one_does_not():
    rng = np.random.default_rng(0)

    def passes(chance):
        pairs = ((rng.random(1000) < chance, rng.random(1000) < 0.3) for _ in range(200))
        return sum(against_live(a * 1.0, b * 1.0, 100, 0.05).passed for a, b in pairs)

    assert passes(0.3) == 200 and passes(0.15) == 0


def test_half_the_bestsellers_recall_is_the_floor_and_few_users_are_not_judged():
    def verdict(hits, users=1000):
        model, sellers = (1.0 * (np.arange(users) < n) for n in (hits, 0.4 * users))
        return against_bestsellers(model, sellers, 100).passed

    assert (verdict(201), verdict(199), verdict(0, users=29)) == (True, False, None)


def test_small_losses_that_add_up_are_a_decline():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    nights = [
        Quality(
            as_of=start + timedelta(n),
            users=2000,
            k=100,
            recall=0.4 - 0.01 * n,
            bestsellers=0.2,
            noise=0.006,
        )
        for n in range(8)
    ]
    # The floor is 0.2 - 4 * 0.006 - 0.05 * 0.4 = 0.156.
    verdicts = [decline(night, nights[:n], 0.05).passed for n, night in enumerate(nights)]
    assert verdicts == [None, True, True, True, True, False, False, False]
