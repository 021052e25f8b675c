"""What the types of events teach the towers."""

import numpy as np
import pandas as pd

from tests.model.planted import DAY, MINUTE, log, plain_items, trained
from twotower.training.targets import first_event_targets
from twotower.version.influence import is_readable
from twotower.version.sequences import FlatEvents


def test_a_purchase_after_a_view_counts_in_full_and_a_weight_of_0_is_never_predicted(tmp_path):
    """Items 0 to 4 are viewed and then bought. Items 5 to 9 are viewed three times as often."""
    random = np.random.default_rng(0)
    items, times = random.integers(5, size=2000), random.integers(DAY, size=2000)
    views = log(np.arange(2000) // 4, items + 5 * (np.arange(2000) % 4 > 0), times, type="view")
    bought = views[::4].assign(time=times[::4] + MINUTE, type="buy")
    liked = log(range(100), 10 + items[:100], times[:100], type="buy")
    events = pd.concat([views, bought, liked], ignore_index=True)
    ranking = trained(tmp_path, events, plain_items(30), types={"view": 0, "buy": 5}).ranking([])
    assert (set(ranking[:5]), set(ranking[5:10])) == (set(range(5)), set(range(10, 15)))


def test_the_user_tower_reads_each_events_type(tmp_path):
    """A view of item i is followed by a purchase of 10 + i, and a purchase of it by 20 + i."""
    random = np.random.default_rng(0)
    first, bought = random.integers(4, size=2000), random.random(2000) < 0.5
    start, types = random.integers(30 * DAY, size=2000), np.where(bought, "buy", "view")
    items, times = [*first, *(first + 10 + 10 * bought)], [*start, *(start + DAY)]
    events = log([*range(2000)] * 2, items, times, type=[*types, *["buy"] * 2000])
    model = trained(tmp_path, events, plain_items(30), types={"view": 1, "buy": 2}, epochs=4)
    for kind, expected in (("view", 13), ("buy", 23)):
        assert next(i for i in model.ranking([3], types=[kind]) if i != 3) == expected


def test_the_first_event_on_an_item_weighs_as_its_heaviest():
    events = FlatEvents(
        users=np.array([0, 0, 0, 0, 0, 1, 1]),
        items=np.array([7, 8, 7, 9, 9, 9, 9]),
        times=np.arange(7),
        is_new=np.array([0, 0, 1, 0, 1, 0, 1], bool),
        held_out=np.array([0, 0, 0, 0, 0, 0, 1], bool),
        types=np.zeros(7, np.int8),
        weights=np.array([1, 3, 6, 6, -6, 6, -6], np.float32),
    )
    # User 0 returned item 9. So did user 1, but training must not know of a held-out event.
    assert is_readable(events).tolist() == [True, True, True, False, False, True, False]
    targets = first_event_targets(events.take(is_readable(events)))
    assert targets.weights.tolist() == [6, 3, 0, 6]
    assert targets.is_new[targets.weights > 0].tolist() == [True, False, False]
