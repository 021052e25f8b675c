"""New events, through the command and a reader, and a session that follows a stored history."""

import shutil

import pandas as pd

from tests.project import DAYS, day, events_before, make_events
from tests.updates.conftest import NIGHT, Shop
from twotower import Retriever
from twotower.serving.request import Request


def history(shop, **options):
    with Retriever(shop.config.store) as retriever:
        version = retriever.current
        return version.items.names(version.resolve(Request(**options)).history.rows)


def logged(user):
    return events_before(NIGHT).query("user_id == @user").sort_values("timestamp")


def minutes(count):
    return pd.Timestamp(NIGHT, tz="UTC") + pd.Timedelta(minutes=count)


def test_events_extend_histories_and_create_users(shop):
    late, twice = ("u1", "00200", -50 * 24 * 60), ("u1", "00201", 5)
    shop.deliver("a", twice, twice, late, ("stranger", "00002", 6), ("u1", "unheard of", 7))
    reply = shop.cli("update")
    assert (reply["events"], reply["unknown_items"]) == (4, 1)
    assert history(shop, user_id="u1") == ["00200", *logged("u1").item_id, "00201"]
    assert not {"00200", "00201"} & shop.served(user_id="u1")
    result = shop.ask(user_id="stranger", k=5)
    assert not result.unknown_user
    assert [int(item) % 8 for item in result.item_ids] == [2] * 5

    shop.deliver("b", twice, late)
    assert shop.cli("update")["outcome"] == "unchanged"


def test_only_files_that_are_new_or_have_later_events_are_read(shop, monkeypatch):
    shop.deliver("a", ("u1", "00200", 5), ("u1", "00201", 90))
    assert shop.cli("update", "--as-of", minutes(60).isoformat())["events"] == 1
    with monkeypatch.context() as patch:
        patch.setattr("twotower.tables.reader.read_batches", None)
        assert shop.cli("update", "--as-of", minutes(70).isoformat())["outcome"] == "unchanged"
    assert shop.cli("update")["events"] == 1


def test_one_file_of_the_whole_log_gives_only_what_the_night_left(project):
    assert project.cli("update")["events"] == len(make_events()) - len(events_before(NIGHT))


def test_a_night_takes_over_the_events_and_a_rollback_keeps_them(shop):
    events = events_before(day(DAYS - 4))
    shop.write("events/day.parquet", events[events.timestamp >= NIGHT])
    shop.deliver("a", ("stranger", "00200", 5), ("stranger", "00201", 25 * 60))
    shop.cli("update")
    assert shop.cli("run", "--as-of", day(DAYS - 4))["outcome"] == "promoted"
    assert history(shop, user_id="stranger") == ["00200", "00201"]
    with Retriever(shop.config.store) as retriever:
        assert retriever.current.new_events.all()["item_id"].to_pylist() == ["00201"]
    shop.cli("rollback")
    assert history(shop, user_id="stranger") == ["00200", "00201"]


def test_a_session_follows_the_stored_history_and_counts_each_event_once(shop):
    shop.deliver("a", ("u1", "00200", 5))
    shop.cli("update")
    own = logged("u1")
    stored, last = [*own.item_id, "00200"], own.iloc[-1]
    session = [last.item_id, "00200", "00201", "00200"]
    times = [last.timestamp, minutes(5), minutes(6), minutes(7)]
    for given in ({"times": times}, {}):
        assert history(shop, user_id="u1", history=session, **given) == [*stored, "00201", "00200"]
    whole = {"history": [*stored, "00201", "00200"], "times": [*own.timestamp, *times[1:]]}
    joined = shop.ask(user_id="u1", history=session, times=times, at=minutes(9))
    assert joined.item_ids == shop.ask(**whole, at=minutes(9)).item_ids

    result = shop.ask(user_id="nobody", history=["00003"])
    assert (result.unknown_user, result.item_ids) == (True, shop.ask(history=["00003"]).item_ids)
    assert (
        "00201"
        not in shop.cli("recommend", "--user", "u1", "--history", "00201", "-k", 999)["item_ids"]
    )


def test_explore_gives_the_last_places_to_fitting_items_with_few_events(shop):
    rows = [
        f"new{n},{taste} thing,{taste},{n != 0}"
        for n, taste in enumerate(["garden"] * 3 + ["pets"])
    ]
    shop.change("\n".join(["item_id,title,taste,in_stock", *rows]))
    options = {"history": ["00000", "00008"], "k": 5, "where": {"in_stock": True}}
    plain, explored = shop.ask(**options), shop.ask(**options, explore=2)
    assert explored.item_ids[:3] == plain.item_ids[:3]
    assert set(explored.item_ids[3:]) == {"new1", "new2"}
    assert explored.scores == sorted(explored.scores, reverse=True)
    capped = shop.ask(**options | {"k": 2}, explore=1, max_per={"taste": 1})
    assert capped.item_ids[0] == plain.item_ids[0]
    assert capped.item_ids[1] not in ("new1", "new2")

    shop.deliver("a", *((f"u{n}", "new1", n) for n in range(3)))
    shop.cli("update")
    assert "new2" in shop.ask(**options | {"k": 1}, explore=1).item_ids


def test_a_named_file_goes_through_a_broken_log_and_its_undo_keeps_the_events(shop):
    (broken := shop.folder / "events/broken.csv").write_text("user_id,item_id,timestamp\nu1,002")
    assert shop.cli("update").status == 2
    reply = shop.change("item_id,listed\n00001,false\n")
    assert (reply["items"], "reads no events" in reply.err) == (1, True)
    broken.unlink()
    shop.deliver("a", ("stranger", "00200", 5))
    shop.change("item_id,listed\n00002,false\n")
    watched = {"00001", "00002", "00200"}
    shop.cli("update", "--undo")
    assert watched & shop.served(user_id="stranger") == {"00002"}
    shop.cli("update", "--undo")
    assert watched & shop.served(user_id="stranger") == {"00002", "00200"}


def test_a_project_that_has_moved_reads_nothing_again(shop, tmp_path):
    shop.deliver("a", ("stranger", "00200", 5))
    shop.cli("update")
    shop.cli("update", "--undo")
    moved = Shop(shutil.copytree(shop.folder, tmp_path / "moved"))
    assert moved.cli("update")["outcome"] == "unchanged"


def test_a_few_dates_are_read_in_the_order_that_the_whole_log_showed(spark, tmp_path):
    shop = Shop.create(tmp_path, more="")
    shop.file.write_text(shop.file.read_text().replace("events.parquet", "*.csv"))
    events_before(NIGHT).to_csv(tmp_path / "night.csv", index=False, date_format="%d/%m/%Y %H:%M")
    shop.cli("run", "--as-of", NIGHT)
    (tmp_path / "new.csv").write_text("user_id,item_id,timestamp\nu1,00200,05/02/2024 10:00\n")
    shop.cli("update")
    assert shop.cli("status")["freshness"]["newest_event"] == "2024-02-05T10:00:00Z"
