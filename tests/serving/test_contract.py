"""Python, the CLI, HTTP and the export give the same answers, with a ranker and without."""

import json
import shutil
import uuid

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from tests.project import DAYS, Project, day, events_before, make_items
from twotower.serving.http.app import create_app

ITEMS = make_items(248).set_index("item_id")
EVERYTHING = ITEMS.index.tolist()


@pytest.fixture(scope="module")
def shop(second_night, tmp_path_factory):
    return Project(shutil.copytree(second_night.folder, tmp_path_factory.mktemp("shop") / "p"))


def flags(request):
    for name, value in request.items():
        flag = {"user_id": "--user", "k": "-k"}.get(name, "--" + name.replace("_", "-"))
        if isinstance(value, bool):
            yield flag if value else flag.replace("--", "--no-")
        elif name == "max_per":
            yield from (f"{flag}={column}={most}" for column, most in value.items())
        else:
            spelt = {list: ",".join, dict: json.dumps}.get(type(value), str)(value)
            yield from (flag, spelt)


@pytest.fixture(scope="module", params=["python", "cli", "http", "export"])
def ask(request, shop):
    def export(user_id=None, **options):
        if user_id != "u1":
            pytest.skip("an export answers for the version's own users only")
        folder = shop.folder / uuid.uuid4().hex
        assert shop.cli("export", folder, *flags(options))["users"] > 1400
        row = pd.read_parquet(folder).set_index("user_id").loc[user_id]
        return {"version": row.version, "item_ids": list(row.item_ids), "scores": list(row.scores)}

    with TestClient(create_app(shop.config.store)) as client:
        yield {
            "python": lambda **options: shop.ask(**options).as_dict(),
            "cli": lambda **options: json.loads(shop.cli("recommend", *flags(options)).out),
            "http": lambda **options: client.post("/recommend", json=options).json(),
            "export": export,
        }[request.param]


def history_of(user):
    events = events_before(day(DAYS - 4)).query(f"user_id == '{user}'")
    return events.sort_values("timestamp")


@pytest.mark.parametrize(
    "options",
    [
        {"k": 20},
        {"k": 20, "rank": False, "exclude_seen": False, "where": {"in_stock": {"ne": False}}},
        {"k": 8, "max_per": {"taste": 3}, "diversity": 0.3, "exclude": ["00009", "nowhere"]},
    ],
)
def test_every_interface_gives_pythons_answer(ask, shop, options):
    found, expected = ask(user_id="u1", **options), shop.ask(user_id="u1", **options)
    assert (found["version"], found["item_ids"]) == (shop.live, expected.item_ids)
    assert found["scores"] == pytest.approx(expected.scores, abs=1e-4)


@pytest.mark.parametrize("k", [0, 1, 1000])
def test_k(ask, k):
    unseen = set(EVERYTHING) - set(history_of("u1").item_id)
    found = ask(user_id="u1", k=k)
    assert len(set(found["item_ids"]) & unseen) == len(found["scores"]) == min(k, len(unseen))
    assert found["scores"] == sorted(found["scores"], reverse=True)


def test_a_users_own_history_gives_their_answer(ask):
    events = history_of("u2")
    given = ask(history=list(events.item_id), times=[t.isoformat() for t in events.timestamp], k=9)
    assert given == ask(user_id="u2", k=9)


def test_an_unknown_user_and_an_empty_history_get_the_bestsellers(ask):
    empty = ask(history=[], k=8)
    assert ask(user_id="nobody", k=8) == empty | {"unknown_user": True}
    assert sum(int(item) < 16 for item in empty["item_ids"]) >= 7


def test_unknown_items_are_skipped_and_named(ask):
    known = ask(history=["00003"], k=5)
    assert ask(history=["3", "00003", "é"], k=5) == known | {"unknown_items": ["3", "é"]}


def test_someone_who_has_seen_everything_gets_nothing(ask):
    assert ask(history=EVERYTHING, k=5)["item_ids"] == []
    assert len(ask(history=EVERYTHING, k=5, exclude_seen=False)["item_ids"]) == 5


def test_similar_items_keep_the_filters(ask):
    found = ITEMS.loc[ask(similar_to="00004", k=10, where={"in_stock": True})["item_ids"]]
    assert found.in_stock.all() and list(found.taste) == ["sport"] * 10
    assert "00004" not in found.index
