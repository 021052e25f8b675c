"""What updates leave in the store: how much, for how long, and what damage to it does."""

import os
import shutil
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.project import DAYS, day
from tests.servers import wait_for
from tests.updates.conftest import NIGHT
from tests.versions import copy_version, make_live, named, release
from twotower import Retriever
from twotower.errors import DamagedError, TooNewError
from twotower.steps.prune import prune
from twotower.steps.update import undo, update
from twotower.store.disk import Disk
from twotower.version.plan import Night, TakenOver
from twotower.version.store import Store
from twotower.version.updates import Updates

AT_ONCE = "[prune]\nkeep = 0\ngrace_hours = 0\n"
SOLD_OUT = "item_id,in_stock\n00001,false\n"
IN_STOCK = {"in_stock": True}


def requests_of(action):
    """How often it reads from the store."""
    reads = [(Disk, "get"), (Disk, "listing"), (Disk, "folders"), (Updates, "_content")]
    with ExitStack() as stack:
        spies = [
            stack.enter_context(
                patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))
            )
            for owner, name in reads
        ]
        action()
    return sum(spy.call_count for spy in spies)


def test_hundreds_of_updates_cost_no_more_than_a_few_dozen(shop, full):
    """A day has 20 updates. Its night is a copy of the live version that claims their events."""
    shop.append(AT_ONCE)
    config, store, costs = shop.config, shop.store, []
    (shop.folder / "changes").mkdir()
    retriever = Retriever(config.store, poll_seconds=3600)
    for today in range(50 if full else 10):
        for n in range(20):
            file = shop.folder / "changes/now.csv"
            file.write_text(f"item_id,price\n{n % 5:05},{100 + today * 20 + n}\n")
            shop.deliver("now", (f"u{n}", "00200", today * 24 * 60 + n))
            done = update(config)
            assert (done.items, done.events) == (1, 1)
        files = store.objects.listing("updates") | store.objects.listing("log/updates")
        costs.append(
            {
                "objects": len(files),
                "bytes": sum(file.size for file in files.values()),
                "a poll with news": requests_of(retriever.refresh),
                "a quiet poll": requests_of(retriever.refresh),
                "a restart": requests_of(lambda: Retriever(config.store).close()),
                "status": requests_of(lambda: shop.cli("status", "--log", 1)),
            }
        )
        night, last = store.plan(shop.live).night, store.updates.head().number
        plan = copy_version(
            store,
            store,
            named(f"night-{today:03}"),
            night=Night(night.as_of + timedelta(days=1), night.planned_at),
            taken_over=TakenOver(0, last),
        )
        release(store, plan.version)
        prune(config)
    retriever.close()
    assert shop.served(where={"price": 99 + len(costs) * 20}) == {"00004"}
    # The number of parts goes up and down as they merge, and numbers gain digits.
    early, late = costs[:4], costs[len(costs) // 2 :]
    for name, slack in (dict.fromkeys(costs[0], 1) | {"bytes": 1.05}).items():
        assert max(c[name] for c in late) <= slack * max(c[name] for c in early), (name, costs)


def moved_to(shop, location):
    original, store = shop.store, Store(location)
    release(store, copy_version(original, store, original.live()).version)
    shop.file.write_text(shop.file.read_text().replace('"store"', f'"{location}"') + AT_ONCE)


def test_a_forgotten_user_and_overtaken_changes_leave_no_trace(shop, location, monkeypatch, full):
    if not (full or "://" in location):
        pytest.skip("runs with --full")
    moved_to(shop, location)
    store, caches = shop.store, [shop.folder / "builder", shop.folder / "reader"]

    def places_with(text):
        keys = [f"updates/{name}" for name in store.objects.listing("updates")]
        files = [file for folder in (*caches, Path(location)) for file in folder.rglob("*")]
        contents = {key: store.objects.get(key) for key in keys}
        contents |= {str(file): file.read_bytes() for file in files if file.is_file()}
        return [name for name, content in contents.items() if text.encode() in content]

    def on_machine(cache):
        monkeypatch.setenv("TWOTOWER_CACHE", str(cache))

    on_machine(caches[0])
    shop.deliver("a", ("forget-me", "00200", 5))
    shop.change("item_id,region\n00001,Atlantis\n")
    on_machine(caches[1])
    retriever = Retriever(location, poll_seconds=3600)
    assert not retriever.recommend(user_id="forget-me").unknown_user
    on_machine(caches[0])
    shop.cli("prune")
    assert places_with("forget-me") and places_with("Atlantis")

    killed = f"updates/{store.updates.head().number + 1:010}-killed"
    store.objects.put(killed + ".draft" * bool(store.objects.root), b"forget-me")
    (shop.folder / "events/a.parquet").unlink()
    os.utime(shop.folder / "items.parquet")
    assert shop.cli("run", "--fresh", "--as-of", f"{NIGHT}T01:00Z")["outcome"] == "promoted"
    on_machine(caches[1])
    retriever.refresh()
    retriever.close()
    assert retriever.recommend(user_id="forget-me").unknown_user
    assert places_with("forget-me") == places_with("Atlantis") == []


def test_prune_keeps_what_a_rollback_target_needs(shop):
    shop.deliver("a", ("stranger", "00200", 5))
    shop.change(SOLD_OUT)
    store, last = shop.store, shop.store.updates.head().number
    night = Night(store.plan(shop.live).as_of + timedelta(days=1), store.plan(shop.live).night[1])
    later = copy_version(store, store, named("next"), night=night, taken_over=TakenOver(last, last))
    make_live(store, later)
    shop.cli("prune")
    shop.cli("rollback")
    assert not {"00001", "00200"} & shop.served(user_id="stranger", where=IN_STOCK)


@pytest.mark.parametrize("damage", ["part changed", "part gone", "entry changed"])
def test_damage_is_named_and_a_running_reader_keeps_what_it_has(shop, damage):
    first = shop.live
    make_live(shop.store, copy_version(shop.store, shop.store, named("next")))
    shop.change(SOLD_OUT)
    with Retriever(shop.config.store, poll_seconds=3600) as retriever:
        shop.change("item_id,in_stock\n00002,false\n")
        head = shop.store.updates.head()
        entry = f"log/updates/{head.number:010}.json"
        name = f"updates/{head.changes[-1].name}" if "part" in damage else entry
        content = (file := shop.folder / "store" / name).read_bytes()
        file.unlink()
        if "changed" in damage:
            file.write_bytes(content[:-9])
        for read in (retriever.refresh, lambda: Retriever(shop.config.store)):
            with pytest.raises(DamagedError, match=name):
                read()
        assert "00001" not in retriever.recommend(k=999, where=IN_STOCK).item_ids
        before = shop.store.objects.listing("updates")
        for reply in (shop.change("item_id,in_stock\n00003,false\n"), shop.cli("prune")):
            assert reply.status == 1 and "delete the folder log/updates/" in reply.err
        assert shop.cli("rollback")["live"] == first
        assert shop.store.objects.listing("updates") == before

        file.write_bytes(content)
        retriever.refresh()
        assert not {"00001", "00002"} & {*retriever.recommend(k=999, where=IN_STOCK).item_ids}


def test_an_entry_of_a_later_format_is_too_new_and_not_damaged(shop):
    shop.store.objects.put("log/updates/0000000001.json", b'{"format": 2, "changes": {}}')
    with pytest.raises(TooNewError, match="format 2"):
        Retriever(shop.config.store)


@pytest.mark.parametrize("is_taken_over", [False, True])
def test_after_the_folder_is_deleted_an_update_reads_the_inputs_again(shop, is_taken_over):
    shop.deliver("a", ("stranger", "00200", 5))
    shop.change(SOLD_OUT, name="changes/a.csv")
    if is_taken_over:
        plan = copy_version(shop.store, shop.store, named("next"), taken_over=TakenOver(7, 7))
        release(shop.store, plan.version)
    with Retriever(shop.config.store, poll_seconds=3600) as retriever:
        shutil.rmtree(shop.folder / "store/log/updates")
        (shop.folder / "changes/b.csv").write_text("item_id,in_stock\n00002,false\n")
        assert shop.cli("update")["update"] == (8 if is_taken_over else 1)
        retriever.refresh()
        served = retriever.recommend(user_id="stranger", k=999, where=IN_STOCK).item_ids
    assert {"00001", "00002", "00003", "00201"} & {*served} == {"00003", "00201"}
    assert not shop.ask(user_id="stranger").unknown_user


def once_before_the_write(monkeypatch, action):
    append = Updates.append

    def overtaken(*arguments):
        monkeypatch.setattr(Updates, "append", append)
        action()
        return append(*arguments)

    monkeypatch.setattr(Updates, "append", overtaken)


def test_undo_spares_an_update_that_comes_while_it_runs(shop, monkeypatch):
    shop.change(SOLD_OUT)
    once_before_the_write(monkeypatch, lambda: shop.change("item_id,in_stock\n00002,false\n"))
    undo(shop.config)
    assert {"00001", "00002"} & shop.served(where=IN_STOCK) == {"00001"}


def test_an_update_goes_on_when_its_version_is_replaced_and_pruned(shop, monkeypatch):
    shop.append(AT_ONCE)

    def replace_the_version():
        monkeypatch.undo()
        release(shop.store, copy_version(shop.store, shop.store, named("next")).version)
        assert prune(shop.config).versions

    monkeypatch.setattr("twotower.steps.update.check_unchanged", lambda _: replace_the_version())
    assert shop.change("item_id,title\nnew,a thing\n")["version"] == named("next")
    assert "new" in shop.served()


def test_a_rollback_does_not_have_old_files_of_changes_read_again(shop):
    shop.change(SOLD_OUT, name="changes/a.csv")
    os.utime(shop.folder / "items.parquet")
    shop.cli("reembed")
    shop.change("item_id,in_stock\n00001,true\n", name="changes/b.csv")
    shop.cli("rollback")
    assert shop.cli("update")["outcome"] == "unchanged"
    assert "00001" in shop.served(where=IN_STOCK)


def test_a_reader_waits_a_while_for_the_vectors_of_an_update(shop, monkeypatch):
    """As after a release that was killed before it derived them."""
    shop.change("item_id,title\nnew,a thing\n")
    with Retriever(shop.config.store, poll_seconds=0.01) as retriever:
        first = retriever.version
        release(shop.store, copy_version(shop.store, shop.store, named("next")).version)
        wait_for(lambda: retriever._follower._waits_until)
        assert retriever.version == first
        assert shop.cli("update")["outcome"] == "unchanged"
        wait_for(lambda: retriever.version == named("next"))
        assert "new" in retriever.recommend(k=999).item_ids

        monkeypatch.setattr("twotower.serving.follower.VECTORS_WAIT_SECONDS", 0.1)
        release(shop.store, copy_version(shop.store, shop.store, named("last")).version)
        wait_for(lambda: retriever.version == named("last"))


def test_a_dated_feed_loses_no_file_at_midnight(shop):
    shop.file.write_text(shop.file.read_text().replace("changes/*", "changes/{date}*"))
    (shop.folder / "changes").mkdir()
    (shop.folder / f"changes/{day(DAYS - 5)}T2359.csv").write_text(SOLD_OUT)
    assert shop.cli("update", "--as-of", day(DAYS - 4))["items"] == 1
