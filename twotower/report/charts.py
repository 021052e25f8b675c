"""Line charts, as the coordinates that a page draws in SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 62, 336, 14, 164
TICKS = 4  # about so many intervals on an axis
HOURS_BETWEEN_TICKS = (1, 3, 6, 12, 24, 48, 7 * 24, 14 * 24, 28 * 24, 91 * 24)

Point = tuple[float, float]


class Line(NamedTuple):
    name: str
    points: Sequence[Point]


class Mark(NamedTuple):
    """A point that is ringed, and named in the key."""

    name: str
    point: Point


class Scale(NamedTuple):
    """How an axis is divided: the distance between its ticks, and how a value is written."""

    step: float
    label: Callable[[float], str]


def numbers(span: float) -> Scale:
    """Steps of 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(span / TICKS))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= span / TICKS)
    return Scale(step, "{:.4g}".format)


def counts(span: float) -> Scale:
    return Scale(max(1, numbers(span).step), "{:,.0f}".format)


def shares(span: float) -> Scale:
    return Scale(numbers(span).step, lambda value: f"{100 * value:.4g}%")


def times(span: float) -> Scale:
    """For epoch seconds."""
    rough = max(span / 3600 / TICKS, 24 if span >= 86_400 else 0)  # whole days, if there is one
    hours = next((each for each in HOURS_BETWEEN_TICKS if each >= rough), 24 * (rough // 24 + 1))

    def label(seconds: float) -> str:
        moment = datetime.fromtimestamp(seconds, UTC)
        return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment.day} {moment:%b}"

    return Scale(3600 * hours, label)


class Measure(NamedTuple):
    """What an axis shows."""

    title: str
    scale: Callable[[float], Scale] = numbers
    from_zero: bool = False


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[float]
    label: Callable[[float], str]
    start: int
    end: int

    @classmethod
    def over(cls, measure: Measure, values: list[float], start: int, end: int) -> "Axis":
        """With a few round ticks, the outer ones around the values."""
        low, high = 0 if measure.from_zero else min(values), max(values)
        step, label = measure.scale((high - low) or 1)
        first = math.floor(low / step)
        ticks = [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
        return cls(measure.title, ticks, label, start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass(frozen=True)
class Chart:
    lines: list[Line]
    x: Axis
    y: Axis
    mark: Mark | None

    @classmethod
    def of(
        cls, x: Measure, y: Measure, lines: list[Line], mark: Mark | None = None
    ) -> "Chart | None":
        """None if there is nothing to draw, as for a model that trained to NaN."""
        lines = [Line(name, [p for p in points if math.isfinite(p[1])]) for name, points in lines]
        points = [point for line in lines for point in line.points]
        if not points:
            return None
        xs, ys = map(list, zip(*points, strict=True))
        return cls(lines, Axis.over(x, xs, LEFT, RIGHT), Axis.over(y, ys, BOTTOM, TOP), mark)
