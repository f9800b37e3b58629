"""Findings as `--json` prints them, and the rows that only a report quotes."""

from collections import Counter
from typing import Any

from headwise.auditing.findings import Finding, shown_label, worst_first
from headwise.data.examples import Examples

_QUOTED_PER_FINDING, _QUOTED_CHARACTERS = 200, 500


def summary(found: list[Finding]) -> dict[str, Any]:
    """It quotes no whole row."""
    findings = worst_first(found)
    for finding in findings:
        del finding["notes"]
    counts = Counter(finding["severity"] for finding in findings)
    return {"errors": counts["error"], "warnings": counts["warning"], "findings": findings}


def quotations(found: list[Finding], data: Examples, test: Examples | None) -> list[Any]:
    """The first rows of each finding."""
    files = {"data": data, "test": test}
    places = {
        name: {n - 1: at for at, n in enumerate(rows.numbers.tolist())}
        for name, rows in files.items()
        if rows
    }

    def quoted(finding: dict[str, Any]) -> list[dict[str, Any]]:
        rows, notes = files[finding["file"]], finding["notes"] or [""] * _QUOTED_PER_FINDING
        shown = zip(finding["rows"][:_QUOTED_PER_FINDING], notes, strict=False)
        return [quoted_row(rows, places[finding["file"]][row], note) for row, note in shown if rows]

    return [quoted(finding) for finding in worst_first(found)]


def quoted_row(rows: Examples, at: int, note: str) -> dict[str, Any]:
    text = rows.texts[at]
    shown = text[:_QUOTED_CHARACTERS] + "…" * (len(text) > _QUOTED_CHARACTERS)
    return {
        "row": int(rows.numbers[at]),
        "text": shown,
        "label": shown_label(rows.labels[at]),
        "note": note,
    }
