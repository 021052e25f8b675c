"""The repeat term's features, against plain loops and cases worked by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twotower.event_types import EventTypes
from twotower.model.own_items import FlatHistories, OwnItems
from twotower.model.repeat_scorer import log_partition

DAY = 86_400 * 10**6
TYPES = EventTypes({"buy": 6, "view": 3})  # codes 0 and 1
EVENT = st.tuples(st.integers(0, 9), st.integers(0, 3), st.integers(0, 1))  # day, item, code


def own_items(histories):
    rows = [(owner, i, day * DAY, c) for owner, h in enumerate(histories) for day, i, c in h]
    return OwnItems(FlatHistories(*np.array(rows).T), TYPES)


def features(histories):
    own, count = own_items(histories), len(histories)
    return own.features(
        np.full(count, 10 * DAY),
        np.ones(count, bool),
        np.zeros((len(own.rows), 6)),
        np.zeros((len(own.rows), 5)),
    )


@settings(max_examples=40)
@given(st.lists(st.lists(EVENT, min_size=1, max_size=12).map(sorted), min_size=1, max_size=3))
def test_features_agree_with_a_loop(histories):
    own, found = own_items(histories), features(histories)
    pairs = sorted({(owner, item) for owner, h in enumerate(histories) for _, item, _ in h})
    assert list(zip(own.owners, own.rows, strict=True)) == pairs
    for pair, (owner, item) in enumerate(pairs):
        days = [day for day, i, _ in histories[owner] if i == item]
        bought = sorted({day for day, i, code in histories[owner] if (i, code) == (item, 0)})
        later = [day for day, _, _ in histories[owner] if day > days[-1]]
        expected = {
            "events": len(days),
            "purchases": len(bought),
            "events since last": len(later),
            "baskets since last": len(set(later)),
            "since last": (10 - days[-1]) * 86_400,
            "since bought": (10 - bought[-1]) * 86_400 if bought else 0,
            "usual gap": np.diff(bought).mean() * 86_400 if len(bought) > 1 else 0,
            "count, halving in 7 days": sum(0.5 ** ((10 - day) / 7) for day in days),
        }
        assert {n: np.expm1(found[n][pair]) for n in expected} == pytest.approx(expected, rel=1e-4)


def test_the_events_of_a_basket_have_no_order():
    basket = [(5, 1, 0), (5, 2, 0), (5, 1, 1)]
    one, other = (features([[(1, 2, 1), *each]]) for each in (basket, basket[::-1]))
    assert {n: v.tolist() for n, v in one.items()} == {n: v.tolist() for n, v in other.items()}


def test_what_a_user_adds_to_an_items_counts():
    """Item 0 is bought on days 1, 3 and 5. Item 1 is viewed twice, which is half a purchase."""
    counts = own_items([[(1, 0, 0), (2, 1, 1), (3, 0, 0), (4, 1, 1), (5, 0, 0)]]).repeat_counts()
    expected = [[1, 1, 1, 1, np.log(3), np.log1p(2 * 86_400)], [1, 0.5, 0, 0, 0, 0]]
    np.testing.assert_allclose(counts, expected, rtol=1e-5)


def test_z_counts_a_sampled_item_for_all_like_it_and_no_own_item():
    is_own = np.array([False, False, True])
    found = log_partition(np.array([0.0, 0, 9]), np.log([1, 1 / 3, 1]), is_own)
    assert np.exp(found) == pytest.approx(4)
