"""Updates on every kind of version, and what else reads them: exports and pinned readers."""

import shutil
import tarfile
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.features.tiny import text_model
from tests.project import events_before, make_events, make_items
from tests.servers import wait_for
from tests.updates.conftest import CONFIG, NIGHT, Shop, shop_items
from tests.updates.test_changes import IN_STOCK, NEW, vector
from tests.versions import copy_version, make_live, named
from twotower import Retriever
from twotower.pipeline import Pipeline


def test_a_store_of_format_1_takes_an_update_and_a_night_after_it(spark, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shop = Shop(tmp_path)
    shop.file.write_text(shop.file.read_text().replace("[export]\nk = 2\n", ""))
    events = pd.read_parquet(tmp_path / "events.parquet")
    early = events[events.timestamp >= "2024-02-06"].nsmallest(1, "timestamp")
    events = pd.concat([events, early.assign(user_id="stranger", item_id="new")])
    shop.write("events.parquet", events)
    reply = shop.change(
        "item_id,title,seller,in_stock,sizes\n"
        "00011,,,false,\n00012,,seller 7,,77|78\nnew,a thing,seller 7,true,77\n"
    )
    assert (reply["items"], reply["events"]) == (3, (events.timestamp >= "2024-02-06").sum())
    sellers = {f"{n:05}": n % 150 for n in range(600)} | {"00012": 7, "new": 7}

    def check():
        assert shop.served(where={"sizes": 77, "in_stock": True}) == {"00012", "new"}
        assert "00011" in shop.served(where={"in_stock": False})
        assert shop.served() - shop.served(user_id="stranger") == {"new"}
        bought = set(events.item_id[events.user_id == "u1"])
        assert shop.served(user_id="u1") == shop.served() - bought
        capped = shop.ask(user_id="stranger", k=200, max_per={"seller": 1}).item_ids
        assert sorted(sellers[item] for item in capped) == list(range(150))

    check()
    # Its ranker has learnt that users go back to a seller, here that of the new item.
    ranked, plain = (shop.ask(user_id="stranger", k=300, rank=rank) for rank in (True, False))
    assert {*ranked.item_ids} == {*plain.item_ids} and ranked.item_ids != plain.item_ids
    assert sellers[ranked.item_ids[0]] == 7
    assert shop.cli("run", "--as-of", "2024-02-07")["outcome"] == "promoted"
    check()


@pytest.fixture(scope="module")
def rich_night(spark, tmp_path_factory):
    """An approximate index, types, the repeat term, a ranker, a text encoder and given vectors."""
    shop = Shop(tmp_path_factory.mktemp("rich"))
    views = make_events(each=4).assign(event="view")
    bought = views[::2].assign(
        event="purchase", timestamp=lambda e: e.timestamp + pd.Timedelta("1h")
    )
    events = pd.concat([views, bought])
    shop.write("events/night.parquet", events[events.timestamp < NIGHT])
    shop.write("items.parquet", shop_items().assign(made=list(np.eye(8)[np.arange(240) % 8])))
    types = 'type = "event"\ntypes = { view = 1, purchase = 6, return = -6 }\n'
    shop.file.write_text(
        CONFIG.replace("[catalog]", f'{types}[catalog]\nvector = "made"').replace("= 4", "= 2")
        + f'[model]\ntext_encoder = "{text_model(tmp_path_factory.mktemp("text"))}"\n'
        + "[index]\nexact_up_to = 0\nk = 20\n[rank]\ncandidates = 50\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        scores = count()  # so that the ranker, which is scored second, ships
        patch.setattr("twotower.steps.rank.mean_ndcg", lambda *_: next(scores))
        reply = shop.cli("run", "--as-of", NIGHT)
    assert reply["outcome"] == "promoted", reply.err
    return shop


@pytest.fixture
def rich(rich_night, tmp_path):
    return Shop(shutil.copytree(rich_night.folder, tmp_path / "shop"))


def test_every_stage_of_a_request_serves_new_items(rich):
    new = [f"new{n}" for n in range(6)]
    rows = [f"{item},pets thing,pets,Mars,true" for item in new]
    rows += ["00006,,,Mars,", "00014,music thing,music,Mars,", "00022,,,Mars,false"]
    events = [("new0", "view"), ("new0", "view"), ("new1", "purchase"), ("new2", "return")]
    table = pd.DataFrame(events, columns=["item_id", "event"])
    times = pd.date_range(NIGHT, periods=len(events), freq="min", tz="UTC")
    rich.write("events/a.parquet", table.assign(user_id="stranger", timestamp=times))
    assert rich.change("\n".join(["item_id,title,taste,region,in_stock", *rows]))["events"] == 4
    on_mars = {"user_id": "stranger", "where": {"region": "Mars", "in_stock": True}}
    qualify = {"new0", *new[3:], "00006", "00014"}

    with Retriever(rich.config.store) as retriever:
        version, ask = retriever.current, retriever.recommend
        assert version.repeats and version.ranker and version.record.kind != "exact"
        for options in ({}, {"rank": False}, {"exact": True}, {"diversity": 0.5}, {"explore": 2}):
            assert sorted(ask(k=50, **on_mars, **options).item_ids) == sorted(qualify)
            few = ask(k=4, **on_mars, **options).item_ids
            assert len(set(few) & qualify) == 4
        approximate, exact = (ask(k=5, rank=False, exact=e, **on_mars) for e in (False, True))
        assert approximate.item_ids == exact.item_ids
        assert approximate.scores == pytest.approx(exact.scores, abs=1e-3)
        tastes = make_items().set_index("item_id").taste.to_dict()
        tastes |= dict.fromkeys(new, "pets") | {"00014": "music"}
        capped = ask(user_id="stranger", k=100, max_per={"taste": 3}).item_ids
        assert set(Counter(map(tastes.get, capped)).values()) == {3} and len(capped) == 24

        result = ask(k=50, reasons=True, **on_mars)
        reasons = dict(zip(result.item_ids, result.reasons, strict=True))
        assert reasons["new0"].by_type == {"view": 2}
        assert reasons["new3"].item_id in ("new0", "new1")
        assert (reasons["new3"].shared, reasons["00014"].shared) == ({"taste": ["pets"]}, {})
        again = ask(k=50, exclude_seen=False, **on_mars).item_ids
        assert set(again) == qualify | {"new1"}
        assert set(retriever.similar("new5", k=50, where={"region": "Mars"}).item_ids) == {
            *new[:5],
            *("00006", "00014", "00022"),
        }


def test_a_pretrained_encoder_gives_an_update_the_vectors_of_a_reembed(rich):
    reply = rich.change('{"item_id": "new", "made": [1, 2]}', name="change.jsonl")
    assert reply.status == 2 and "8 numbers long" in reply.err
    stored = vector(rich, "00009")
    rich.change(
        '{"item_id": "new", "title": "pets thing 7", "made": [0, 0, 0, 0, 0, 0, 1, 0]}\n'
        '{"item_id": "untitled", "taste": "pets"}\n'
        '{"item_id": "00009", "title": " music  thing 1 "}\n'
        '{"item_id": "00010", "price": 16}\n'
        '{"item_id": "00011", "title": "[]", "made": []}\n',
        name="change.jsonl",
    )
    served = {item: vector(rich, item) for item in ("new", "untitled", "00009", "00010", "00011")}
    assert abs(served["00009"] - stored).max() > 0.01
    assert rich.cli("reembed")["outcome"] == "promoted"
    assert rich.store.manifest(rich.live).stats.encode.text.encoded == 2
    for item, expected in served.items():
        np.testing.assert_allclose(vector(rich, item), expected, atol=2e-3)


def test_exports_follow_updates_and_a_rollback_brings_back_no_stale_one(shop):
    shop.append("[export]\nk = 999\nwhere = { in_stock = true }\n")
    first, users = shop.live, set(events_before(NIGHT).user_id)
    Pipeline().export_live(shop.config)
    make_live(shop.store, copy_version(shop.store, shop.store, named("next")))
    (shop.folder / "exports/LIVE").write_text(named("next"))
    shop.deliver("a", ("stranger", "00002", 5))
    shop.change(NEW + "00001,,,,false\n")
    shop.change("item_id,listed\n00003,false\n")
    assert shop.cli("rollback")["live"] == first
    exports = shop.folder / "exports"
    lists = pd.read_parquet(exports / (exports / "LIVE").read_text().strip()).set_index("user_id")
    assert sorted(lists.index) == sorted(users | {"stranger"})
    on_sale = set(shop_items().query("in_stock").item_id) - {"00001", "00003"} | {"new"}
    assert set(lists.item_ids.explode()) == on_sale
    assert set(lists.item_ids["stranger"]) == on_sale - {"00002"}

    assert shop.cli("export", shop.folder / "vectors", "--vectors")["items"] == 240
    vectors = pd.read_parquet(shop.folder / "vectors").set_index("item_id").vector
    assert set(vectors.index) == set(shop_items().item_id) - {"00003"} | {"new"}
    for item in ("new", "00002"):
        np.testing.assert_array_equal(vectors[item], vector(shop, item))


def test_a_pinned_version_follows_stock_withdrawals_and_histories(shop):
    first = shop.live
    make_live(shop.store, copy_version(shop.store, shop.store, named("next")))
    with Retriever(shop.config.store, first, poll_seconds=0.01) as pinned:
        before = set(pinned.recommend(k=999, where=IN_STOCK).item_ids)
        shop.deliver("a", ("stranger", "00003", 5), ("stranger", "new", 6))
        text = "item_id,title,in_stock,listed\nnew,a thing,true,\n00001,,false,\n00002,,,false\n"
        number = shop.change(text)["update"]
        wait_for(lambda: pinned.current.update.number == number, seconds=5)
        result = pinned.recommend(user_id="stranger", k=999, where=IN_STOCK)
    assert (result.version, result.unknown_user) == (first, False)
    assert set(result.item_ids) == before - {"00001", "00002", "00003"}


def test_with_no_catalogue_an_item_stays_withdrawn_after_the_night(spark, tmp_path):
    shop = Shop(tmp_path)
    shop.write("events/night.parquet", events_before(NIGHT))
    shop.file.write_text('store = "store"\n[events]\npath = "events"\n[train]\nepochs = 2\n')
    assert shop.cli("run", "--as-of", NIGHT)["outcome"] == "promoted"
    shop.deliver("a", ("u1", "00001", 5), ("u1", "new", 6), ("u1", "banned", 7))
    assert shop.change("item_id,listed\n00001,false\nbanned,false\n")["items"] == 2
    watched = {"00001", "00002", "new", "banned"}
    assert watched & shop.served() == {"00002", "new"}
    reply = shop.cli("run", "--as-of", f"{NIGHT}T01:00Z")
    assert reply["outcome"] == "promoted", reply.err
    assert watched & shop.served() == {"00002", "new"}
    shop.change("item_id,listed\n00001,true\n")
    assert watched & shop.served() == {"00001", "00002", "new"}


def test_a_value_of_another_type_than_the_versions_passes_no_filter(shop):
    """`region` goes from lists of text to numbers, and `in_stock` from booleans to counts."""
    shop.write("items.parquet", shop_items().assign(region=7, in_stock=5))
    shop.change("item_id,region,in_stock\n00001,Mars,false\n00002,,true\n")
    types = '[catalog]\ntypes = { region = "number", in_stock = "number" }'
    shop.file.write_text(shop.file.read_text().replace("[catalog]", types))
    assert shop.cli("reembed")["outcome"] == "promoted"
    everything = set(shop_items().item_id)
    assert everything - shop.served(where={"region": {"gte": 0}}) == {"00001"}
    assert everything - shop.served(where=IN_STOCK) == {"00001"}
    assert shop.served(where={"in_stock": 1}) == {"00002"}

    shop.change("item_id,region,in_stock\n00003,8,0\n00005,,3\n")
    assert shop.served(where={"region": 8}) == {"00003"}
    shop.cli("rollback")
    assert {"00001", "00003", "00005"} & shop.served(where=IN_STOCK) == {"00005"}
    assert shop.served(where={"region": "Mars"}) == {"00001"}
    assert "00003" not in shop.served(where={"region": {"ne": "US"}})
    capped = shop.ask(k=999, max_per={"region": 1, "in_stock": 2}).item_ids
    assert 0 < len(capped) <= 4
