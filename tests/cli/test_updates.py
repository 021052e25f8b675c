"""What the commands say about updates."""

from datetime import UTC, datetime

import pytest

from tests.project import DAYS, day, events_before, make_events
from twotower import cli
from twotower.version.updates import UNDOABLE

NIGHT = day(DAYS - 5)


@pytest.fixture
def text(project, capsys):
    def run(*words):
        assert cli.main([*map(str, words), "--config", str(project.file)]) == 0
        return capsys.readouterr().out

    return run


def change(project, *items, value="false"):
    file = project.folder / "stock.csv"
    file.write_text("item_id,in_stock\n" + "".join(f"{item:05d},{value}\n" for item in items))
    return file


def test_status_follows_an_update_and_its_undoing(project, text):
    written = datetime.fromtimestamp((project.folder / "items.parquet").stat().st_mtime, UTC)
    before, events = project.cli("status"), make_events()
    assert (before["updates"], before["updates_error"]) == ([], None)
    assert before["freshness"]["stock_as_of"] == f"{written:%FT%TZ}"

    started, new = datetime.now(UTC), len(events) - len(events_before(NIGHT))
    assert text("update", change(project, *range(1, 40, 2))).splitlines() == [
        f"Update 1 serves 20 changed items and {new:,} new events. Live: {project.live}.",
        "Run `twotower reembed`, since 20 of its 240 items have changed.",
    ]
    status, newest = project.cli("status"), f"{events.timestamp.max():%FT%TZ}"
    fresh, [live], [update] = status["freshness"], status["versions"], status["updates"]
    assert live["newest_event"] == fresh["newest_event"] == newest
    assert live["event_age_seconds"] == fresh["event_age_seconds"] < fresh["age_seconds"]
    assert (fresh["update"], fresh["changed_items"]) == (1, 20) and fresh["reembed_due"]
    assert fresh["stock_as_of"] >= f"{started:%FT%TZ}" and 0 <= fresh["stock_age_seconds"] < 60
    assert (update["number"], update["items"], update["events"]) == (1, 20, new)
    lines = text("status")
    for part in (f"Its newest event: {newest}", "Its update: 1, with 20 items", "twotower reembed"):
        assert part in lines

    assert text("update", "--undo").startswith("Took back 20 changed items and 0 new events")
    assert text("update", "--undo").startswith(f"Took back 0 changed items and {new:,} new events")
    undone = project.cli("status")["freshness"]
    for key in ("stock_as_of", "newest_event", "changed_items", "reembed_due"):
        assert undone[key] == before["freshness"][key]


def test_the_text_lists_a_few_updates_and_the_json_all_that_can_be_taken_back(project, text):
    for item in range(1, UNDOABLE + 2):
        assert project.cli("update", change(project, item), "--as-of", NIGHT)["update"] == item
    assert [each["number"] for each in project.cli("status")["updates"]] == list(range(2, 26))
    heading, *rows = text("status").split("\n\n")[-2].splitlines()
    assert heading.endswith("--json lists all 24.")
    assert [int(row.split()[0]) for row in rows] == [21, 22, 23, 24, 25]


def test_status_names_whichever_file_of_the_updates_is_damaged(project, text):
    project.cli("update", change(project, 1))
    needed = [f"updates/{part.name}" for part in project.store.updates.head().parts]
    for name in ("log/updates/0000000001.json", *needed):
        file = project.folder / "store" / name
        content = file.read_bytes()
        file.write_bytes(content[:-1])
        status = project.cli("status")
        assert (status.status, status["freshness"], status["updates"]) == (0, None, [])
        assert f"{name} is missing or damaged" in status["updates_error"]
        assert status["versions"][0]["state"] == "live" and name in text("status")
        file.write_bytes(content)
