"""What a reader should know about a version, even if it passed the gate."""

from collections.abc import Iterator
from typing import NamedTuple

from twotower.report.rendering import share
from twotower.version.list_stats import ListStats
from twotower.version.manifest import Manifest
from twotower.version.quality import Standing
from twotower.version.stats import DUPLICATE, GUEST, Stats
from twotower.version.verdict import Verdict

MIN_EVENTS = 20  # held-out events on the bestsellers, for their share to mean something
MANY_LEFT_OUT = 0.05


class Concern(NamedTuple):
    title: str
    detail: str
    section: str
    """The id of the page's section that has more."""


def things_to_watch(manifest: Manifest, verdict: Verdict | None) -> list[Concern]:
    concerns = list(_in_verdict(verdict))
    if verdict and verdict.lists:
        concerns += _in_lists(verdict.lists, manifest.plan.spec.towers.logq)
    return [*concerns, *_in_build(manifest.stats)]


def _in_verdict(verdict: Verdict | None) -> Iterator[Concern]:
    if verdict is None:
        yield Concern("The gate has not judged it", "`twotower report` has it judged.", "checks")
        return
    for check in verdict.failed:
        yield Concern(f"Failed check: {check.name}", check.message, "checks")
    if verdict.lost_ranker:
        detail = "The version that was live has a ranker, and this one has none. See `[rank]`."
        yield Concern("The ranker is gone", detail, "checks")
    if verdict.quality is None:
        yield Concern(
            "Quality was not measured",
            "Nothing shows that its lists are good. `twotower evaluate` measures on all users.",
            "checks",
        )
        return
    # The gate lets a small loss through, and any loss while nothing is live.
    not_failed = {check.name: check for check in verdict.checks if check.passed is not False}
    rivals = {"best baseline": verdict.quality.best_baseline, "live version": verdict.quality.live}
    for name, rival in rivals.items():
        if rival and rival.standing is Standing.WORSE and name in not_failed:
            yield Concern(f"It is worse than the {name}", not_failed[name].message, "quality")


def _in_lists(lists: ListStats, logq: str) -> Iterator[Concern]:
    top, unsold = lists.bands[0], lists.bands[-1]
    if unsold.items and not unsold.shown:
        yield Concern(
            "No item without events is shown",
            f"None of the {unsold.items:,} is in the top 10 of any of the {lists.users:,} held-out "
            "users. New items are among them: `explore` gives them places.",
            "popularity",
        )
    # If three items get 80% of the events, no top ten can match that share. So a low share of the
    # top tens counts only together with few of those events being found.
    if top.targets >= MIN_EVENTS and top.shown < top.events / 2 and (top.recall or 0) < 0.75:
        advice = (
            'Remove `logq = "none"` from `[train]`: it turns off the logQ correction'
            if logq == "none"
            else "Try `twotower run --fresh`. The logQ correction is on"
        )
        yield Concern(
            "It shows too few bestsellers",
            f"The top 1% of items get {share(top.events)} of the events and only "
            f"{share(top.shown)} of the places in top 10s. {advice}, which keeps training from "
            "punishing popular items.",
            "popularity",
        )


def _in_build(stats: Stats) -> Iterator[Concern]:
    if stats.rank and not stats.rank.shipped:
        yield Concern("The ranker is not used", stats.rank.message, "checks")
    if stats.train and stats.train.stopped_by == "minutes":
        yield Concern("Training ran out of time", "Raise `[train] minutes`.", "build")
    events = stats.prepare.events
    unusable = sum(n for why, n in events.left_out.items() if why not in (DUPLICATE, GUEST))
    if unusable > MANY_LEFT_OUT * (unusable + events.count):
        part = share(unusable / (unusable + events.count))
        yield Concern("Many events were unusable", f"{unusable:,} rows, or {part}.", "build")
