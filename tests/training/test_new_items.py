"""The prior for new items, on a log whose newcomers of one kind sell, and of the other do not."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.model.planted import DAY, ids, log, taste_log
from tests.model.tables import catalog_table, make_inputs, sequences_table
from twotower.model.new_items import NEW_ITEMS
from twotower.model.towers import ItemEncoder
from twotower.training import dataset, loop

HITS, FLOPS, EVENTS_OF_A_HIT = range(100, 130), range(200, 230), 21


def kinds(**numbers):
    return pd.concat(
        pd.DataFrame({"item_id": ids(each), "categorical:kind": kind})
        for kind, each in numbers.items()
    )


ITEMS = kinds(old=range(100), hit=HITS, flop=FLOPS)


def launches():
    """On each of 30 days a hit comes out and sells for half a day, and a flop sells once."""
    day, nth = np.divmod(np.arange(30 * EVENTS_OF_A_HIT), EVENTS_OF_A_HIT)
    hits = log(np.arange(len(day)) % 400, day + HITS[0], day * DAY + nth * DAY // 48)
    return pd.concat([taste_log(), hits, log(range(30), FLOPS, np.arange(30) * DAY)])


def inputs_of(folder, events, items):
    catalog = catalog_table(items)
    return make_inputs(folder, catalog, sequences_table(events, catalog, holdouts=()), epochs=1)


def night(folder, items, events=None, last_night=None):
    """Untrained towers, since popularity does not depend on their weights."""
    inputs = inputs_of(folder, launches() if events is None else events, items)
    inputs = replace(inputs, last_night=last_night)
    data = dataset.load(inputs, folder / "scratch", None)
    loop._save(inputs, data, loop._initial_state(inputs, data, None), folder)
    return folder


def shares(towers, items, night_rows, **options):
    """By item, from the last dimension: 0.1 × log(1 + share × rows / 0.1)."""
    catalog = catalog_table(items)
    values = ItemEncoder(towers, **options).embed(catalog)[:, -1]
    return pd.Series(np.expm1(values / 0.1) * 0.1 / night_rows, catalog["item_id"].to_pylist())


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return night(tmp_path_factory.mktemp("first"), ITEMS)


def test_a_new_item_starts_at_the_share_that_its_kind_has_had(first):
    found = shares(first, kinds(hit=[900], flop=[901]), len(ITEMS))
    events_in_first_days = len(launches()) * 4 / 64
    assert found["900"] == pytest.approx((EVENTS_OF_A_HIT - 1) / events_in_first_days, rel=0.4)
    assert 0 < found["901"] < found["900"] / 10


def test_with_no_features_it_starts_at_the_share_of_all_new_items(tmp_path):
    towers = night(tmp_path, ITEMS[["item_id"]])
    found = shares(towers, pd.DataFrame({"item_id": ["900"]}), len(ITEMS))["900"]
    assert found == pytest.approx((EVENTS_OF_A_HIT - 1) / 2 / (len(launches()) * 4 / 64), rel=0.2)


def test_a_vector_tells_the_kinds_apart_too(tmp_path):
    def with_vectors(items):
        vectors = pd.get_dummies(items["categorical:kind"]).reindex(columns=["hit", "flop", "old"])
        return items[["item_id"]].assign(**{"vector:v": list(vectors.to_numpy(np.float32))})

    towers = night(tmp_path, with_vectors(ITEMS))
    found = shares(towers, with_vectors(kinds(hit=[900], flop=[901], old=[902])), len(ITEMS))
    assert found["900"] > 10 * found["901"] > 0


def test_items_that_never_sold_count_against_their_kind(first, tmp_path):
    items, new = pd.concat([ITEMS, kinds(hit=range(1000, 1200))]), kinds(hit=[900])
    towers = night(tmp_path, items)
    before = shares(first, new, len(ITEMS))["900"]
    assert shares(towers, new, len(items))["900"] == pytest.approx(before * 23 / 223, rel=0.5)
    assert shares(towers, kinds(hit=[1000]), len(items))["1000"] < before / 100


def test_a_log_with_no_late_debut_lifts_nothing(tmp_path):
    events = taste_log(items=8)
    towers = night(tmp_path, ITEMS, events)
    assert not shares(towers, kinds(old=[50, 900]), len(ITEMS)).any()


def test_a_bulk_shares_what_a_few_would_get(first, tmp_path):
    bulk = kinds(hit=range(1000, 11_000))
    one = shares(first, bulk[:1], len(ITEMS)).item()
    added = shares(first, bulk, len(ITEMS), rows=len(ITEMS) + len(bulk)).sum()
    towers = night(tmp_path, pd.concat([ITEMS, bulk]), last_night=first)
    at_night = shares(towers, bulk, len(ITEMS) + len(bulk)).sum()
    # Four periods are about two days, and so have two or three launches of two items.
    assert 3.9 < added / one < 6.1
    assert at_night == pytest.approx(added, rel=0.05)


def test_an_unsold_item_is_new_for_its_first_days_and_no_longer(first, tmp_path):
    items, events, towers, found = pd.concat([ITEMS, kinds(hit=[900])]), launches(), first, []
    for number, more in enumerate([0, 50, 600]):  # four periods have about 200 events
        later = log(range(more), np.arange(more) % 100, (31 + number) * DAY + np.arange(more))
        events = pd.concat([events, later]) if more else events
        towers = night(tmp_path / str(number), items, events, last_night=towers)
        found.append(shares(towers, kinds(hit=[900]), len(items)).item())
    assert found[0] == pytest.approx(shares(first, kinds(hit=[900]), len(ITEMS)).item(), rel=0.01)
    assert found[1] == pytest.approx(found[0], rel=0.3)
    assert found[2] == 0


def test_towers_without_a_prior_give_a_new_item_the_lowest(first, tmp_path):
    towers = shutil.copytree(first, tmp_path / "towers", ignore=shutil.ignore_patterns(NEW_ITEMS))
    assert shares(towers, kinds(hit=[900]), len(ITEMS)).item() == 0
