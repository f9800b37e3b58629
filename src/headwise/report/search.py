"""What `shrink` tried, as text and as plots."""

from collections.abc import Iterator, Mapping
from typing import Any

from headwise.console import plural, printable
from headwise.report.plots import Plot
from headwise.report.terminal import aligned, metric_title, shown_metric


def _points(fraction: float) -> str:
    return f"{100 * fraction + 0:.1f}".replace("-0.0", "0.0")


def _outcome(report: Mapping[str, Any], number: int, tried: Mapping[str, Any]) -> str:
    if tried["passed"]:
        return "chosen" if number == report["chosen"] else "passes"
    within = 100 * (tried["drop"] + tried["margin"]) <= report["max_drop"]
    return f"harms {tried['classes_harmed'][0]['label'][:24]}" if within else "fails"


def heading(report: Mapping[str, Any]) -> str:
    kind = "that trained neither the original nor a student"
    if report["scored_on"] == "unchecked_rows":
        kind = "that trained no student, but may have trained the original"
    against = "" if report["labelled"] else ", with the original's answers as labels"
    return (
        f"Judged on {plural(report['guard_rows'], 'row')} {kind}{against}. A candidate passes if "
        f"its drop and margin together are at most {report['max_drop']:g}."
    )


def table(report: Mapping[str, Any]) -> list[list[str]]:
    metric = report["metric"]

    def measured(model: Mapping[str, Any]) -> list[str]:
        rate, size = f"{model['rows_per_second']:,.0f}", f"{model['bytes'] / 1e6:,.1f}"
        return [rate, size, shown_metric(metric, model["score"])]

    names = ["", "rows/s", "MB", metric_title(metric), "drop", "95% interval", "margin", "agrees"]
    rows = [[*names, ""], ["original", *measured(report["original"]), *[""] * 5]]
    for number, tried in enumerate(report["candidates"], 1):
        interval = " to ".join(map(_points, tried["interval"]))
        guard = [_points(tried["drop"]), interval, _points(tried["margin"])]
        ending = [f"{tried['agreement']:.1%}", _outcome(report, number, tried)]
        rows.append([f"#{number} {tried['name']}", *measured(tried), *guard, *ending])
    return rows


def verdict(report: Mapping[str, Any]) -> str:
    chosen, original = report["candidates"][report["chosen"] - 1], report["original"]
    return (
        f"#{report['chosen']} is {chosen['rows_per_second'] / original['rows_per_second']:.1f} "
        f"times as fast as the original here, and {chosen['bytes'] / original['bytes']:.0%} of "
        "its size."
    )


def _guard_lines(guard: Mapping[str, Any], max_drop: float) -> Iterator[str]:
    """Of a model that writes or embeds."""
    before, after = guard["scores"]
    if guard["metric"] == "cosine":
        yield (
            f"On {plural(guard['guard_rows'], 'row')}, the cosine of int8 vectors to fp32 "
            f"is {after:.4f} on average and {guard['lowest']:.4f} at worst; --max-drop allows a "
            f"mean of {1 - max_drop / 100:g}.\nIt ran {guard['speed_up']:.1f} times as fast."
        )
        return
    change = f"{metric_title(guard['metric'])} goes from {before:.2f} to {after:.2f} in int8"
    if guard["metric"] == "perplexity":
        yield f"The {change}: {guard['drop']:+.1f}%, where --max-drop allows {max_drop:g}%."
        return
    low, high = guard["interval"]
    yield (
        f"On {guard['guard_rows']:,} pairs, {change}: {after - before:+.2f} (95% interval "
        f"{-high:+.2f} to {-low:+.2f}), where --max-drop allows {max_drop:g}."
    )
    yield f"{guard['agreement']:.0%} of the outputs are the same."
    yield f"It ran {guard['speed_up']:.1f} times as fast."


def search_lines(report: Mapping[str, Any]) -> Iterator[str]:
    if guard := report.get("guard"):
        yield from _guard_lines(guard, report["max_drop"])
    if not report["candidates"] and not report["chosen"]:
        return
    if not report["candidates"]:
        yield printable(
            f"Saved the int8 model to {report['out']}: {report['bytes'] / 1e6:,.1f} MB, from "
            f"{report['original_bytes'] / 1e6:,.1f}."
        )
        if not guard:
            yield "Its score was not checked; --data guards it."
        return
    yield heading(report)
    yield from aligned(table(report))
    if report["chosen"]:
        yield "\n" + verdict(report)
        yield printable(f"Saved to {report['out']}, with plots in {report['out']}.report.html.")


def plots(report: Mapping[str, Any]) -> Iterator[Plot]:
    models = [report["original"], *report["candidates"]]
    least = 100 * report["original"]["score"] - report["max_drop"]
    title = f"{metric_title(report['metric'])} in points (the dashes are --max-drop)"
    for key, unit, axis in (("rows_per_second", 1, "rows/s"), ("bytes", 1e6, "MB")):
        dots = [
            (
                m[key] / unit,
                100 * m["score"],
                7.0 if n == report["chosen"] else 3.5,
                m.get("name", "original"),
            )
            for n, m in enumerate(models)
        ]
        guide = [(0, least), (max(dot[0] for dot in dots), least)]
        # Cascades lie too close together for a tag each; a dot's tooltip names it.
        tags = ["original"] + [
            f"#{n}" * (n == report["chosen"] or not m["name"].startswith("#"))
            for n, m in enumerate(report["candidates"], 1)
        ]
        yield Plot(title, axis, dots=dots, guide=guide, tags=tags)
