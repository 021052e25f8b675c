"""What comes after the search: a caller's scorer, diversity and reasons."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.project import make_items
from twotower import Retriever, TwoTowerError
from twotower.index.exact import Hits
from twotower.serving.ranking.diversity import select

ITEMS = make_items().set_index("item_id")


@pytest.fixture(scope="module")
def retriever(first_night):
    with Retriever(first_night.config.store) as retriever:
        yield retriever


@given(st.integers(1, 100), st.integers(1, 12), st.integers(1, 60), st.booleans())
def test_a_cap_is_a_greedy_pass_over_the_whole_ranking(retriever, k, most, candidates, in_stock):
    asked = {"user_id": "u5", "where": {"in_stock": in_stock}}
    taken, expected = Counter(), []
    for item in retriever.recommend(k=999, **asked).item_ids:
        taken[ITEMS.taste[item]] += 1
        expected += [item] * (taken[ITEMS.taste[item]] <= most)
    found = retriever.recommend(k=k, max_per={"taste": most}, candidates=candidates, **asked)
    assert found.item_ids == expected[:k]


def test_mmr_on_a_case_worked_by_hand():
    hits = Hits(np.arange(4), np.array([1.0, 0.9, 0.5, 0.0], np.float32))
    tastes = np.array([[1, 0], [1, 0], [0, 1], [-1, 0]], np.float16)
    # After item 0, at one half: 0.45 - 0.5, 0.25 - 0 and 0 + 0.5. Then -0.05 against 0.25.
    assert select(hits, 3, [], 0.5, tastes).rows.tolist() == [0, 3, 2]
    assert select(hits, 3, [], 0.05, tastes).rows.tolist() == [0, 1, 2]


def test_diversity_brings_other_tastes_and_keeps_the_filter(retriever):
    asked = {"user_id": "u5", "k": 8, "where": {"in_stock": True}}
    plain, varied = (
        ITEMS.loc[retriever.recommend(diversity=d, **asked).item_ids] for d in (0, 0.9)
    )
    assert len(varied) == 8 and varied.in_stock.all() and varied.index[0] == plain.index[0]
    assert varied.taste.nunique() >= plain.taste.nunique() + 3


def test_a_reason_is_the_historys_item_of_the_same_taste(retriever):
    result = retriever.recommend(["00001", "00002"], k=12, reasons=True)
    for item, reason in zip(result.item_ids, result.reasons, strict=True):
        assert reason.item_id == f"{int(item) % 8:05}"
        assert reason.shared == {"taste": [ITEMS.taste[item]]}
    assert retriever.recommend([], k=2, reasons=True).reasons == [None, None]


def test_a_scorer_orders_the_candidates(retriever):
    def by_number(candidates):
        assert candidates.history == ["00001"]
        return [int(item) for item in candidates.item_ids]

    retrieved = retriever.recommend(["00001"], k=30).item_ids
    found = retriever.recommend(["00001", "nowhere"], k=5, candidates=30, scorer=by_number)
    assert found.item_ids == sorted(retrieved, reverse=True)[:5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorer": lambda _: [1.0]}, "one finite number for each"),
        ({"scorer": lambda c: [np.nan] * len(c.item_ids)}, "one finite number for each"),
        ({"max_per": {"title": 1}}, "neither categorical nor filterable"),
        ({"max_per": {"taste": 0}}, "max_per.taste"),
        ({"diversity": 2}, "diversity"),
        ({"wher": {}}, "wher: no such option. The options are history, "),
        ({"k": -1}, "k: found -1"),
        ({"history": "00001"}, "a list"),
        ({"history": [1]}, "ids as text"),
        ({"similar_to": "00001", "user_id": "u1"}, "both are given"),
        ({"history": ["00001"], "times": []}, "one for each item"),
        ({"context": {"device": "phone"}}, "no column 'device'"),
    ],
)
def test_a_bad_request_is_named(retriever, options, message):
    with pytest.raises(TwoTowerError, match=message):
        retriever.recommend(**options)
