"""Axes, and what each chart draws."""

import pytest

from tests.report.shop import results
from tests.versions import midnight, stats_of
from twotower.index.tune import CURVE_SCALES
from twotower.report import charts
from twotower.report.charts import Axis, Chart, Line, Measure
from twotower.report.curves import index_chart, quality_charts
from twotower.version.quality import Quality
from twotower.version.stats import RecallPoint

X, Y = Measure("x"), Measure("y")


def night(day, recall, ks=(10,)):
    return Quality(as_of=midnight(day), **results(recall, {("baseline", "b"): 0.1}, ks))


def test_a_chart_spans_its_points_and_skips_what_is_no_number():
    chart = Chart.of(X, Y, [Line("a", [(1, 0.13), (2, float("nan")), (9, 0.38)])])
    assert chart.x.ticks == [0, 2, 4, 6, 8, 10]
    assert chart.y.ticks == pytest.approx([0.1, 0.2, 0.3, 0.4])
    assert Chart.of(X, Y, [Line("a", [(1, float("nan"))])]) is None
    assert Chart.of(X, Y, [Line("a", [(0, 0)])]).y.place(0) == chart.y.start


@pytest.mark.parametrize(
    ("scale", "values", "labels"),
    [
        (charts.counts, [1, 2], ["1", "2"]),
        (charts.shares, [0.91, 0.99], ["90%", "92%", "94%", "96%", "98%", "100%"]),
        (charts.times, [0, 80000], ["1 Jan", "06:00", "12:00", "18:00", "2 Jan"]),
        (charts.times, [0, 86400], ["1 Jan", "2 Jan"]),
    ],
)
def test_ticks(scale, values, labels):
    axis = Axis.over(Measure("", scale), values, 0, 1)
    assert list(map(axis.label, axis.ticks)) == labels


def test_of_two_versions_with_one_as_of_the_pages_own_is_drawn():
    own = night(2, 0.5)
    assert quality_charts([night(2, 0.3)], own, "") == []
    (chart,) = quality_charts([night(3, 0.4), night(1, 0.2), night(2, 0.3)], own, "")
    assert [recall for _, recall in chart.lines[0].points] == [0.2, 0.5, 0.4]
    assert chart.mark.point == (midnight(2).timestamp(), 0.5)


def test_a_length_that_earlier_nights_did_not_measure_has_no_chart_yet():
    found = quality_charts([night(1, 0.2, ks=[100])], night(2, 0.3, ks=[10, 100]), "")
    assert [chart.y.title for chart in found] == ["recall@100"]


def test_the_indexs_chart_marks_the_budget_that_tuning_chose():
    curve = [RecallPoint(scanned=1000 * scale, recall=1, ms=1) for scale in CURVE_SCALES]
    assert index_chart(stats_of().index.model_copy(update={"curve": curve})).mark.point == (1000, 1)
