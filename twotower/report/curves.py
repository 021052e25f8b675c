"""The charts that the pages show: of training, of the index, and of quality over time."""

from collections.abc import Iterable

from twotower.report import charts
from twotower.report.charts import Chart, Line, Mark, Measure
from twotower.version.quality import Quality
from twotower.version.stats import IndexStats, RecallPoint, TrainStats


def training_chart(stats: TrainStats | None) -> Chart | None:
    """The loss only where too few users are held out for a score."""
    curves = {"validation score": stats.scores, "training loss": stats.losses} if stats else {}
    for name, values in curves.items():
        if points := [(n, y) for n, y in enumerate(values, 1) if y is not None]:
            return Chart.of(Measure("round", charts.counts), Measure(name), [Line(name, points)])
    return None


def setting_in_use(stats: IndexStats) -> RecallPoint | None:
    """Tuning measures some smaller budgets, the one that it chose, and one larger."""
    return stats.curve[-2] if len(stats.curve) > 1 else None


def index_chart(stats: IndexStats) -> Chart | None:
    if not (used := setting_in_use(stats)):
        return None
    return Chart.of(
        Measure("items scored in a search", charts.counts, from_zero=True),
        Measure("agreement", charts.shares),
        [Line("settings tried", [(point.scanned, point.recall) for point in stats.curve])],
        Mark("the setting in use", (used.scanned, used.recall)),
    )


def one_per_as_of(nights: Iterable[Quality]) -> list[Quality]:
    """Oldest first. A re-embed or a corrected night takes the place of what came before it."""
    by_as_of = {night.as_of: night for night in nights}
    return [by_as_of[as_of] for as_of in sorted(by_as_of)]


def quality_charts(nights: list[Quality], current: Quality | None, name: str) -> list[Chart]:
    """One for each length of list that was measured twice or more. `current` gets the mark."""
    nights = one_per_as_of([*nights, *filter(None, [current])])
    lengths = nights[-1].ks if nights else []
    return [c for k in lengths if (c := _quality_chart(nights, f"recall@{k}", current, name))]


def _quality_chart(
    nights: list[Quality], metric: str, current: Quality | None, name: str
) -> Chart | None:
    by_time = {n.as_of.timestamp(): n for n in nights if metric in n.ours.metrics}
    if len(by_time) < 2:
        return None
    ours = {at: night.ours.metrics[metric].value for at, night in by_time.items()}
    theirs = [(at, night.best_baseline.metrics[metric].value) for at, night in by_time.items()]
    marked = [Mark(name, (at, ours[at])) for at, night in by_time.items() if night is current]
    return Chart.of(
        Measure("as-of, in UTC", charts.times),
        Measure(metric, from_zero=True),
        [Line("twotower", list(ours.items())), Line("best baseline", theirs)],
        *marked,
    )
