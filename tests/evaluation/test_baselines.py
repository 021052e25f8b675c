"""The baselines, on small logs whose best rule is known."""

import numpy as np
import pyarrow as pa
import pytest

from twotower.evaluation import signals as signals_module
from twotower.evaluation.baselines import baseline_lists, tuned_on_last_period
from twotower.evaluation.holdout import ListRules, held_out_users
from twotower.evaluation.signals import Kind, Signal, Signals
from twotower.event_types import EventTypes
from twotower.times import DAY
from twotower.version.sequences import Sequences

ITEMS = 60


def log_of(users):
    """Each user is a list of (item, day). It comes in two batches."""
    rows = [
        {
            "user_id": str(number),
            "items": [int(item) for item, _ in events],
            "times": [day * DAY for _, day in events],
            "new": [True] * len(events),
            "held": 0,
        }
        for number, events in enumerate(users)
    ]
    batch = pa.RecordBatch.from_pylist(rows)
    return [Sequences(batch[: len(rows) // 2]), Sequences(batch[len(rows) // 2 :])]


def lists_from(day, users, exclude_seen, period=1, unlisted=()):
    """The users with events from this day on, and each baseline's top 3 for them."""
    log = log_of(users)
    rules = ListRules(~np.isin(np.arange(ITEMS), unlisted), EventTypes(), exclude_seen)
    signals, baselines = tuned_on_last_period(lambda: log, rules, day * DAY, period * DAY, k=3)
    asked = list(held_out_users((part.held_out_from(day * DAY) for part in log), rules))
    rivals = baseline_lists(signals, baselines, asked, 3, np.ndarray.tolist)
    return asked, {rival.name: rival.lists for rival in rivals}


def test_bestsellers_are_as_recent_as_the_visible_events_reward_and_see_no_hidden_one():
    """Item 0 sold most, long ago. Since then, each item is the hit of two days."""
    users = [[(0, 1), (0, 2), (0, 3), (10 + (20 + n % 10) // 2, 20 + n % 10)] for n in range(100)]
    users += [[(1, 1), (50, 30)]] * 200
    asked, lists = lists_from(30, users, exclude_seen=False)
    assert len(asked) == 200 and {ids[0] for ids in lists["bestsellers"]} == {24}
    assert not any(50 in ids for found in lists.values() for ids in found)


def test_own_history_is_a_baseline_only_where_items_may_come_back():
    users = [[(n, 1), (n, 2), (n + 1, 2), (n, 3), (n, 4), (n + 2, 4)] for n in range(40)]
    asked, lists = lists_from(4, users, exclude_seen=False, unlisted=[7])
    firsts = [ids[0] for ids in lists["own history"]]
    assert firsts == [8 if user.user_id == "7" else int(user.user_id) for user in asked]
    assert not any(7 in ids for found in lists.values() for ids in found)

    asked, lists = lists_from(4, users, exclude_seen=True)
    assert set(lists) == {"bestsellers", "item neighbours", "blend"}
    for found in lists.values():
        pairs = zip(asked, found, strict=True)
        assert all(len(set(ids) - set(user.history)) == 3 for user, ids in pairs)


def test_of_items_that_a_user_had_once_the_popular_one_can_beat_the_recent_one():
    """Everyone comes back for item 0, and never for the three that they had since."""
    users = [[(0, 1), (n + 1, 2), (n + 2, 2), (n + 3, 2), (0, 3), (0, 4)] for n in range(40)]
    users += [[(0, 1), (n + 1, 3), (n + 2, 3), (n + 3, 3), (0, 4)] for n in range(40)]
    _, lists = lists_from(4, users, exclude_seen=False)
    assert [ids[0] for ids in lists["own history"]] == [0] * 80


def test_the_blend_is_one_part_alone_where_any_mix_is_worse():
    """Item 1 is the closer neighbour of item 0, by a hair. Item 2 sells twice as much."""
    users = [[(0, 1), (1, 1)]] * 200 + [[(0, 1), (2, 1)]] * 280 + [[(2, 1)]] * 115
    _, lists = lists_from(3, [*users, [(0, 1), (1, 2)], [(0, 1), (1, 3)]], exclude_seen=True)
    assert lists["blend"] == lists["item neighbours"] == [[1, 2]]


@pytest.mark.parametrize("sampled", [40, 25])
def test_item_neighbours_are_the_summed_cosines_over_a_bounded_sample(monkeypatch, sampled):
    monkeypatch.setattr(signals_module, "SAMPLE_PAIRS", 5 * sampled)
    rng = np.random.default_rng(0)
    taken = np.array([rng.choice(ITEMS, 6, replace=False) for _ in range(40)])
    log = log_of([list(zip(items, [1] * 5 + [2], strict=True)) for items in taken])
    log = [part.held_out_from(2 * DAY) for part in log]
    rules, signal = ListRules(np.ones(ITEMS, bool), EventTypes(), True), Signal(Kind.NEIGHBOURS, 8)
    tables = Signals(log, rules, 2 * DAY, [1]).tables(list(held_out_users(log, rules)), [signal], 3)

    matrix = np.zeros((40, ITEMS))
    np.put_along_axis(matrix, taken[:, :5], 1, axis=1)
    unit = matrix[:sampled] / np.linalg.norm(matrix[:sampled], axis=0).clip(1)
    expected = matrix @ unit.T @ unit * (matrix == 0)
    for table, scores in zip(tables, expected, strict=True):
        assert table.rows.tolist() == np.flatnonzero(scores).tolist()
        assert table.scores[signal] == pytest.approx(scores[table.rows] / scores.max(), rel=1e-4)
