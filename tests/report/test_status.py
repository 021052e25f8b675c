"""The pages say what is live as of now, whatever has happened to the store."""

import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from tests.report.shop import Page, Shop
from tests.versions import make_live
from twotower.errors import TwoTowerError
from twotower.report import overview
from twotower.report.pages import refresh_pages
from twotower.version.reports import Reports
from twotower.version.store import Store


def headings(shop, *versions):
    return [shop.page(version).heading for version in versions]


def assert_no_link_is_dead(shop):
    names = shop.store.reports.names()
    for name in names:
        assert shop.page(name).links <= {f"{each}.html" for each in names}


def test_through_a_rollback_a_resume_and_a_prune(location, tmp_path):
    shop = Shop(Store(location), tmp_path)
    versions = [shop.release(day) for day in (1, 2, 3, 4)]
    first, second, third, fourth = versions
    refused, kept = shop.build(5, failed=True), shop.build(6)
    assert headings(shop, *versions) == ["Replaced", "Replaced", "Replaced", "Live"]
    assert headings(shop, refused, kept) == ["Refused by the gate", "Not released"]
    states = [version["state"] for version in shop.cli("status")["versions"]]
    assert states == [*["rollback target"] * 3, "live", "refused: columns", "kept"]
    assert shop.page(second).links == {"index.html", f"{first}.html", f"{third}.html"}

    shop.cli("rollback", "--reason", "<b>odd</b> lists")
    assert headings(shop, third, fourth) == ["Live", "Rolled back"]
    assert "<b>odd</b> lists" in shop.page(fourth).text
    for name in (third, "index"):
        assert "twotower resume" in shop.page(name).text

    shop.cli("resume")
    for name in (third, "index"):
        assert "twotower resume" not in shop.page(name).text

    assert first in shop.cli("prune")["versions"]
    assert shop.store.reports.names() == {"index", second, third}
    assert_no_link_is_dead(shop)
    index = shop.page("index")
    assert f"Live: {third}" in index.text and f"Promoted {first}" in index.text
    assert index.tags.count("circle") == 2 * (4 + 4 + 1)  # the pruned nights stay in both charts


@pytest.mark.parametrize(("failed", "option"), [(False, ""), (True, " --force")])
def test_a_version_that_was_forced_comes_back_only_by_force(shop, failed, option):
    _, version = shop.release(1), shop.release(2, failed=failed)
    shop.cli("rollback")
    assert f"run twotower promote {version}{option}." in shop.page(version).text


def test_a_page_that_cannot_be_written_fails_no_release_and_is_mended(shop, monkeypatch):
    first, second = shop.release(1), shop.release(2)

    def fail(*_):
        raise TwoTowerError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Reports, "put_page", fail)
        patch.chdir(shop.folder)
        reply = shop.cli("rollback")
        assert reply["live"] == first and "the disk is full" in reply.err
        copy = Page(Path(shop.cli("report", second)["path"]).read_text())
        assert (copy.heading, copy.links) == ("Rolled back", set())
    assert shop.page(second).heading == "Live"
    third = shop.release(3)
    assert headings(shop, first, second, third) == ["Replaced", "Rolled back", "Live"]


def test_a_release_that_comes_while_pages_are_written_is_not_overwritten(shop, monkeypatch):
    first, second, third = shop.release(1), shop.build(2), shop.build(3)
    make_live(shop.store, shop.store.plan(second))

    def put_late(reports, name, page):
        monkeypatch.undo()
        make_live(shop.store, shop.store.plan(third))
        refresh_pages(Store(shop.store.location))
        reports.put_page(name, page)

    monkeypatch.setattr(Reports, "put_page", put_late)
    refresh_pages(shop.store)
    assert headings(shop, first, second, third) == ["Replaced", "Replaced", "Live"]


def test_a_release_costs_as_many_requests_in_a_large_store(shop, monkeypatch):
    monkeypatch.setattr(overview, "LOG_LINES", 5)
    calls, costs = Counter(), []
    for name in ("get", "put", "listing", "folders", "delete"):

        def count(*arguments, name=name, call=getattr(shop.store.objects, name), **options):  # noqa: B008
            calls[name] += 1
            return call(*arguments, **options)

        monkeypatch.setattr(shop.store.objects, name, count)
    for day in range(15):
        calls.clear()
        shop.release(day)
        costs.append(dict(calls))
    assert costs[-1] == costs[2]


@pytest.mark.parametrize("lost", ["overview.json", "index.html", ""])
def test_what_is_deleted_from_reports_comes_back(shop, lost):
    first, second = shop.release(1), shop.release(2)
    target = shop.folder / "store" / "reports" / lost
    target.unlink() if lost else shutil.rmtree(target)
    index = Page(Path(shop.cli("report", "--all")["path"]).read_text())
    assert index.links == {f"{first}.html", f"{second}.html"}
    assert headings(shop, first, second) == ["Replaced", "Live"]


def test_a_log_that_lost_its_last_entry_is_read_anew(shop):
    first, second = shop.release(1), shop.release(2)
    (shop.folder / "store" / "log" / "0000000002.json").unlink()
    third = shop.release(3)
    assert headings(shop, first, second, third) == ["Replaced", "Not released", "Live"]
    assert f"Promoted {second}" not in shop.page("index").text


def test_a_damaged_version_that_is_rolled_back_does_not_stay_live(shop):
    first, second = shop.release(1), shop.release(2)
    Path(shop.store.path(second), "manifest.json").write_text("{")
    shop.cli("rollback")
    assert headings(shop, first, second) == ["Live", "Rolled back, and damaged"]


def test_an_object_stores_pages_are_copied_with_their_links(s3_server, tmp_path, monkeypatch):
    shop = Shop(Store(s3_server.new_location()), tmp_path)
    first, second = shop.release(1), shop.release(2)
    monkeypatch.chdir(tmp_path)
    index = Path(shop.cli("report", "--all")["path"])
    found = {link: (index.parent / link).read_text() for link in Page(index.read_text()).links}
    assert {link: Page(html).heading for link, html in found.items()} == {
        f"{first}.html": "Replaced",
        f"{second}.html": "Live",
    }


def test_the_pages_of_format_1_are_replaced(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    shop = Shop(Store(tmp_path / "store"), tmp_path)
    first, second = shop.store.names()
    shop.cli("report")
    assert headings(shop, first, second) == ["Replaced", "Live"]
    assert "the best baseline" in shop.page(second).text
    shop.cli("rollback")
    assert headings(shop, first, second) == ["Live", "Rolled back"]
    assert_no_link_is_dead(shop)
