"""A whole night on a log with types, and what its version answers."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from tests.project import DAYS, Project, day, make_events, make_items
from twotower import Retriever, TwoTowerError
from twotower.evaluation.comparison import Comparison, gate_users
from twotower.evaluation.holdout import ListRules
from twotower.serving.http.app import create_app

TYPES = 'type = "event"\ntypes = { view = 1, purchase = 6, return = -6 }\n[catalog]'
ITEMS = make_items().set_index("item_id")
# Of one user. Item 00300 is in no catalogue until the re-embed.
KNOWN = [
    *[("00201", "view"), ("00201", "view"), ("00201", "Purchase"), ("00202", "VIEW")],
    *[("00203", "purchase"), ("00203", "return"), ("00204", "share"), ("00205", "view")],
    *[("00300", "view"), ("00301", "purchase")],
]


def typed_events():
    """Every item is viewed first. Half of the views end in a purchase, an hour later."""
    views = make_events(users=900, each=4).assign(event="view")
    bought = views[::2].assign(
        event="purchase", timestamp=lambda e: e.timestamp + pd.Timedelta("1h")
    )
    known = pd.DataFrame(KNOWN, columns=["item_id", "event"]).assign(
        user_id="known", timestamp=pd.date_range(day(20), periods=len(KNOWN), tz="UTC")
    )
    return pd.concat([views, bought, known], ignore_index=True)


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("typed"), typed_events())
    config = (
        project.file.read_text().replace("[catalog]", TYPES).replace("epochs = 4", "epochs = 2")
    )
    project.file.write_text(config + "[rank]\ncandidates = 50\n")
    reply = project.cli("run", "--as-of", day(DAYS - 1))
    assert reply["outcome"] == "promoted", reply.err
    return project


@pytest.fixture(scope="module")
def retriever(shop):
    with Retriever(shop.config.store) as retriever:
        yield retriever


@pytest.mark.parametrize(
    ("exclude_seen", "left_out"),
    [
        (None, {"00201", "00203"}),
        (True, {"00201", "00202", "00203", "00205"}),
        (False, {"00203"}),
        ([], {"00203"}),
        (["View"], {"00201", "00202", "00203", "00205"}),
    ],
)
def test_types_rule_items_out_and_a_dislike_always_does(retriever, exclude_seen, left_out):
    found = retriever.recommend(user_id="known", k=999, exclude_seen=exclude_seen).item_ids
    assert sorted(found) == sorted(set(ITEMS.index) - left_out)


def test_a_type_that_is_not_named_is_counted_in_the_log_and_refused_in_a_request(shop, retriever):
    left_out = shop.store.manifest(shop.live).stats.prepare.events.left_out
    assert (left_out["type not in [events] types"], left_out["item never in the catalogue"]) == (
        1,
        2,
    )
    for bad in ({"types": ["share"]}, {"types": []}, {"exclude_seen": ["share"]}):
        with pytest.raises(TwoTowerError, match=f"^{next(iter(bad))}: "):
            retriever.recommend(history=["00001"], **bad)


def test_what_was_just_viewed_comes_first_under_any_filter_that_it_passes(retriever):
    """Item 00231 hardly sells and is in stock. Item 00230 is not."""
    asked = {"history": ["00230", "00231"], "types": ["view"] * 2, "rank": False, "k": 30}
    asked |= {"times": [f"{day(30)}T10:00Z"] * 2, "at": f"{day(30)}T10:30Z"}
    assert set(retriever.recommend(**asked).item_ids[:2]) == {"00230", "00231"}
    for options, first, absent in [
        ({"where": {"in_stock": True}}, "00231", "00230"),
        ({"where": {"in_stock": False}}, "00230", "00231"),
        ({"exclude": ["00231"]}, "00230", "00231"),
    ]:
        found = retriever.recommend(**asked, **options)
        assert (found.item_ids[0], len(set(found.item_ids) - {absent})) == (first, 30)
        assert found == retriever.recommend(**asked, **options, exact=True)


def test_caps_treat_own_items_like_any_other(retriever):
    asked = {"history": list(ITEMS.index[100:160]), "types": ["view"] * 60, "rank": False}
    taken, expected = Counter(), []
    for item in retriever.recommend(k=999, **asked).item_ids:
        taken[ITEMS.taste[item]] += 1
        expected += [item] * (taken[ITEMS.taste[item]] <= 9)
    assert (
        retriever.recommend(k=99, max_per={"taste": 9}, candidates=1, **asked).item_ids == expected
    )


def test_a_dislike_lowers_its_neighbours_and_is_never_a_reason(retriever):
    def ask(history, types):
        found = retriever.recommend(history=history, types=types, k=999, reasons=True, rank=False)
        music = np.flatnonzero(ITEMS.taste[found.item_ids] == "music")
        return np.median(music), {reason and reason.item_id for reason in found.reasons}

    neutral, _ = ask(["00001"], ["purchase"])
    liked, _ = ask(["00001", "00010"], ["purchase"] * 2)
    disliked, named = ask(["00001", "00010", "00010"], ["purchase", "purchase", "return"])
    assert liked < neutral < disliked and disliked > 200 and named == {"00001"}
    assert ask(["00010"], ["return"])[0] > 200 and ask(["00010"], ["return"])[1] == {None}


def test_an_own_items_reason_is_a_count_in_every_interface(shop, retriever):
    asked = {"user_id": "known", "k": 240, "reasons": True, "exclude_seen": []}
    found = retriever.recommend(**asked).as_dict()
    assert found["reasons"][found["item_ids"].index("00201")] == {
        "item_id": None,
        "shared": {},
        "count": 3,
        "by_type": {"purchase": 1, "view": 2},
        "text": "bought once, viewed 2 times",
    }
    with TestClient(create_app(shop.config.store)) as client:
        assert client.post("/recommend", json=asked).json() == found
    flags = ["--history", "00001,00002", "--types", "view,purchase", "--exclude-seen-types", "view"]
    assert set(ITEMS.index) - set(shop.cli("recommend", *flags, "-k999")["item_ids"]) == {"00001"}
    assert shop.cli("export", shop.folder / "out", "-k9", "--reasons", "--no-exclude-seen")["users"]
    lists = pd.read_parquet(shop.folder / "out")
    counts = (
        typed_events()
        .query(f"timestamp < '{day(DAYS - 1)}T00:00Z'")
        .value_counts(["user_id", "item_id"])
    )
    rows = lists.explode(["item_ids", "reasons"])
    expected = [counts.get(pair) for pair in zip(rows.user_id, rows.item_ids, strict=True)]
    assert [reason["count"] for reason in rows.reasons] == expected and any(expected)


def test_the_gates_targets_and_bestsellers_follow_the_weights(shop, retriever):
    version = retriever.current
    rules, stats = ListRules.of(version.folder, version.spec), shop.store.manifest(shop.live).stats
    comparison = Comparison(version, stats.prepare, rules, gate_users(version, rules))
    assert {weight for user in comparison.users for weight in user.weights} == {1, 6}
    # Lists that find the purchases and none of the views.
    lists = [version.items.names(user.targets[user.weights == 6]) for user in comparison.users]
    buyers = sum(map(bool, lists))
    expected = 6 * buyers / (6 * buyers + len(lists) - buyers)
    assert comparison.quality(lists).ours.metrics["recall@10"].value == pytest.approx(expected)
    # Two views in one week, which count once, and a purchase.
    [row] = version.items.rows(["00201"])
    assert comparison.bestsellers.event_counts[row] == 1 + 6


def test_a_reembed_keeps_the_repeat_term_and_other_types_start_afresh(shop, retriever, tmp_path):
    project = Project(shutil.copytree(shop.folder, tmp_path / "project"))
    project.write("items.parquet", make_items(310))
    assert project.cli("reembed")["outcome"] == "promoted"
    asked = {"user_id": "known", "k": 999, "rank": False}
    before, after = (
        dict(zip(r.item_ids, r.scores, strict=True))
        for r in (retriever.recommend(**asked), project.ask(**asked))
    )
    assert {item: after[item] for item in before} == pytest.approx(before, abs=1e-4)
    assert "00300" in after and "00301" not in after

    project.file.write_text(project.file.read_text().replace("view = 1, ", ""))
    assert project.cli("run", "--as-of", day(DAYS))["outcome"] == "promoted"
    stats = project.store.manifest(project.live).stats
    assert not stats.train.warm
    assert stats.prepare.events.count == 1800 + 4  # the purchases, and four of KNOWN
