"""Where a new item starts, in a shop whose new garden items sell and whose new pet items do not."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.project import DAYS, START, day, events_before, make_items
from tests.updates.conftest import NIGHT, Shop
from twotower import Retriever

LAUNCH_DAYS, EVENTS_OF_A_HIT = DAYS - 6, 15


def items_of(taste, *ids):
    columns = {"title": f"{taste} thing", "taste": taste, "price": 5.0, "in_stock": True}
    return pd.DataFrame({"item_id": ids, **columns})


def launched(taste):
    return [f"{taste}{number}" for number in range(LAUNCH_DAYS)]


ITEMS = pd.concat(
    [
        make_items(),
        items_of("garden", "unsold", *launched("garden")),
        items_of("pets", *launched("pets")),
    ]
)
NEW = pd.concat([items_of("garden", "hit"), items_of("pets", "flop")])


def launches(taste, number_of_taste, each):
    """One item comes out on each day, and `each` users of its taste take it on that day."""
    days, hours = np.divmod(np.arange(LAUNCH_DAYS * each), each)
    return pd.DataFrame(
        {
            "user_id": [f"u{n % 180 * 8 + number_of_taste}" for n in range(len(days))],
            "item_id": np.array(launched(taste))[days],
            "timestamp": START + pd.to_timedelta(days * 24 + hours, "h"),
        }
    )


def write_events(shop, until):
    new = [launches("garden", 0, EVENTS_OF_A_HIT), launches("pets", 6, 1)]
    shop.write("events.parquet", pd.concat([events_before(until), *new]))


def popularity(shop, *ids):
    with Retriever(shop.config.store) as retriever:
        version = retriever.current
        return version.vectors.take(version.items.rows(ids), axis=0)[:, -1].astype(float)


@pytest.fixture(scope="module")
def launch_night(spark, tmp_path_factory):
    shop = Shop.create(tmp_path_factory.mktemp("launches"), items=ITEMS)
    write_events(shop, NIGHT)
    assert shop.cli("run", "--as-of", NIGHT)["outcome"] == "promoted"
    return shop


@pytest.fixture
def shop(launch_night, tmp_path):
    return Shop(shutil.copytree(launch_night.folder, tmp_path / "shop"))


def test_an_update_a_reembed_and_the_next_night_start_a_new_item_alike(shop):
    shop.change(NEW.to_csv(index=False))
    hit, flop, unsold = updated = popularity(shop, "hit", "flop", "unsold")
    assert hit > flop > 0
    assert hit > unsold
    gardeners = shop.ask(history=["00000"], k=1000).item_ids
    assert gardeners.index("hit") < gardeners.index("unsold")

    shop.write("items.parquet", pd.concat([ITEMS, NEW]))
    assert shop.cli("reembed")["outcome"] == "promoted"
    np.testing.assert_array_equal(popularity(shop, "hit", "flop", "unsold"), updated)

    write_events(shop, day(DAYS - 4))
    assert shop.cli("run", "--as-of", day(DAYS - 4))["outcome"] == "promoted"
    np.testing.assert_allclose(popularity(shop, "hit", "flop"), [hit, flop], atol=0.03)
    assert popularity(shop, "unsold") == 0


@pytest.mark.parametrize("command", ["update", "reembed"])
def test_a_bulk_of_new_items_leaves_the_lists_to_those_that_sell(shop, command):
    bulk = items_of("garden", *(f"bulk{n}" for n in range(10_000)))
    before = shop.ask(history=["00000"], k=10).item_ids
    if command == "update":
        shop.change(bulk.to_csv(index=False))
    else:
        shop.write("items.parquet", pd.concat([ITEMS, bulk]))
        assert shop.cli("reembed")["outcome"] == "promoted"
    assert 0 < popularity(shop, "bulk0") < 0.01
    assert shop.ask(history=["00000"], k=10).item_ids == before
