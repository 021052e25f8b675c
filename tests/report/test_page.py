"""The report, as a real browser reads it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.project import HOSTILE
from twotower.report import page
from twotower.report.charts import Chart, Line
from twotower.version.list_stats import PopularityBand


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]

    def handle_data(self, data):
        self.text += data


def browse(file, profile):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    command = [
        *(browser, "--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={profile}"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", Path(file).as_uri()),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    return Page(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout)


def test_it_shows_the_verdicts_and_titles_stay_text(second_night, tmp_path):
    shown = browse(second_night.cli("report")["path"], tmp_path)
    verdict = second_night.store.verdict(second_night.live)
    assert f"{second_night.live}: passed the gate" in shown.text
    assert all(check.message in shown.text for check in verdict.checks)
    assert f"{verdict.quality.live:.3f}of the live version" in shown.text
    assert HOSTILE in shown.text and not {"script", "img", "src", "href"} & set(shown.tags)
    assert shown.tags.count("polyline") >= 2  # the model and the bestsellers, over the nights
    assert "too few bestsellers" not in shown.text


def test_the_bands_add_up(second_night):
    lists = second_night.store.verdict(second_night.live).lists
    # 240 items have events and 8 are new.
    assert [band.items for band in lists.bands] == [3, 21, 216, 8]
    for share in ("events", "shown"):
        assert sum(getattr(band, share) for band in lists.bands) == pytest.approx(1)
    recall = sum(band.events * (band.recall or 0) for band in lists.bands)
    assert recall == pytest.approx(second_night.store.verdict(second_night.live).quality.recall)
    assert 0 < lists.changed < 0.6


def test_a_model_that_shows_too_few_bestsellers_is_pointed_at_the_correction(first_night):
    store = first_night.store
    verdict = store.verdict(first_night.live)
    verdict.lists.bands[0] = PopularityBand(
        name="", items=3, targets=100, events=0.3, shown=0.1, recall=0.2
    )
    text = Page(page(store.manifest(first_night.live), verdict)).text
    assert "shows too few bestsellers" in text and "logQ correction" in text


def test_a_version_that_was_never_judged_gets_its_report_on_request(project, tmp_path):
    for folder in ("verdicts", "reports"):
        shutil.rmtree(project.folder / "store" / folder)
    assert project.cli("report", "--out", tmp_path / "r.html")["version"] == project.live
    assert "passed the gate" in (tmp_path / "r.html").read_text()


def test_a_chart_spans_its_points_and_skips_what_is_no_number():
    chart = Chart.of("x", [Line("a", [(1, 0.13), (2, float("nan")), (9, 0.38)])])
    assert chart.x.ticks == [0, 2, 4, 6, 8, 10] and chart.y.ticks == pytest.approx(
        [0.1, 0.2, 0.3, 0.4]
    )
    assert Chart.of("x", [Line("a", [(1, float("nan"))])]) is None
    assert Chart.of("x", [Line("a", [(0, 0)])]).y.place(0) == chart.y.start
