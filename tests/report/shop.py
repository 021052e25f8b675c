"""Stores with made-up versions and verdicts, and ways to read their pages."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.project import HOSTILE, Project
from tests.versions import make_live, midnight, named, seal
from twotower.report.pages import refresh_pages
from twotower.version.quality import Estimate, Evaluation, Quality, Rival, Scores, Segment
from twotower.version.store import Store
from twotower.version.verdict import Check, Limits, Verdict


def results(ours, rivals, ks=(10, 100), name="twotower"):
    """`rivals` has a recall by (kind, name). Every figure has a noise of 0.02."""

    def metrics(value):
        names = [f"{metric}@{k}" for k in ks for metric in ("recall", "ndcg")]
        return dict.fromkeys(names, Estimate(value=value, noise=0.02))

    return {
        "users": 1234,
        "ks": list(ks),
        "ours": Scores(name=name, metrics=metrics(ours)),
        "rivals": [
            Rival(name=name, kind=kind, metrics=metrics(value), lead=metrics(ours - value))
            for (kind, name), value in rivals.items()
        ],
    }


def evaluation():
    rivals = {
        ("baseline", "bestsellers"): 0.2,
        ("config", "a_long_name" * 9): 0.31,
        ("file", HOSTILE): 0.4,
    }
    ks = (10, 20, 50, 100)
    return Evaluation(
        **{"hidden_from": midnight(1), "last_event": midnight(8), "days": 7, "items": 10_000_000},
        **{"visible_events": 123_456_789, "hidden_events": 1_234_567, "new_users": 5},
        overall=results(0.3, rivals, ks),
        segments=[Segment(name="repeats", description="taken before", **results(0.1, rivals, ks))],
        notes=[f"{HOSTILE} lacks 3 users."],
    )


@dataclass
class Shop:
    store: Store
    folder: Path

    def build(self, day, recall=0.3, baseline=0.2, failed=False, suffix="", lost_ranker=False):
        """A judged version. The one that is live has a recall of 0.3."""
        name, live = named(f"day{day}{suffix}"), self.store.log.live()
        plan = seal(self.store, self.folder, name, day=day)
        rivals = {("baseline", "bestsellers"): baseline} | ({("live", live): 0.3} if live else {})
        before = self.store.verdict(live) if live else None
        verdict = Verdict(
            version=name,
            against=live,
            limits=Limits(tolerance=0.1, shift=0.1),
            checks=[
                Check(name="columns", passed=not failed, message=f"{HOSTILE} is empty"),
                Check(name="best baseline", passed=True, message="Its own words."),
            ],
            quality=recall and Quality(as_of=plan.as_of, **results(recall, rivals)),
            earlier=[before.quality] if before and before.quality else [],
            lost_ranker=lost_ranker,
        )
        self.store.put_verdict(verdict)
        assert refresh_pages(self.store)
        return name

    def release(self, day, **arguments):
        name = self.build(day, **arguments)
        make_live(self.store, self.store.plan(name))
        assert refresh_pages(self.store)
        return name

    def cli(self, *words):
        project = Project(self.folder)
        project.file.write_text(
            f'store = "{self.store.location}"\n[events]\npath = "events.csv"\n'
            "[prune]\nkeep = 1\ngrace_hours = 0\n"
        )
        reply = project.cli(*words)
        assert reply.status == 0, reply.err
        return reply

    def page(self, name):
        return Page(self.store.reports.page(name).decode())


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.heading, self.text = [], set(), None, ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags += [tag, *(name for name, _ in attributes)]
        self.links |= {url for name, url in attributes if name == "href" and url[0] != "#"}

    def handle_data(self, data):
        if self.lasttag == "h1" and self.heading is None:
            self.heading = data
        self.text += data


def browse(url, profile):
    """The document, once a real browser has loaded it."""
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    command = [
        *(browser, "--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={profile}"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"),
        *("--dump-dom", url, *(["--no-sandbox"] if os.geteuid() == 0 else [])),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
