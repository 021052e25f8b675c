"""What the pages say, and how a real browser lays them out."""

import json
import re
import shutil

import pytest

from tests.project import HOSTILE, make_items
from tests.report.shop import Page, browse, evaluation
from tests.versions import stats_of
from twotower.cli.deployment import summary
from twotower.report import evaluation_page
from twotower.report.watch import things_to_watch
from twotower.steps.promote import Outcome
from twotower.version.list_stats import PopularityBand

# Each frame is a phone. A number that breaks across lines has several boxes at different heights.
PHONES = """<body onload="document.body.textContent = JSON.stringify([...document.
    querySelectorAll('iframe')].map(({contentDocument: page}) => {
  const all = selector => [...page.querySelectorAll(selector)];
  const boxes = e => [...e.getClientRects()];
  return {
    width: page.documentElement.scrollWidth,
    outside: all('main *').filter(e => boxes(e).some(b => b.right > 390 || b.left < 0)).length,
    overlapping: all('th, td').filter(e => e.scrollWidth > e.clientWidth + 1).length,
    broken: all('span.number').filter(e => boxes(e).some(b => b.top >= boxes(e)[0].bottom)).length,
    foreign: all('script, img').length,
    heading: all('h1').length,
  };
}))">"""


def first_screen(page):
    return page.text.partition("The gate's checks")[0]


def test_nothing_is_wider_than_a_phone_and_users_text_stays_text(second_night, shop, tmp_path):
    shop.release(1, recall=None), shop.release(2), shop.release(3), shop.build(4, failed=True)
    shop.cli("rollback", "--reason", HOSTILE + "x" * 150)
    (tmp_path / "evaluation.html").write_text(evaluation_page(evaluation()))
    files = [*tmp_path.rglob("*.html"), *second_night.folder.glob("store/reports/*.html")]
    frames = (f'<iframe src="{f.as_uri()}" width=390 scrolling=no></iframe>' for f in files)
    (tmp_path / "phones.html").write_text(PHONES + "".join(frames))

    shown = json.loads(Page(browse((tmp_path / "phones.html").as_uri(), tmp_path / "p")).text)

    good = {"width": 390, "outside": 0, "overlapping": 0, "broken": 0, "foreign": 0, "heading": 1}
    assert len(files) == 9
    assert dict(zip(files, shown, strict=True)) == dict.fromkeys(files, good)


def test_it_shows_a_real_nights_verdict(second_night):
    page = Page(second_night.store.reports.page(second_night.live).decode())
    verdict = second_night.store.verdict(second_night.live)
    assert page.heading == "Live" and HOSTILE.strip() in page.text
    assert all(check.message.replace("`", "") in page.text for check in verdict.checks)
    ours, live = (s.metrics["recall@10"] for s in (verdict.quality.ours, verdict.quality.live))
    assert f"recall@10: {ours.value:.3f} against {live.value:.3f}" in page.text
    assert "too few bestsellers" not in page.text


@pytest.mark.parametrize(
    ("recall", "against_baseline", "against_live"),
    [
        (0.4, "Better than", "Better than"),
        (0.29, "Better than", "Level with"),
        (0.21, "Level with", "Worse than"),
        (0.1, "Worse than", "Worse than"),
    ],
)
def test_the_first_screen_says_how_it_stands(shop, recall, against_baseline, against_live):
    shop.release(1)
    text = first_screen(shop.page(shop.release(2, recall=recall)))
    assert f"{against_baseline} the best baseline" in text
    assert f"{against_live} the version that was live" in text
    warned = "What to watch It is worse than the best baseline. Its own words." in text
    assert warned == (against_baseline == "Worse than")


def test_the_first_screen_says_what_was_not_measured_or_was_forced(shop):
    text = first_screen(shop.page(shop.release(1, recall=None, failed=True)))
    assert "What to watch" in text and "Quality was not measured" in text
    assert "It did not pass the gate" in text and f"{HOSTILE.strip()} is empty" in text


def test_a_lost_ranker_and_no_measure_are_in_the_first_screen_and_the_summarys_first_line(shop):
    plain, version = shop.release(1), shop.release(2, recall=None, lost_ranker=True)
    assert "What to watch The ranker is gone" in first_screen(shop.page(version))
    assert "ranker" not in first_screen(shop.page(plain))
    lines = [summary(shop.store, Outcome(v, "promoted")).splitlines()[0] for v in (plain, version)]
    assert lines == [
        f"Promoted {plain}",
        f"Promoted {version}. Its quality was not measured. "
        "It lacks the ranker of the version that was live.",
    ]


def test_the_bands_add_up(second_night):
    lists = second_night.store.verdict(second_night.live).lists
    # 240 items have events and 8 are new.
    assert [band.items for band in lists.bands] == [3, 21, 216, 8]
    for share in ("events", "shown"):
        assert sum(getattr(band, share) for band in lists.bands) == pytest.approx(1)
    assert 0 < lists.changed < 1


@pytest.mark.parametrize(
    ("place", "band", "title"),
    [
        (0, {"targets": 100, "events": 0.3, "shown": 0.1}, "It shows too few bestsellers"),
        (-1, {"targets": 0, "events": 0, "shown": 0}, "No item without events is shown"),
    ],
)
def test_lists_that_leave_out_a_band_are_to_be_watched(first_night, place, band, title):
    manifest = first_night.store.manifest(first_night.live)
    verdict = first_night.store.verdict(first_night.live)
    assert title not in [concern.title for concern in things_to_watch(manifest, verdict)]
    verdict.lists.bands[place] = PopularityBand(name="", items=3, recall=0.2, **band)
    assert title in [concern.title for concern in things_to_watch(manifest, verdict)]


def test_unusable_rows_are_to_be_watched_and_duplicates_are_not(shop):
    version = shop.build(1)
    for reason, expected in (("no time", ["10 rows, or 10.0%."]), ("duplicate", [])):
        stats = stats_of(count=90, left_out={reason: 10})
        manifest = shop.store.manifest(version).model_copy(update={"stats": stats})
        found = things_to_watch(manifest, shop.store.verdict(version))
        assert [concern.detail for concern in found] == expected


def test_a_reembed_counts_and_names_what_changed_even_after_its_parent_is_gone(project):
    parent = project.live
    project.write("items.parquet", make_items(252).query("item_id != '00239'"))
    version = project.cli("reembed")["version"]
    project.store.delete(parent)
    project.cli("report")
    page = Page(project.store.reports.page(version).decode())
    assert "added 12 items and removed 1" in page.text and page.links == {"index.html"}
    added, removed = re.search("Added: 12(.*)Removed: 1(.*?)Quality", page.text).groups()
    names = re.findall(r"thing (\d+)", added)
    assert len(names) == 10 and {*map(int, names)} < {*range(240, 252)} and "2 more" in added
    assert removed.strip() == "crafts thing 239 00239"


def test_a_version_that_was_never_judged_gets_its_report_on_request(project, tmp_path):
    for folder in ("verdicts", "reports"):
        shutil.rmtree(project.folder / "store" / folder)
    assert project.cli("report", "--out", tmp_path / "r.html")["version"] == project.live
    assert "It passed the gate" in (tmp_path / "r.html").read_text()


def test_the_page_of_evaluate_says_how_each_rival_stands():
    text = Page(evaluation_page(evaluation())).text
    assert "Better than the best baseline" in text and "recall@50: 0.300 against 0.200" in text
    assert "Level with the other config" in text and "Worse than your file of lists" in text
    assert "Repeats. Here it is worse than the best baseline" in text
    assert f"{HOSTILE.strip()} lacks 3 users." in text
