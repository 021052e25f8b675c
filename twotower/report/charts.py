"""Line charts, as the coordinates that the page draws in SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 48, 348, 10, 160


class Line(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: int
    end: int

    @classmethod
    def over(cls, values: list[float], start: int, end: int) -> "Axis":
        """With a few round ticks, the outer ones around the values."""
        low, high = min(values), max(values)
        rough = ((high - low) or abs(high) or 1) / 4
        power = 10 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        first = math.floor(low / step)
        return cls(
            [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)], start, end
        )

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


@dataclass(frozen=True)
class Chart:
    across: str
    lines: list[Line]
    x: Axis
    y: Axis

    @classmethod
    def of(cls, across: str, lines: list[Line]) -> "Chart | None":
        """None if there is nothing to draw, as for a model that trained to NaN."""
        lines = [Line(name, [p for p in points if math.isfinite(p[1])]) for name, points in lines]
        points = [point for line in lines for point in line.points]
        if not points:
            return None
        xs, ys = map(list, zip(*points, strict=True))
        return cls(across, lines, Axis.over(xs, LEFT, RIGHT), Axis.over(ys, BOTTOM, TOP))
