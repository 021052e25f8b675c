"""Which events make baskets, and what one user or one basket can do to the complements."""

import numpy as np
import pytest

from twotower.event_types import EventTypes
from twotower.serving.basket_scores import complement_scores, sum_by
from twotower.version import baskets_writer
from twotower.version.baskets import open_baskets, save_baskets
from twotower.version.baskets_writer import MAX_SIZE, learn_baskets
from twotower.version.sequences import FlatEvents

TYPES = EventTypes({"buy": 6, "glance": 0, "return": -6, "view": 1})
MINUTE, WEEK = 60_000_000, 7 * 24 * 60
BUNS, HOT_DOGS, OTHER = 0, 1, 2


def batch(events):
    """Each event is a user, a minute, an item, a type, and optionally whether it is held out."""
    users, minutes, items, names, held = zip(*sorted((*e, False)[:5] for e in events), strict=True)
    codes, held = TYPES.codes(names), np.array(held)
    columns = np.array(users), np.array(items, np.int32), np.array(minutes) * MINUTE
    return FlatEvents(*columns, ~held, held, codes, TYPES.weights[codes])


def learn(*batches):
    return learn_baskets(map(batch, batches), 5000, TYPES)


def contents(baskets):
    owners, items, values = baskets.contents.take(np.arange(len(baskets.weights)))
    return [
        dict(zip(baskets.rows[items[owners == b]].tolist(), values[owners == b], strict=True))
        for b in range(len(baskets.weights))
    ]


def bought(user, minute, *items):
    return [(user, minute, item, "buy") for item in items]


def others():
    """So that no item of a test is a bestseller."""
    return [event for u in range(1000, 1400) for event in bought(u, 0, u, u + 1000)]


def scores_for_buns(events):
    baskets, nothing = learn(events + others()), np.empty(0, int)
    items, scores = complement_scores(baskets, np.array([BUNS]), 1, sum_by(nothing, nothing))
    return dict(zip(baskets.rows[items].tolist(), scores, strict=True))


def test_a_basket_is_one_users_events_without_a_pause_of_over_half_an_hour():
    first = bought(0, 0, 1, 2) + bought(0, 30, 3) + bought(0, 61, 4, 5) + bought(0, 200, 6)
    found = contents(learn(first + bought(1, 201, 7, 8)))
    assert [list(basket) for basket in found] == [[7, 8], [4, 5], [1, 2, 3]]


def test_an_item_counts_by_its_heaviest_event_and_not_if_held_out_disliked_or_weightless():
    events = [(0, 0, 1, "view"), (0, 1, 1, "buy"), (0, 1, 2, "view"), (0, 2, 3, "glance")]
    events += [(0, 2, 4, "buy"), (0, 3, 4, "return"), (0, 4, 5, "buy", True)]
    assert contents(learn(events)) == [pytest.approx({1: 1, 2: 1 / 6})]


def test_purchases_outweigh_more_views():
    events = [event for user in range(10) for event in bought(user, 0, BUNS, HOT_DOGS)]
    events += [e for u in range(10, 30) for e in [(u, 0, BUNS, "buy"), (u, 0, OTHER, "view")]]
    scores = scores_for_buns(events)
    assert scores[HOT_DOGS] > scores[OTHER] > 0


def test_one_user_repeating_a_basket_all_day_counts_once():
    people = [event for user in range(5) for event in bought(user, 0, BUNS, HOT_DOGS)]
    bot = [event for hour in range(100) for event in bought(9, 60 * hour, BUNS, OTHER)]
    scores = scores_for_buns(people + bot)
    assert scores[HOT_DOGS] > 3 * scores[OTHER] > 0


def test_a_basket_stays_whole_though_an_item_of_it_was_had_that_week():
    assert HOT_DOGS in scores_for_buns(bought(0, 0, HOT_DOGS) + bought(0, 600, BUNS, HOT_DOGS))


def test_a_huge_basket_is_cut_into_pieces_and_leaves_no_square_of_pairs():
    baskets = learn(bought(0, 0, *range(5000)))
    assert list(map(len, contents(baskets))) == [MAX_SIZE] * (5000 // MAX_SIZE)
    assert not len(baskets.pairs.data)


def test_only_the_newest_baskets_of_a_large_log_are_kept(monkeypatch):
    monkeypatch.setattr(baskets_writer, "MAX_EVENTS", 7)
    weeks = np.random.default_rng(0).permutation(30).tolist()
    found = contents(learn(*(bought(0, week * WEEK, week, 100 + week) for week in weeks)))
    assert [list(basket) for basket in found] == [[29, 129], [28, 128], [27, 127]]


def test_pairs_are_the_same_however_many_are_counted_at_a_time(monkeypatch):
    events = [event for user in range(200) for event in bought(user, 0, user % 20, 50 + user % 20)]
    monkeypatch.setattr(baskets_writer, "BLOCK_EVENTS", 7)
    baskets = learn(events)
    firsts, seconds, _ = baskets.pairs.take(np.arange(40))
    assert firsts.tolist() == list(range(40))
    assert baskets.rows[seconds].tolist() == [*range(50, 70), *range(20)]


@pytest.mark.parametrize("last", [(0, 100, 2, "buy"), (0, 0, 1, "return")])
def test_a_log_without_a_basket_is_stored_and_opened(tmp_path, last):
    save_baskets(tmp_path, learn([(0, 0, 1, "buy"), last]))
    assert contents(open_baskets(tmp_path)) == []
