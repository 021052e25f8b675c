"""An item's audience, on the planted shop with types: user u has taste u % 8, as item i has."""

import json
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from tests.project import DAYS, TASTES, Project, day, make_events, make_items
from twotower import Retriever, cli
from twotower.errors import InputError
from twotower.serving.http import limits
from twotower.serving.http.app import create_app
from twotower.serving.request import MAX_K

WEIGHTS = {"shown": 0, "view": 1, "purchase": 6, "return": -6}
TYPES = 'type = "event"\ntypes = { shown = 0, view = 1, purchase = 6, return = -6 }\n[catalog]'
NIGHT = pd.Timestamp(day(DAYS), tz="UTC")
# Of taste 1. The first has only the planted events, the second none, and the third is in no
# catalogue until a re-embed.
ITEM, NEW, UNLISTED = "00241", "00249", "00257"
PLANTED = [
    *[("regular", ITEM, "purchase", days) for days in (15, 8, 1)],
    *[("lapsed", ITEM, "purchase", days) for days in (39, 38, 37)],
    *[("once", ITEM, "purchase", 1), ("viewer", ITEM, "view", 1), ("passer", ITEM, "shown", 1)],
    *[("returner", ITEM, "purchase", 3), ("returner", ITEM, "return", 2)],
    *[("early", UNLISTED, "purchase", 5), ("early viewer", UNLISTED, "view", 5)],
    *[(user, "00001", "view", 6) for user in ("early", "early viewer")],
]
EVERYONE = 10_000


def events_of(rows):
    """Each is a user, an item, a type and the days before the night."""
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "event", "days"])
    return events.assign(timestamp=NIGHT - pd.to_timedelta(events.pop("days"), "D"))


def night_events():
    crowd = make_events(users=800, each=5)
    crowd["event"] = np.where(crowd.index % 2, "view", "purchase")
    return pd.concat([crowd, events_of(PLANTED)], ignore_index=True)


@pytest.fixture(scope="module")
def built(spark, tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("audience"), items=make_items(256))
    project.write("events/night.parquet", night_events())
    config = project.file.read_text().replace("[catalog]", TYPES)
    project.file.write_text(config.replace("events.parquet", "events"))
    reply = project.cli("run", "--as-of", day(DAYS))
    assert reply["outcome"] == "promoted", reply.err
    return project


@pytest.fixture
def shop(built, tmp_path):
    return Project(shutil.copytree(built.folder, tmp_path / "shop"))


@pytest.fixture(scope="module")
def retriever(built):
    with Retriever(built.config.store) as retriever:
        yield retriever


@pytest.fixture(scope="module")
def client(built):
    with TestClient(create_app(built.config.store)) as client:
        yield client


def by_the_manual(version, events, item, ruled_out):
    """The formula of docs/audience.md, over the input."""
    ages = (events.timestamp.max() - events.timestamp).dt.total_seconds()
    weights = events.event.map(WEIGHTS).replace(0, 0.1)
    worth = weights / np.sqrt(1 + 16 * ages / ages.median())
    rows = version.items.rows([item, *events.item_id])
    vectors = version.vectors.take(rows, axis=0)[:, :-1].astype(float)
    is_own = events.item_id == item
    own = events[is_own]
    repeats = (own.timestamp > own.groupby("user_id").timestamp.transform("min")).sum()
    chance = (repeats + 1) / (len(own) + 2)

    def shares(values):
        sums = values.groupby(events.user_id).sum().clip(lower=0)
        return sums / (sums.sum() or 1)

    alike = worth * np.exp(10 * vectors[1:] @ vectors[0]) * ~is_own
    scores = (chance * shares(worth * is_own) + (1 - chance) * shares(alike)).drop(ruled_out)
    return (scores / scores.sum()).to_dict()


def assert_as_the_manual_says(retriever, events, item, ruled_out):
    found = retriever.audience(item, k=EVERYONE, exclude_seen=False)
    expected = by_the_manual(retriever.current, events, item, ruled_out)
    assert dict(zip(found.user_ids, found.scores, strict=True)) == pytest.approx(expected, rel=1e-3)
    assert found.scores == sorted(found.scores, reverse=True)


@pytest.mark.parametrize(("item", "ruled_out"), [(ITEM, ["returner"]), (NEW, []), ("00002", [])])
def test_scores_are_those_of_the_manual(retriever, item, ruled_out):
    events = night_events().query("item_id != @UNLISTED")
    assert_as_the_manual_says(retriever, events, item, ruled_out)


def test_frequent_and_recent_buyers_come_first(retriever):
    found = retriever.audience(ITEM, k=3, exclude_seen=False)
    assert (found.user_ids[0], set(found.user_ids[1:])) == ("regular", {"lapsed", "once"})
    assert found.version == retriever.version


def test_an_item_with_no_events_finds_the_users_of_its_taste(retriever):
    found = retriever.audience(NEW, k=50).user_ids
    assert {int(user[1:]) % 8 for user in found if user.startswith("u")} == {1}


@pytest.mark.parametrize(
    ("exclude_seen", "left_out"),
    [
        (None, {"returner", "regular", "lapsed", "once"}),
        (True, {"returner", "regular", "lapsed", "once", "viewer", "passer"}),
        (False, {"returner"}),
        (["View"], {"returner", "viewer"}),
    ],
)
def test_users_are_ruled_out_as_in_a_request(retriever, exclude_seen, left_out):
    found = retriever.audience(ITEM, k=EVERYONE, exclude_seen=exclude_seen).user_ids
    assert sorted(found) == sorted(set(night_events().user_id) - left_out)


def test_a_shorter_audience_is_the_start_of_a_longer_one(retriever):
    everyone = retriever.audience("00002", k=EVERYONE).user_ids
    for k in (0, 1, np.int64(200)):
        assert retriever.audience("00002", k=k).user_ids == everyone[:k]


def test_an_update_brings_events_users_and_items(shop):
    added = events_of(
        [
            *[("viewer", ITEM, "purchase", -0.1), ("u9", ITEM, "return", -0.1)],
            *[("stranger", ITEM, "view", -0.2), ("stranger", "00009", "purchase", -0.3)],
            *[("stranger", "fresh", "view", -0.3), ("u3", "unheard of", "view", -0.1)],
        ]
    )
    with Retriever(shop.config.store) as retriever:
        assert "viewer" in retriever.audience(ITEM).user_ids
        shop.write("events/day.parquet", added)
        (shop.folder / "new.csv").write_text(f"item_id,title,taste\nfresh,thing,{TASTES[3]}\n")
        assert shop.cli("update", shop.folder / "new.csv").status == 0
        retriever.refresh()
        found = retriever.audience(ITEM, k=EVERYONE)
        assert (found.update, found.user_ids[0]) == (1, "stranger")
        assert not {"viewer", "u9"} & set(found.user_ids)
        first, *others = retriever.audience("fresh", k=30).user_ids
        assert (first, {int(user[1:]) % 8 for user in others}) == ("stranger", {3})

        events = pd.concat([night_events(), added], ignore_index=True)
        events = events[~events.item_id.isin([UNLISTED, "unheard of"])]
        assert_as_the_manual_says(retriever, events, ITEM, ["returner", "u9"])
        assert_as_the_manual_says(retriever, events, "fresh", [])


def test_a_purchase_from_before_the_item_was_listed_rules_its_buyer_out(shop):
    shop.write("items.parquet", make_items(258))
    assert shop.cli("reembed")["outcome"] == "promoted"
    with Retriever(shop.config.store) as retriever:
        found = retriever.audience(UNLISTED, k=EVERYONE).user_ids
    assert set(night_events().user_id) - set(found) == {"early"}


def test_a_version_of_format_1_answers(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    events = pd.read_parquet(tmp_path / "events.parquet")
    with Retriever(tmp_path / "store") as retriever:
        own = events[
            (events.item_id == "00007") & (events.timestamp < retriever.current.plan.as_of)
        ]
        others, everyone = (
            set(retriever.audience("00007", k=EVERYONE, exclude_seen=seen).user_ids)
            for seen in (None, False)
        )
    assert everyone - others == set(own.user_id) != set()


def test_python_the_command_and_http_agree(built, retriever, client, capsys):
    expected = retriever.audience(ITEM, k=7, exclude_seen=["view"]).as_dict()
    body = {"item_id": ITEM, "k": 7, "exclude_seen": ["view"]}
    assert client.post("/audience", json=body).json() == expected
    assert "item_id" in json.dumps(client.get("/openapi.json").json()["paths"]["/audience"])
    words = ["audience", ITEM, "-k", "7", "--exclude-seen-types", "view"]
    assert json.loads(built.cli(*words).out) == expected
    assert cli.main([*words, "--config", str(built.file)]) == 0
    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line.split(maxsplit=2)[2] for line in lines] == expected["user_ids"]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"item_id": "nowhere"}, "item_id"),
        ({"item_id": 7}, "item_id"),
        ({"item_id": ITEM, "k": -1}, "k"),
        ({"item_id": ITEM, "k": "ten"}, "k"),
        ({"item_id": ITEM, "exclude_seen": "view"}, "exclude_seen"),
        ({"item_id": ITEM, "exclude_seen": ["like"]}, "exclude_seen"),
    ],
)
def test_a_bad_request_names_its_field(retriever, client, body, field):
    with pytest.raises(InputError, match=f"^{field}: "):
        retriever.audience(**body)
    reply = client.post("/audience", json=body)
    assert (reply.status_code, reply.json()["detail"].partition(":")[0].split(".")[0]) == (
        422,
        field,
    )


def test_the_command_reports_an_unknown_item(built):
    reply = built.cli("audience", "nowhere")
    assert (reply.status, reply.out, "no item 'nowhere'" in reply.err) == (2, "", True)


def test_the_server_has_limits(client, tmp_path):
    assert client.post("/audience", json={"item_id": ITEM, "k": MAX_K}).status_code == 200
    for body in ({"item_id": ITEM, "k": MAX_K + 1}, {"item_id": ITEM, "where": {}}, {}, []):
        assert client.post("/audience", json=body).status_code == 422
    assert client.post("/audience", content=b" " * (limits.MAX_BYTES + 1)).status_code == 413
    with TestClient(create_app(str(tmp_path))) as empty:
        assert empty.post("/audience", json={"item_id": ITEM}).status_code == 503


def test_slow_audiences_block_no_other_request_and_their_queue_is_bounded(client, monkeypatch):
    go_on, real = threading.Event(), Retriever.audience

    def slow(*arguments, **options):
        assert go_on.wait(60)
        return real(*arguments, **options)

    monkeypatch.setattr(Retriever, "audience", slow)
    monkeypatch.setattr(limits, "MAX_WAITING", 2)
    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(client.post, "/audience", json={"item_id": ITEM}) for _ in range(3)]
        try:
            assert next(as_completed(asked, 30)).result().status_code == 503
            assert client.post("/recommend", json={"user_id": "u1"}).status_code == 200
        finally:
            go_on.set()
    assert sorted(each.result().status_code for each in asked) == [200, 200, 503]
    assert client.post("/audience", json={"item_id": ITEM}).status_code == 200
