"""The repeat term on a planted grocer: staples that fall due, a durable, and one-off purchases."""

import numpy as np
import pytest
import torch

from tests.model.planted import DAY, MINUTE, log, taste_log, titled_items, trained
from twotower.training.repeats.fit import repeat_loss
from twotower.training.repeats.items import priority_sample

MILK, COFFEE, WASHING_MACHINE = 0, 1, 2
DAYS = 90


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    """Half of the users buy milk, at a gap of their own, and half coffee every 20 days.

    All buy one washing machine, and on 25 other occasions something that they never buy again.
    """
    random, rows = np.random.default_rng(0), []
    for user in range(200):
        staple, gap = (MILK, random.uniform(4, 14)) if user % 2 else (COFFEE, 20)
        days = np.arange(random.uniform(0, gap), DAYS - 1, gap)
        rows += [(user, staple, day + random.uniform(0, 0.5)) for day in days]
        once = [WASHING_MACHINE, *random.choice(np.arange(3, 120), 25, replace=False)]
        rows += [(user, item, random.uniform(0, DAYS)) for item in once]
    users, items, days = zip(*rows, strict=True)
    events = log(users, items, (np.array(days) * DAY).astype(np.int64))
    folder = tmp_path_factory.mktemp("grocer")
    return trained(folder, events, titled_items(), exclude_seen=False, epochs=2)


def scores(model, item, days_ago, timed=True):
    """For a user who had the item on those days, among other things."""
    others = [(ago, 10 + ago) for ago in range(2, 60, 4)]
    ago, items = zip(*sorted(others + [(ago, item) for ago in days_ago], reverse=True), strict=True)
    times = model.inputs.as_of - (np.array(ago) * DAY).astype(np.int64)
    return model.scores(list(items), times if timed else None)


def place(model, item, days_ago, timed=True):
    found = scores(model, item, days_ago, timed)
    return (found > found[item]).sum()


def test_milk_that_is_due_comes_first_and_milk_bought_a_minute_ago_drops(grocer):
    weekly = np.arange(0, 50, 7)
    assert place(grocer, MILK, weekly + 7) == 0
    assert place(grocer, MILK, weekly + MINUTE / DAY) > 10


def test_due_follows_the_users_own_gap(grocer):
    every_4, every_14 = (scores(grocer, MILK, np.arange(3, 60, gap)) for gap in (4, 14))
    assert every_4.argmax() == MILK
    assert every_4[MILK] - np.median(every_4) > 2 + every_14[MILK] - np.median(every_14)


def test_a_durable_does_not_come_back_where_a_staple_bought_once_does(grocer):
    assert place(grocer, WASHING_MACHINE, [19]) > 100
    assert place(grocer, COFFEE, [19]) == 0


def test_a_history_without_times_is_read_by_its_order(grocer):
    assert place(grocer, MILK, np.arange(7, 60, 7), timed=False) == 0
    assert place(grocer, WASHING_MACHINE, [19], timed=False) > 100


def test_with_no_second_visit_to_learn_from_there_is_no_term(tmp_path):
    model = trained(tmp_path, taste_log(each=1), titled_items(), exclude_seen=False, epochs=1)
    assert model.repeats is None and model.stats.repeat_requests == 0


def test_the_loss_by_hand():
    """Odds of 3, kept for certain, and of 1, kept half the time: a chance of 3/6, and 1/6 new."""
    log_odds, log_p = torch.tensor([[3, 1], [1, 0.5]]).log()
    taken, totals = torch.tensor([3.0, 0]), torch.tensor([4.0])
    loss = repeat_loss(log_odds, log_p, torch.tensor([0, 0]), taken, totals)
    assert float(loss) == pytest.approx(-(3 * np.log(3 / 6) + np.log(1 / 6)) / 4)


def test_the_sample_for_z_gives_unbiased_sums():
    weights, random = 1 / np.arange(1, 201), np.random.default_rng(0)
    samples = [priority_sample(weights, 50, random) for _ in range(400)]
    assert np.mean([np.exp(-log_p).sum() for _, log_p in samples]) == pytest.approx(200, rel=0.03)
    assert all(drawn[0] == 0 and log_p[0] == 0 for drawn, log_p in samples)
