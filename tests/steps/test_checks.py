"""The gate's arithmetic: what ordinary noise and weekends may do, and what they may not."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.versions import plan_of
from twotower.config import Settings
from twotower.steps.validate.quality import against_bestsellers, against_live, decline
from twotower.steps.validate.shifts import Activity, history, last_day
from twotower.store.records import Manifest, Quality

HOURS = np.arange(24 * 70)


def shop(seed):
    """Open from 8 to 18, slow on every sixth day of the week and shut on the seventh."""
    weekday = np.array([1, 1, 1, 1, 1, 0.3, 0])[HOURS // 24 % 7]
    return np.random.default_rng(seed).poisson(20 * weekday * ((HOURS % 24 - 8) % 24 < 10))


def seen(users, as_of, until=None):
    hours = np.flatnonzero(users[: until or as_of])
    return Activity({int(h): int(users[h]) for h in hours}, hours[0], hours[-1], as_of)


@pytest.mark.parametrize(("step", "lag"), [(24, 0), (1, 0), (24, 10), (1, 3)])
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


@pytest.mark.parametrize(
    ("days", "kept", "where", "passed"),
    [(100, 0.8, {}, True), (100, 0.78, {}, False), (2, 0.35, {}, True), (100, 0.1, {"a": 1}, None)],
)
def test_history_may_shrink_as_days_roll_out_or_the_config_asks(days, kept, where, passed):
    def night(day, share, where):
        facts = {"events": 1000 * share, "users": 500, "first_time": 0, "last_time": days * 864e8}
        plan = plan_of("v", day)
        settings = Settings(events={"path": "/events", "where": where})
        plan = plan.model_copy(update={"settings": settings})
        return Manifest(plan=plan, files={}, facts={"prepare": facts}, seconds={})

    assert history(night(2, kept, where), night(1, 1, {}), 0.2).passed is passed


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
