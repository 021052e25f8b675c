"""A share of the users on a version that is not live."""

import shutil

import pytest
from fastapi.testclient import TestClient

from tests.project import DAYS, Project, day
from tests.servers import wait_for
from twotower import Retriever
from twotower.serving.http.app import create_app
from twotower.serving.request import Request
from twotower.version.verdict import Check

USERS = [f"u{number}" for number in range(1000)]


@pytest.fixture(scope="module")
def built(first_night, tmp_path_factory):
    project = Project(shutil.copytree(first_night.folder, tmp_path_factory.mktemp("canary") / "p"))
    return project, project.cli("run", "--as-of", day(DAYS - 4), "--no-promote")["version"]


@pytest.fixture
def shop(built, tmp_path):
    return Project(shutil.copytree(built[0].folder, tmp_path / "shop"))


@pytest.fixture
def new(built):
    return built[1]


def users_on(retriever, version):
    retriever.refresh()
    results = retriever.recommend_batch([Request(user_id=user, k=1) for user in USERS])
    return {user for user, result in zip(USERS, results, strict=True) if result.version == version}


def test_every_reader_sends_the_same_users_and_a_larger_share_only_adds(shop, new):
    live = shop.live
    with Retriever(shop.config.store, poll_seconds=0.01) as running:
        assert shop.cli("canary", new, "--share", 0.1)["live"] == live
        wait_for(lambda: running.served.canary)
        few = users_on(running, new)
        assert 70 < len(few) < 130 and few == users_on(Retriever(shop.config.store), new)
        user = min(few)
        pinned = Retriever(shop.config.store, new).recommend(user_id=user, k=5)
        assert running.recommend(user_id=user, k=5) == pinned
        assert shop.cli("recommend", "--user", user)["version"] == new
        assert running.recommend(["00001"]).version == running.version == live

        with TestClient(create_app(shop.config.store)) as client:
            assert client.post("/recommend", json={"user_id": user}).json()["version"] == new
            assert client.get("/health").json()["canary"] == {"version": new, "share": 0.1}
            assert f'twotower_lists_total{{version="{new}"}} 1.0' in client.get("/metrics").text
        shop.cli("canary", new, "--share", 0.5)
        assert 450 < len(more := users_on(running, new)) < 550 and few < more


@pytest.mark.parametrize("ending", ["promote", "promote live", "rollback", "share 0"])
def test_what_ends_it(shop, new, ending):
    live = shop.live
    shop.cli("canary", new, "--share", 0.5)
    words = {"promote": ["promote", new], "share 0": ["canary", new, "--share", 0]}
    words["promote live"] = ["promote", live]
    assert shop.cli(*words.get(ending, [ending]))["live"] == (new if ending == "promote" else live)
    assert shop.cli("status")["canary"] is None
    with Retriever(shop.config.store) as retriever:
        assert len(users_on(retriever, shop.live)) == len(USERS)


def test_nights_and_prunes_leave_it_alone_and_updates_reach_it(shop, new):
    live = shop.live
    shop.append("[prune]\nkeep = 0\ngrace_hours = 0\n")
    shop.cli("canary", new, "--share", 1)
    night = shop.cli("run", "--as-of", day(DAYS - 3))
    assert (night["outcome"], "a canary is running" in night.err) == ("kept", True)
    shop.cli("prune")
    states = {each["version"]: each["state"] for each in shop.cli("status")["versions"]}
    assert states == {live: "live", new: "canary"}
    assert "100% of the users" in (shop.folder / "store/reports/index.html").read_text()

    (file := shop.folder / "c.csv").write_text("item_id,title,listed\nnew,thing,\n00001,,false\n")
    shop.cli("update", file)
    result = shop.ask(user_id="nobody", k=999)
    assert (result.version, {"new", "00001"} & set(result.item_ids)) == (new, {"new"})


def test_it_faces_the_gate(shop, new):
    for words in ([shop.live, "--share=0.1"], [new, "--share=5"], ["nonsense", "--share=0"]):
        assert shop.cli("canary", *words).status == 2
    failed = {"checks": [Check(name="collapse", passed=False, message="")]}
    shop.store.put_verdict(shop.store.verdict(new).model_copy(update=failed))
    assert shop.cli("canary", new, "--share=0.1").status == 3
    assert shop.cli("canary", new, "--share=0.1", "--force")["canary"]["version"] == new


def test_a_damaged_canary_leaves_all_users_on_the_live_version(shop, new):
    shop.cli("canary", new, "--share", 1)
    (shop.folder / "store/versions" / new / "index.faiss").write_bytes(b"")
    (file := shop.folder / "c.csv").write_text("item_id,listed\n00001,false\n")
    assert shop.cli("update", file)["outcome"] == "updated"
    result = shop.ask(user_id="nobody", k=999)
    assert (result.version, "00001" in result.item_ids) == (shop.live, False)
    assert shop.cli("canary", new, "--share", 0)["canary"] is None


def test_a_rollback_never_gives_all_users_to_the_canary(shop, new):
    old = shop.live
    shop.cli("promote", new)
    shop.cli("canary", old, "--share", 0.1)
    assert (shop.cli("rollback")["live"], shop.cli("status")["canary"]) == (new, None)
