import shutil

import pandas as pd
import pytest

from tests.project import DAYS, Project, day, events_before, make_items

CONFIG = """\
store = "store"
[events]
path = "events"
[catalog]
path = "items.parquet"
changes = "changes/*.csv"
text = ["title"]
categorical = ["taste"]
numeric = ["price"]
filterable = ["in_stock", "price", "region", "since"]
[train]
epochs = 4
"""
NIGHT = day(DAYS - 5)


def shop_items():
    items = make_items()
    regions = [["EU"], ["US"], ["EU", "US"]]
    since = pd.Timestamp("2023-01-01", tz="UTC") + pd.to_timedelta(items.index, "D")
    return items.assign(region=[regions[n % 3] for n in items.index], since=since)


class Shop(Project):
    def change(self, text, *options, name="change.csv"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        return self.cli("update", self.folder / name, *options)

    def deliver(self, name, *events):
        """Each event is a user, an item and the minutes since the night's as-of."""
        users, items, minutes = zip(*events, strict=True)
        times = pd.Timestamp(NIGHT, tz="UTC") + pd.to_timedelta(minutes, "min")
        table = pd.DataFrame({"user_id": users, "item_id": items, "timestamp": times})
        self.write(f"events/{name}.parquet", table)

    def served(self, **options):
        return set(self.ask(k=1000, **options).item_ids)


@pytest.fixture(scope="session")
def shop_night(spark, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("shop"))
    shop.write("events/night.parquet", events_before(NIGHT))
    shop.write("items.parquet", shop_items())
    shop.file.write_text(CONFIG)
    reply = shop.cli("run", "--as-of", NIGHT)
    assert reply["outcome"] == "promoted", reply.err
    return shop


@pytest.fixture
def shop(shop_night, tmp_path):
    """A copy, of a project with several kinds of filter column and a folder of events."""
    return Shop(shutil.copytree(shop_night.folder, tmp_path / "shop"))
