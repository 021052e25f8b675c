"""The nights of `tests/release/test_nights.py`, through the whole pipeline. They need --full."""

import pandas as pd
import pytest

from tests.nights import CATALOG, Shop, on_days, without_days
from tests.project import Project, day


class RealShop(Shop):
    def night(self, number, events=None, items=None):
        """Whether it went live."""
        project = self.project = Project(self.folder)
        project.write("events.parquet", self.until(number) if events is None else events)
        project.write("items.parquet", self.items if items is None else items)
        tables = {
            "events": {"path": "events.parquet"} | self.settings,
            "catalog": {"path": "items.parquet"} | CATALOG,
            "train": {"epochs": 1},
        }
        lines = ['store = "store"']
        for table, values in tables.items():
            lines += [f"{table}.{key} = {value!r}" for key, value in values.items()]
        project.file.write_text("\n".join(lines))
        self.reply = project.cli("run", "--as-of", day(number))
        return self.reply["outcome"] == "promoted"

    def force(self):
        assert self.project.cli("promote", self.reply["version"], "--force").status == 0


@pytest.fixture
def shop(full, request, tmp_path):
    if not full:
        pytest.skip("needs --full")
    request.getfixturevalue("spark")
    shop = RealShop(tmp_path)
    assert shop.night(35)
    return shop


def test_a_forced_lag_outlasts_a_reembed_and_excuses_no_stall(shop):
    assert not shop.night(36, shop.until(35))
    shop.force()
    shop.project.write("items.parquet", shop.items[1:])
    assert shop.project.cli("reembed")["outcome"] == "promoted"
    assert shop.night(37, shop.until(36)), shop.reply.err
    assert not shop.night(60, shop.until(36))


def test_broken_input_is_refused_and_a_forced_unit_stays(shop):
    assert not shop.night(36, without_days(shop.events, 20, 21))
    assert not shop.night(62, on_days(shop.events, 60, 62))
    assert not shop.night(36, items=shop.items.assign(sizes=[["?"]] * 200))
    shop.items["price"] *= 100
    assert not shop.night(36)
    shop.force()
    assert shop.night(37), shop.reply.err


def test_a_gap_is_a_hole_unless_a_refused_night_in_the_store_saw_it(shop):
    shop.events = without_days(shop.events, 35, 47)
    assert not shop.night(48) and "missing days" in shop.reply.err
    assert not shop.night(47)
    assert shop.night(49), shop.reply.err


def test_a_double_delivery_with_a_bot_goes_live_and_is_mended(shop):
    bot = shop.traffic(["bot"], 4000, 35, 36)
    assert shop.night(36, pd.concat([shop.until(36), shop.until(36), bot])), shop.reply.err
    assert shop.night(37), shop.reply.err


def test_a_new_window_and_user_column_go_live_and_another_project_does_not(shop):
    shop.settings["window_days"] = 14
    assert shop.night(36), shop.reply.err
    shop.settings["user"] = "household"
    assert shop.night(37, shop.events.assign(household="h" + shop.events.user_id)), shop.reply.err
    other = Shop(shop.folder, seed=1)
    shop.settings = {}
    assert not shop.night(38, other.events, other.items) and "same project" in shop.reply.err
