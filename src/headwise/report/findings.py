"""Findings and comparisons as plain text."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from headwise.console import plural, printable
from headwise.report.terminal import aligned, metric_title, shown_metric

_SHOWN = 5
_VERDICTS = {
    "better": "The new model is better",
    "worse": "The new model is worse",
    "no_clear_difference": "These rows show no clear difference",
}


def verdict(result: Mapping[str, Any]) -> str:
    errors, warnings = plural(result["errors"], "error"), plural(result["warnings"], "warning")
    if result["errors"]:
        return f"Fix this before you rely on a score: {errors} and {warnings}."
    return f"Worth a look: {warnings}." if result["warnings"] else "The checks found no fault."


def wrapped(text: str) -> list[str]:
    width = min(shutil.get_terminal_size().columns, 110)
    return textwrap.wrap(printable(text), width, initial_indent="  ", subsequent_indent="  ")


def finding_lines(result: Mapping[str, Any], with_info: bool) -> Iterator[str]:
    yield verdict(result)
    for finding in result["findings"]:
        serious = finding["severity"] != "info"
        if not (serious or with_info):
            continue
        rows = ", ".join(str(row + 1) for row in finding["rows"][:_SHOWN])
        more = ", ..." * (len(finding["rows"]) > _SHOWN)
        where = f" ({finding['file']} rows {rows}{more})" if rows else ""
        yield f"\n{finding['severity']}: {finding['kind'].replace('_', ' ')}{where}"
        yield from wrapped(finding["message"] + f" {finding['advice']}" * serious)


def promise_line(promise: Mapping[str, Any]) -> str:
    return (
        f"It abstains below a confidence of {promise['threshold']:.3f} and answers "
        f"{promise['coverage']:.0%} of rows like these.\nWith 95% confidence, at least "
        f"{promise['precision'] * 100:g}% of its answers are right."
    )


def comparison_lines(report: Mapping[str, Any]) -> Iterator[str]:
    metric, (low, high) = report["metric"], report["interval"]
    yield (
        f"{_VERDICTS[report['verdict']]}: {metric_title(metric)} changes by "
        f"{100 * report['difference']:+.1f} points (95% interval {100 * low:+.1f} to "
        f"{100 * high:+.1f}) on {plural(report['scored_rows'], 'row')}."
    )
    if report["scored_on"] == "unchecked_rows":
        yield "A model has no record of its splits, so rows that trained it may be among them."
    names = list(report["old"]["metrics"])
    table = [["", *map(metric_title, names), "rows/s", "MB"]]
    for side in ("old", "new"):
        model = report[side]
        scores = [shown_metric(name, model["metrics"][name]) for name in names]
        table.append(
            [side, *scores, f"{model['rows_per_second']:,.0f}", f"{model['bytes'] / 1e6:,.1f}"]
        )
    yield from aligned(table)
    if worse := report["classes_worse"][:_SHOWN]:
        yield "\nLabels that got worse (recall):"
        yield from aligned(
            [
                [
                    c["label"],
                    f"{c['old_recall']:.0%} -> {c['new_recall']:.0%}",
                    f"of {c['rows']:,}",
                    "" if c["beyond_chance"] else "may be chance",
                ]
                for c in worse
            ]
        )
    flipped = report["flipped"]
    yield (
        f"\n{plural(len(flipped), 'answer')} changed: {report['fixed']:,} became right and "
        f"{report['broken']:,} wrong."
    )
    for row in flipped[:_SHOWN]:
        yield printable(
            f"  row {row['row'] + 1}, {row['label']}: {row['old']} -> {row['new']}: "
            f"{row['text'][:70]}"
        )
    if report["max_drop"] is not None:
        yield f"\n{'Within' if report['passed'] else 'FAILED:'} --max-drop {report['max_drop']:g}."
