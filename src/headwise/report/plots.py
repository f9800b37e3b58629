"""Where the marks of a plot go, in the units of an SVG view box."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Point = tuple[float, float]
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 410, 12, 222


def _ticks(low: float, high: float) -> list[float]:
    """Round values that enclose the range."""
    span = (high - low) or abs(high) or 1.0
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= span / 5)
    first = math.floor(low / step + 1e-9)
    return [n * step for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


@dataclass
class Plot:
    title: str
    x_title: str
    line: Sequence[Point] = ()
    dots: Sequence[tuple[float, float, float, str]] = ()  # with a radius and a note
    bars: Sequence[tuple[float, float, float]] = ()  # from, to, height
    guide: Sequence[Point] = ()
    tags: Sequence[str] = ()  # written beside the dots
    x_ticks: list[float] = field(init=False)
    y_ticks: list[float] = field(init=False)

    def __post_init__(self) -> None:
        corners = [corner for a, b, height in self.bars for corner in ((a, 0.0), (b, height))]
        points = [*self.line, *self.guide, *corners, *(dot[:2] for dot in self.dots)]
        self.x_ticks, self.y_ticks = (
            _ticks(min(axis), max(axis)) for axis in zip(*points, strict=True)
        )

    def x(self, value: float) -> float:
        share = (value - self.x_ticks[0]) / (self.x_ticks[-1] - self.x_ticks[0])
        return round(_LEFT + share * (_RIGHT - _LEFT), 1)

    def y(self, value: float) -> float:
        share = (value - self.y_ticks[0]) / (self.y_ticks[-1] - self.y_ticks[0])
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)


def curves(training: Mapping[str, Any]) -> list[Plot]:
    plots = [Plot("Training loss", "step", training["losses"])] if training["losses"] else []
    errors = [(0, training["head_error"]), *((h["step"], h["error"]) for h in training["history"])]
    if len(line := [(step, error) for step, error in errors if error is not None]) > 1:
        kept = training["best_step"]
        dots = [
            (x, y, 6.0 if x == kept else 3.0, f"{y:.4f}{', kept' * (x == kept)}") for x, y in line
        ]
        plots.append(Plot("Validation error (the large dot was kept)", "step", line, dots))
    return plots


def reliability(curve: Mapping[str, Any]) -> Plot:
    most = max(point["rows"] for point in curve["bins"])
    dots = [
        (p["confidence"], p["right"], 2.5 + 7 * math.sqrt(p["rows"] / most), f"{p['rows']:,} rows")
        for p in curve["bins"]
    ]
    return Plot("Share of answers that are right", "confidence", dots=dots, guide=[(0, 0), (1, 1)])


def histogram(counted: Mapping[str, Any]) -> Plot:
    edges = counted["edges"]
    return Plot(
        "Texts", "tokens", bars=list(zip(edges, edges[1:], counted["counts"], strict=False))
    )
