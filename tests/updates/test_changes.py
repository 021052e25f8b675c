"""Changed catalogue rows, through the command and a reader."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.updates.conftest import shop_items
from twotower import Retriever

IN_STOCK = {"in_stock": True}
NEW = "item_id,title,taste,price,in_stock\nnew,garden thing,garden,3,true\n"


def vector(shop, item):
    with Retriever(shop.config.store) as retriever:
        version = retriever.current
        return version.vectors.take(version.items.rows([item]), axis=0)[0].astype(float)


def test_a_reader_follows_without_opening_the_version_again(shop):
    with Retriever(shop.config.store) as retriever:
        index, before = retriever.current.index, shop.served(where=IN_STOCK)
        reply = shop.change("item_id,in_stock,listed\n00001,false,\n00005,true,\n00002,,false\n")
        assert (reply["outcome"], reply["items"]) == ("updated", 3)
        retriever.refresh()
        result = retriever.recommend(k=1000, where=IN_STOCK)
        assert set(result.item_ids) == before - {"00001", "00002"} | {"00005"}
        assert (result.update, retriever.current.index) == (reply["update"], index)
    assert shop.served() == set(shop_items().item_id) - {"00002"}


@pytest.mark.parametrize("seed", range(3))
def test_every_filter_agrees_with_the_changed_table(shop, seed):
    rng, items = np.random.default_rng(seed), shop_items().set_index("item_id")
    for step in range(3):
        ids = [*rng.choice(items.index, 30, replace=False), f"new{step}"]
        rows = shop_items().sample(len(ids), random_state=step).assign(item_id=ids)
        shop.write("change.parquet", rows)
        assert shop.cli("update", shop.folder / "change.parquet")["outcome"] == "updated"
        items = pd.concat([items.drop(ids, errors="ignore"), rows.set_index("item_id")])
    in_eu = items.region.map(lambda regions: "EU" in regions)
    cases = [
        (IN_STOCK, items.in_stock),
        ({"price": {"gte": 4, "lt": 9}}, items.price.between(4, 8)),
        ({"region": "EU", "in_stock": False}, in_eu & ~items.in_stock),
        ({"region": {"ne": "EU"}}, ~in_eu),
        ({"since": {"gt": "2023-06-01"}}, items.since > "2023-06-01"),
    ]
    with Retriever(shop.config.store) as retriever:
        everything = retriever.recommend(history=["00003"], k=1000, exclude_seen=False)
        assert everything.scores == sorted(everything.scores, reverse=True)
        for where, passes in cases:
            expected = [item for item in everything.item_ids if passes[item]]
            assert len(expected) == passes.sum()
            for exact in (False, True):
                options = {"where": where, "exact": exact, "exclude_seen": False}
                assert retriever.recommend(["00003"], k=20, **options).item_ids == expected[:20]
        capped = retriever.recommend(k=100, max_per={"taste": 2}).item_ids
        assert items.taste[capped].value_counts().tolist() == [2] * 8


def test_new_and_edited_items_get_the_vectors_that_a_reembed_gives(shop):
    shop.change(NEW)
    stored = vector(shop, "00009")
    shop.change("item_id,title,price\n00009,music thing,\n00010,,16\n")
    served = {item: vector(shop, item) for item in ("new", "00009", "00010")}
    assert abs(served["00009"] - stored).max() > 0.01
    assert "new" in shop.ask(history=["00000", "00008"], k=40, where=IN_STOCK).item_ids
    assert shop.cli("reembed")["outcome"] == "promoted"
    with Retriever(shop.config.store) as retriever:
        assert not len(retriever.current.beside.rows)
    for item, expected in served.items():
        np.testing.assert_allclose(vector(shop, item), expected, atol=1e-3)


def test_a_row_of_stock_alone_lists_no_item(shop):
    reply = shop.change("item_id,in_stock,price\n1,true,3\n")
    assert reply["unknown_items"] == 1
    assert "1" not in shop.served()
    shop.change("item_id,listed\n1,yes\n")
    assert "1" in shop.served(where={"price": 3})


def test_a_blank_cell_changes_nothing_and_an_empty_list_clears_it(shop):
    shop.change("Item ID;region;In stock\n00003;[];\n00006;;no\n")
    assert {"00003", "00006"} & shop.served(where={"region": "EU"}) == {"00006"}
    assert {"00003", "00006"} & shop.served(where=IN_STOCK) == {"00003"}


def test_the_same_file_twice_does_nothing_unless_another_came_between(shop):
    out, back = "item_id,in_stock\n00001,false\n", "item_id,in_stock\n00001,true\n"
    shop.change(out)
    files = shop.store.objects.listing("updates")
    assert shop.change(out)["outcome"] == "unchanged"
    assert shop.store.objects.listing("updates") == files
    assert [shop.change(text)["outcome"] for text in (back, out)] == ["updated"] * 2
    assert "00001" not in shop.served(where=IN_STOCK)


def test_configured_files_are_read_once_each_in_the_order_of_writing(shop):
    (folder := shop.folder / "changes").mkdir()
    (folder / "stale.csv").write_text("item_id,listed\n00007,false\n")
    os.utime(folder / "stale.csv", (0, 0))  # from before the catalogue
    (folder / "b.csv").write_text("item_id,price\n00001,100\n00002,100\n")
    (folder / "a.csv").write_text("item_id,price\n00001,200\n")
    os.utime(folder / "a.csv", ns=(0, (folder / "b.csv").stat().st_mtime_ns + 10**6))
    (folder / "quiet.csv").write_text("item_id,price\n")
    assert shop.cli("update")["items"] == 2
    assert shop.served(where={"price": 200}) == {"00001"}
    assert "00007" in shop.served()
    shop.change("item_id,price\n00001,300\n")
    assert shop.cli("update")["outcome"] == "unchanged"


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("item_id,in_stock\n00001,false\n00002,perhaps\n", 2, 'line 3, column "in_stock"'),
        ("item_id,listed\n00001,gone\n", 2, 'line 2, column "listed"'),
        ("item_id,in_stok\n00001,false\n", 2, "no column to change"),
        ("sku,in_stock\n00001,false\n", 2, 'no column "item_id"'),
        ("item_id,in_stock\n" + "".join(f"{n:05},0\n" for n in range(240)), 3, "192 items"),
        ("item_id,listed\n" + "".join(f"{n:05},0\n" for n in range(120)), 3, "withdraws 120"),
        ("item_id,region\n" + "".join(f"{n:05},eu\n" for n in range(240)), 3, "for 160 items"),
        (
            "item_id,price\n" + "".join(f"{n:05},{100 + n % 17 * 100}\n" for n in range(240)),
            3,
            "100 times",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_changes_nothing(shop, text, status, cause):
    reply = shop.change(text)
    assert (reply.status, cause in reply.err) == (status, True), reply.err
    assert not shop.store.objects.listing("updates")
    if status == 3:
        assert (reply["outcome"], shop.change(text, "--force")["outcome"]) == ("refused", "updated")


def test_taking_one_update_back_leaves_the_later_ones(shop):
    shop.change("item_id,price\n00001,100\n")
    wrong = shop.change(NEW + "00001,,,200,\n00002,,,200,\n")["update"]
    shop.change("item_id,price\n00002,300\n")
    assert shop.cli("update", "--undo", wrong)["outcome"] == "undone"
    prices = {price: shop.served(where={"price": price}) for price in (100, 200, 300)}
    assert prices == {100: {"00001"}, 200: set(), 300: {"00002"}}
    assert "new" not in shop.served()
    shop.cli("update", "--undo")
    assert "00002" in shop.served(where={"price": 3})
    assert shop.cli("update", "--undo", wrong).status == 2


def test_a_change_outlasts_builds_and_rollbacks_until_the_catalogue_is_newer(shop):
    shop.change(NEW + "00001,,,,false\n")
    shop.change("item_id,listed\n00002,false\n")
    watched = {"new", "00001", "00002"}
    assert shop.cli("reembed")["outcome"] == "promoted"
    assert watched & shop.served(where=IN_STOCK) == {"new"}
    shop.change("item_id,listed\n00002,true\n")
    assert watched & shop.served(where=IN_STOCK) == {"new", "00002"}
    shop.cli("rollback")
    assert watched & shop.served(where=IN_STOCK) == {"new", "00002"}
    shop.write("items.parquet", shop_items())
    assert shop.cli("reembed")["outcome"] == "promoted"
    assert watched & shop.served(where=IN_STOCK) == {"00001", "00002"}


def test_a_reembed_is_due_after_many_changes(shop):
    assert shop.change("item_id,price\n00001,2.5\n")["reembed_due"] is None
    many = "item_id,price\n" + "".join(f"{n:05},2.5\n" for n in range(30))
    assert shop.change(many)["reembed_due"] == "30 of its 240 items have changed"


def test_it_needs_no_spark(shop):
    (shop.folder / "new.csv").write_text(NEW)
    shop.deliver("more", ("u1", "new", 5))
    code = (
        "import sys; from twotower.cli import main\n"
        "assert main(['update', 'new.csv']) == 0 and 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=shop.folder, check=True)


def test_a_value_that_a_later_file_confirms_outlasts_an_undo(shop):
    wrong = shop.change("item_id,in_stock\n00001,false\n00002,false\n")["update"]
    confirming = "item_id,in_stock\n00001,false\n"
    assert [shop.change(confirming)["outcome"] for _ in range(2)] == ["updated", "unchanged"]
    shop.cli("update", "--undo", wrong)
    assert {"00001", "00002"} & shop.served(where=IN_STOCK) == {"00002"}


def test_what_a_build_has_taken_over_is_no_reason_to_pass_over_a_row(shop):
    shop.change("item_id,title\ndropped,a thing\n")
    os.utime(shop.folder / "items.parquet")
    shop.change("item_id,in_stock,price\nearly,true,77\n00001,false,\n")
    wrong = shop.change("item_id,in_stock\n00001,true\n")["update"]
    shop.cli("reembed")
    assert not {"dropped", "early"} & shop.served()
    shop.change("item_id,title\ndropped,a thing\nearly,a thing\n")
    assert "dropped" in shop.served()
    assert shop.served(where={"price": 77, "in_stock": True}) == {"early"}
    assert "taken back" in shop.cli("update", "--undo", wrong)["reembed_due"]
    shop.change("item_id,in_stock\n00001,false\n")
    assert "00001" not in shop.served(where=IN_STOCK)


def test_a_huge_bound_on_a_number_is_compared_and_no_fault(shop):
    shop.change("item_id,price\n00001,50\n")
    assert len(shop.served(where={"price": {"lt": 10**400, "gt": -(10**400)}})) == 240


def test_a_feeds_older_file_does_not_undo_a_later_sell_out(shop):
    (shop.folder / "changes").mkdir()
    (shop.folder / "changes/a.csv").write_text("item_id,in_stock\n00001,true\n00002,false\n")
    shop.change("item_id,in_stock\n00001,false\n")
    assert shop.cli("update")["items"] == 1
    assert not {"00001", "00002"} & shop.served(where=IN_STOCK)
    assert "decimal" in shop.change("item_id,price\n00001,1.299\n").err
