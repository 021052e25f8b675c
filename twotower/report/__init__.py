"""One self-contained page for a version, made from its manifest and its verdict."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from twotower.report.charts import Chart, Line
from twotower.times import iso
from twotower.version.list_stats import ListStats
from twotower.version.manifest import Manifest
from twotower.version.stats import IndexStats, TrainStats
from twotower.version.verdict import Verdict

MIN_EVENTS = 20  # held-out events on the bestsellers, for their share to mean something


def page(manifest: Manifest, verdict: Verdict) -> str:
    environment = Environment(
        loader=PackageLoader("twotower.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.1%}".format, "iso": iso}
    return environment.get_template("page.html").render(
        plan=manifest.plan,
        manifest=manifest,
        prepared=manifest.stats.prepare,
        index=manifest.stats.index,
        verdict=verdict,
        lists=verdict.lists,
        too_few_bestsellers=shows_too_few_bestsellers(verdict.lists),
        training=_training(manifest.stats.train),
        search=_search(manifest.stats.index),
        nights=_nights(verdict),
    )


def shows_too_few_bestsellers(lists: ListStats | None) -> bool:
    """If three items get 80% of the events, no top ten can match that share. So a low share of
    the top tens counts only together with poor recall on those items."""
    if not lists or (top := lists.bands[0]).targets < MIN_EVENTS:
        return False
    return top.shown < top.events / 2 and (top.recall or 0) < 0.75


def _training(stats: TrainStats | None) -> Chart | None:
    """The loss only where too few users are held out for a score."""
    curves = {"held-out score": stats.scores, "training loss": stats.losses} if stats else {}
    for name, values in curves.items():
        if points := [(n, y) for n, y in enumerate(values, 1) if y is not None]:
            return Chart.of("round", [Line(name, points)])
    return None


def _search(stats: IndexStats) -> Chart | None:
    points = [(point.ms, point.recall) for point in stats.curve]
    # With too small a budget a search has to look twice, and is slower. Such points are left out.
    points = [
        (ms, recall) for ms, recall in points if all(m >= ms or r <= recall for m, r in points)
    ]
    return Chart.of("median search, ms", [Line(f"recall@{stats.k}", points)])


def _nights(verdict: Verdict) -> Chart | None:
    nights = [*verdict.earlier, *filter(None, [verdict.quality])]
    if len(nights) < 2:
        return None
    days = [((night.as_of - nights[-1].as_of).total_seconds() / 86_400, night) for night in nights]
    return Chart.of(
        "days before this version",
        [
            Line("model", [(day, night.recall) for day, night in days]),
            Line("bestsellers", [(day, night.bestsellers) for day, night in days]),
        ],
    )
