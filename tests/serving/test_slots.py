"""`items`, `only_seen`, `boost`, and why an answer is short."""

import math

import numpy as np
import pytest

from tests.project import make_items
from twotower import Retriever, TwoTowerError

ITEMS = make_items(248).set_index("item_id")
HISTORY = ["00000", "00008", "00016"]
IN_STOCK = {"in_stock": True}


@pytest.fixture(scope="module")
def ask(second_night):
    with Retriever(second_night.config.store) as retriever:
        yield lambda **options: retriever.recommend(**{"history": HISTORY, "rank": False} | options)


def scores(result):
    return dict(zip(result.item_ids, result.scores, strict=True))


def test_given_items_come_back_in_the_order_of_the_whole_list(ask):
    given = ["00101", "00008", "nonsense", "00024", "00010", "00101"]
    whole = scores(ask(exclude_seen=False))
    result = ask(items=given)
    assert result.item_ids == [item for item in whole if item in given]
    assert result.scores == pytest.approx([whole[item] for item in result.item_ids], abs=1e-4)
    assert result.unknown_items == ["nonsense"]
    assert set(ask(items=given, where=IN_STOCK, exclude_seen=True).item_ids) == {"00101", "00024"}
    assert set(ask(items=given, rank=True).item_ids) == set(result.item_ids)
    assert ask(items=[]).item_ids == []


def test_only_seen_gives_the_history_under_every_filter(ask):
    assert set(ask(only_seen=True).item_ids) == set(HISTORY)
    assert ask(only_seen=True, where=IN_STOCK, exclude=["00008"]).item_ids == ["00016"]
    assert len(ask(only_seen=True, max_per={"taste": 2}).item_ids) == 2
    assert ask(only_seen=True, items=["00008", "00001"]).item_ids == ["00008"]


@pytest.mark.parametrize("by", [0.01, 3, 1e6])
def test_a_boost_multiplies_the_odds_over_the_whole_catalogue(ask, by):
    boost = [{"where": {"in_stock": False}, "by": by}, {"where": {"in_stock": [0, 1]}, "by": 2}]
    expected = {
        item: score + math.log(2 if ITEMS.in_stock[item] else 2 * by)
        for item, score in scores(ask()).items()
    }
    found = scores(ask(k=10, boost=boost))
    assert list(found) == sorted(expected, key=expected.get, reverse=True)[:10]
    assert list(found.values()) == pytest.approx([expected[item] for item in found], abs=1e-3)
    assert ITEMS.in_stock[ask(k=10, boost=boost, where=IN_STOCK).item_ids].all()


def test_a_boost_is_added_to_the_rankers_scores(ask):
    options = {"rank": True, "candidates": 300}
    plain = scores(ask(**options))
    boosted = scores(ask(**options, boost=[{"where": {"in_stock": False}, "by": 5}]))
    gains = np.array([boosted[item] - plain[item] for item in plain])
    np.testing.assert_allclose(gains, np.log(5) * ~ITEMS.in_stock[list(plain)], atol=1e-3)


@pytest.mark.parametrize(
    "boost",
    [
        {"where": IN_STOCK, "by": 2},
        [{"where": IN_STOCK}],
        [{"where": IN_STOCK, "by": 0}],
        [{"where": IN_STOCK, "by": math.inf}],
        [{"where": {}, "by": 2}],
        [{"where": {"colour": "red"}, "by": 2}],
        [{"where": IN_STOCK, "by": 2}] * 100,
    ],
)
def test_a_bad_boost_is_named(ask, boost):
    with pytest.raises(TwoTowerError, match=r"^boost"):
        ask(boost=boost)


def test_a_short_answer_says_why(ask):
    assert ask(k=10).shortfall is None
    assert ask(where={"in_stock": False}, max_per={"taste": 2}).shortfall == (
        "The catalogue has 248 items, of which 50 pass `where`, of which 49 are neither seen nor "
        "excluded, of which 16 fit under `max_per`."
    )
    assert ask(only_seen=True).shortfall == "The catalogue has 3 of the history's items."
    assert "unknown" in ask(history=None, similar_to="nonsense").shortfall


def test_a_boost_is_added_to_a_scorers_scores_once(ask):
    boost = [{"where": {"in_stock": False}, "by": 5}]
    found = ask(boost=boost, scorer=lambda candidates: candidates.scores)
    assert found.scores == pytest.approx(ask(boost=boost).scores, abs=1e-4)
