"""Findings as `--json` prints them, and the rows that only a report quotes."""

from collections import Counter
from typing import Any

from headwise.auditing.findings import Finding, shown_label, worst_first
from headwise.data.examples import Examples
from headwise.data.pictures import Picture, are_pictures

_QUOTED_PER_FINDING, _QUOTED_CHARACTERS = 200, 500
_SHOWN_IMAGES, _THUMBNAIL_SIDE = 30, 96


def thumbnail(text: str) -> str | None:
    return text.data_url(_THUMBNAIL_SIDE) if isinstance(text, Picture) else None


def summary(found: list[Finding]) -> dict[str, Any]:
    """It quotes no whole row."""
    findings = worst_first(found)
    for finding in findings:
        del finding["notes"], finding["twins"]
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
        most = _SHOWN_IMAGES if are_pictures(data.texts) else _QUOTED_PER_FINDING
        shown = zip(finding["rows"][:most], notes, finding["twins"] or [""] * most, strict=False)
        return [
            quoted_row(rows, places[finding["file"]][row], note) | {"twin": thumbnail(twin)}
            for row, note, twin in shown
            if rows
        ]

    return [quoted(finding) for finding in worst_first(found)]


def quoted_row(rows: Examples, at: int, note: str, pictured: bool = True) -> dict[str, Any]:
    text = rows.texts[at]
    shown = text[:_QUOTED_CHARACTERS] + "…" * (len(text) > _QUOTED_CHARACTERS)
    return {
        "row": int(rows.numbers[at]),
        "text": shown,
        "label": shown_label(rows.labels[at]),
        "note": note,
        "image": thumbnail(text) if pictured else None,
    }
