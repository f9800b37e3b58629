"""Topics as text, and as a page with a map."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from headwise.console import plural, printable
from headwise.report.html import pages
from headwise.report.plots import Plot
from headwise.report.terminal import aligned

_MOST_LINES = 40
_WIDTH, _HEIGHT, _MARGIN = 800, 620, 40


def summary(report: Mapping[str, Any]) -> str:
    coherence = "unknown" if report["coherence"] is None else f"{report['coherence']:.2f}"
    short = " Short texts seldom hold two keywords, which lowers coherence."
    short *= (report["coherence"] or 0) < 0
    return (
        f"Coherence {coherence} (NPMI, from -1 to 1), diversity {report['diversity']:.0%}, "
        f"outliers {report['outlier_share']:.1%}.{short}"
    )


def heading(report: Mapping[str, Any]) -> str:
    return f"{plural(len(report['topics']), 'topic')} in {plural(report['rows'], 'row')}"


def topic_lines(report: Mapping[str, Any], out: object) -> Iterator[str]:
    shown = report["topics"][:_MOST_LINES]
    yield f"{heading(report)}:"
    counts = aligned([["topic", "rows"], *([str(t["id"]), f"{t['size']:,}"] for t in shown)])
    for line, words in zip(counts, [["keywords"], *(t["keywords"] for t in shown)], strict=True):
        yield printable(f"{line}  {' '.join(words[:8])}")
    if more := len(report["topics"]) - len(shown):
        yield f"  The report has {more} more."
    yield summary(report)
    yield printable(
        f"Saved to {out} after {report['seconds']:,.0f} s. The map is {out}.report.html."
    )
    yield printable(f"Correct the labels in {out}.topics.csv, and `headwise train` learns from it.")


def _colour(topic: int) -> str:
    """By the golden angle, so that any run of topics has distinct hues."""
    return (
        "#9aa1ad"
        if topic < 0
        else f"hsl({(215 + 137.5 * topic) % 360:.0f} 65% {40 + 9 * (topic // 3 % 2)}%)"
    )


def render_topics(report: Mapping[str, Any], dots: Sequence[Mapping[str, Any]], title: str) -> str:
    """Each of `dots` has a `row`, `text` and `topic`, and is `at` a place from 0 to 1."""
    placed = [
        {
            **dot,
            "x": round(_MARGIN + dot["at"][0] * (_WIDTH - 2 * _MARGIN), 1),
            "y": round(_MARGIN + dot["at"][1] * (_HEIGHT - 2 * _MARGIN), 1),
        }
        for dot in dots
    ]
    middles = {
        topic: [median(dot[axis] for dot in placed if dot["topic"] == topic) for axis in "xy"]
        for topic in {dot["topic"] for dot in placed}
    }
    tried = [tuple(point) for point in report["silhouettes"]]
    return (
        pages()
        .get_template("topics.html")
        .render(
            title=title,
            heading=heading(report),
            summary=summary(report),
            report=report,
            dots=placed,
            middles=middles,
            colour=_colour,
            view=f"0 0 {_WIDTH} {_HEIGHT}",
            counts=Plot("How well topics stand apart (silhouette)", "topics", line=tried)
            if tried[1:]
            else None,
            nonce=secrets.token_hex(8),
        )
    )
