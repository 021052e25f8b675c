"""Planted trends and new items, through the command and a reader."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.project import events_before, make_events
from tests.updates.conftest import NIGHT, Shop
from twotower import Retriever
from twotower.updates import trend

GARDENER, COOK = ["00000", "00008"], ["00001", "00009"]
SLOW_SELLER = "00232"  # of the garden
TYPED = """\
store = "store"
[events]
path = "events"
type = "type"
types = { purchase = 3, glance = 0, return = -3 }
[train]
epochs = 4
"""


@pytest.fixture(scope="module")
def bare_night(spark, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("bare"))
    shop.write("events/night.parquet", events_before(NIGHT).assign(type="purchase"))
    shop.file.write_text(TYPED)
    reply = shop.cli("run", "--as-of", NIGHT)
    assert reply["outcome"] == "promoted", reply.err
    return shop


@pytest.fixture
def bare(bare_night, tmp_path):
    """A copy, of a project with types of event and no catalogue."""
    return Shop(shutil.copytree(bare_night.folder, tmp_path / "bare"))


def usual(users=600):
    """Events like the night's, over the ten hours after it."""
    events = make_events(users=users, each=2, seed=1)
    minutes = np.random.default_rng(0).uniform(0, 600, len(events))
    return list(zip(events.user_id, events.item_id, minutes, strict=True))


def burst(item, users=100, start=540, taste=0):
    """Users of one taste take the item within an hour."""
    return [(f"u{taste + 8 * n}", item, start + 60 * n / users) for n in range(users)]


def update(shop, events, types="purchase"):
    shop.deliver("new", *events)
    table = pd.read_parquet(shop.folder / "events/new.parquet")
    shop.write("events/new.parquet", table.assign(type=types))
    reply = shop.cli("update")
    assert reply["outcome"] == "updated", reply.err


def place(shop, item, history=GARDENER):
    at = pd.Timestamp(NIGHT, tz="UTC") + pd.Timedelta(hours=10)
    return shop.ask(history=history, k=1000, at=at).item_ids.index(item)


def moved(shop):
    with Retriever(shop.config.store) as retriever:
        version = retriever.current
        return version.items.names(version.beside.rows), version.beside.vectors


def test_a_burst_rises_for_the_users_who_share_its_taste(shop):
    assert place(shop, SLOW_SELLER) > 10
    update(shop, usual() + burst(SLOW_SELLER))
    assert place(shop, SLOW_SELLER) == 0
    assert place(shop, SLOW_SELLER, COOK) > 5


def test_the_newer_of_two_equal_bursts_leads_despite_a_wrong_date(shop):
    wrong = ("u3", "00003", 2 * 365 * 24 * 60)
    update(shop, [*usual(), *burst("00224", start=100), *burst(SLOW_SELLER), wrong])
    assert place(shop, SLOW_SELLER) == 0
    assert place(shop, "00224") > 1


def test_a_log_that_goes_on_as_before_barely_moves(shop):
    def tops():
        return [set(shop.ask(user_id=f"u{user}").item_ids) for user in range(1000, 1016)]

    before = tops()
    update(shop, usual())
    assert np.mean([len(old & new) for old, new in zip(before, tops(), strict=True)]) >= 8


@pytest.mark.parametrize("others", [0, 600])
@pytest.mark.parametrize(
    "events",
    [
        [("bot", SLOW_SELLER, 590 + n / 100) for n in range(900)],
        [(f"bot{b}", f"{n:05d}", 590 + n / 100) for b in range(3) for n in range(120, 240)],
        burst(SLOW_SELLER, users=3, start=599),
        burst(SLOW_SELLER, start=-5000),
    ],
    ids=["one click repeated", "crawlers", "a few users", "late events"],
)
def test_what_cannot_set_the_trend(shop, events, others):
    update(shop, usual(others) + events)
    assert place(shop, SLOW_SELLER) > 5


@pytest.mark.parametrize(
    ("types", "rises"),
    [(["purchase"], True), (["glance"], False), (["purchase", "return"], False)],
)
def test_weights_of_zero_and_dislikes_never_count(bare, types, rises):
    events, planted = usual(), burst(SLOW_SELLER)
    names = ["purchase"] * len(events) + [name for name in types for _ in planted]
    update(bare, events + planted * len(types), names)
    assert (place(bare, SLOW_SELLER) < 5) == rises


def test_with_no_catalogue_new_items_land_among_their_takers_items(bare):
    linked = [("stranger", "spade", 1), ("stranger", "rake", 2)]
    update(bare, [*burst("spade", 10), *burst("pan", 10, taste=1), *linked, ("loner", "lone", 3)])
    assert {"spade", "pan", "rake", "lone"} <= bare.served()
    for item, taste in (("spade", 0), ("pan", 1), ("rake", 0)):
        alike = bare.ask(similar_to=item, k=6).item_ids
        assert {int(other) % 8 for other in alike if other.isdigit()} == {taste}


def test_a_new_item_that_many_take_leads_their_lists(bare):
    update(bare, usual() + burst("spade"))
    assert place(bare, "spade") == 0
    assert place(bare, "spade", COOK) > 5


def test_the_bounds_keep_what_rises_and_every_new_item(bare, monkeypatch):
    monkeypatch.setattr(trend, "MAX_MOVED", 10)
    monkeypatch.setattr(trend, "MAX_EVENTS", 900)
    early = [(f"u{n}", f"new{n}", 0) for n in range(15)]
    update(bare, usual() + early + burst(SLOW_SELLER))
    assert set(moved(bare)[0]) == {SLOW_SELLER, *(item for _, item, _ in early)}


def test_the_same_events_give_the_same_vectors(bare, tmp_path):
    twin = Shop(shutil.copytree(bare.folder, tmp_path / "twin"))
    for shop in (bare, twin):
        update(shop, usual() + burst("spade"))
    np.testing.assert_equal(moved(bare), moved(twin))
