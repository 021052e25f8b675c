"""A store that twotower 0.1 wrote keeps working. `make_fixture.py` says what it holds."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from pydantic import Field

from tests.formats.make_fixture import make_items
from tests.project import Project
from twotower import Retriever
from twotower.config import Config, Settings
from twotower.config.inputs import Events
from twotower.config.model import Train


@pytest.fixture
def shop(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return Project(tmp_path)


def stored_answers(shop):
    return json.loads((shop.folder / "answers.json").read_text())


def assert_answers_as_stored(shop, version, like=None):
    with Retriever(shop.config.store, version) as retriever:
        for request, expected in stored_answers(shop)[like or retriever.version]:
            found = retriever.recommend(k=10, **request).as_dict()
            assert found.pop("scores") == pytest.approx(expected.pop("scores"), abs=1e-3), request
            assert found | {"version": expected["version"]} == expected, request


def test_both_versions_answer_as_they_did(shop):
    first, second = stored_answers(shop)
    assert_answers_as_stored(shop, first)
    assert_answers_as_stored(shop, None, like=second)


def test_all_that_lies_beside_the_versions_opens(shop):
    first, second = stored_answers(shop)
    status = shop.cli("status")
    assert [(v["version"], v["items"], v["state"]) for v in status["versions"]] == [
        (first, 600, "rollback target"),
        (second, 596, "live"),
    ]
    assert [entry["live"] for entry in status["log"]] == [first, second]
    assert "passed the gate" in Path(shop.cli("report")["path"]).read_text()
    verdict, stats = shop.store.verdict(second), shop.store.manifest(second).stats
    assert (verdict.against, verdict.lists.users) == (first, verdict.quality.users)
    assert (stats.prepare.events.count, stats.train.warm, stats.rank.shipped) == (8111, True, True)


def test_it_rolls_back(shop):
    first, _ = stored_answers(shop)
    shop.file.write_text(shop.file.read_text().replace("[export]\nk = 2\n", ""))
    assert shop.cli("rollback")["live"] == first
    assert_answers_as_stored(shop, None, like=first)


def test_it_is_reembedded_and_carries_a_new_night(spark, shop):
    first, second = stored_answers(shop)
    assert shop.cli("reembed")["outcome"] == "promoted"
    assert_answers_as_stored(shop, None, like=second)  # the catalogue is the same

    shop.write("items.parquet", make_items()[8:])
    night = shop.cli("run", "--as-of", "2024-02-07")
    assert night["outcome"] == "promoted" and "left out     none" in night.err
    assert shop.store.manifest(shop.live).stats.prepare.catalog.rows == 600
    assert len(shop.ask(history=[], k=999, where={"sizes": {"gt": 9}}).item_ids) == 296
    assert set(pd.read_parquet(shop.folder / "exports" / shop.live).version) == {shop.live}
    assert not (shop.folder / "exports" / first).exists()  # it is the oldest of four


def test_a_night_continues_from_its_towers_and_is_compared_with_it(spark, shop):
    second = shop.live
    version = shop.cli("run", "--as-of", "2024-02-07", "--no-promote")["version"]
    assert shop.store.plan(version).warm_start == second
    types = {"in_stock": "boolean", "price": "number", "region": "text", "added": "time"}
    assert shop.store.plan(version).filter_types == types | {"sizes": "number"}
    passed = {check.name for check in shop.store.verdict(version).checks if check.passed}
    assert passed >= {"live version", "history", "last day", "filled columns"}


def test_a_setting_may_be_added_and_another_renamed(spark, shop, monkeypatch):
    """As a later twotower's config might: it has `train.shuffle`, and calls `user` `visitor`."""

    class LaterEvents(Events):
        user: str = Field("user_id", alias="visitor")
        model_config = Events.model_config | {"serialize_by_alias": True}

    class LaterTrain(Train):
        shuffle: bool

    class LaterSettings(Settings):
        events: LaterEvents
        train: LaterTrain

    class LaterConfig(Config):
        events: LaterEvents
        train: LaterTrain

    assert shop.cli("reembed")["outcome"] == "promoted"  # so that a version of each format is there
    reembed, (_, second) = shop.live, stored_answers(shop)
    monkeypatch.setattr("twotower.config.Config", LaterConfig)
    for module in ("twotower.config", "twotower.run"):
        monkeypatch.setattr(f"{module}.Settings", LaterSettings)
    text = shop.file.read_text().replace("[events]\n", '[events]\nvisitor = "user_id"\n')
    shop.file.write_text(text.replace("[train]\n", "[train]\nshuffle = true\n"))

    for version in (second, reembed):
        assert_answers_as_stored(shop, version, like=second)
    night = shop.cli("run", "--as-of", "2024-02-07", "--no-promote")["version"]
    plan, checks = shop.store.plan(night), shop.store.verdict(night).checks
    assert plan.settings["events"]["visitor"] == "user_id" and plan.warm_start == reembed
    assert {"live version", "history", "last day"} <= {c.name for c in checks if c.passed}
