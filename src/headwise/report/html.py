"""The report: one HTML file that needs no network. The browser sets all text, plots' too."""

import secrets
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from headwise.report import plots, search
from headwise.report.findings import verdict
from headwise.report.terminal import score_heading, score_table


def is_report(path: Path) -> bool:
    """Whether headwise wrote this file."""
    with path.open("rb") as file:
        return b'<meta name="generator" content="headwise">' in file.read(400)


@cache
def pages() -> Environment:
    found = Environment(
        loader=PackageLoader("headwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["percent"] = lambda share: f"{share:.0%}"
    found.filters["thousands"] = lambda count: f"{count:,}"
    return found


def render_search(report: Mapping[str, Any], title: str) -> str:
    return (
        pages()
        .get_template("search.html")
        .render(
            title=title,
            verdict=search.verdict(report),
            heading=search.heading(report),
            table=search.table(report),
            plots=search.plots(report),
        )
    )


def render(result: Mapping[str, Any], exhibits: Mapping[str, Any], title: str) -> str:
    """`result` is what `--json` prints."""
    evidence = {finding["kind"]: finding["evidence"] for finding in result["findings"]}
    scored = "metrics" in result
    return (
        pages()
        .get_template("report.html")
        .render(
            title=title,
            result=result,
            exhibits=exhibits,
            verdict=verdict(result),
            score=(score_heading(result), score_table(result)) if scored else None,
            curves=plots.curves(result["training"]) if "training" in result else [],
            reliability=plots.reliability(evidence["calibration"])
            if "calibration" in evidence
            else None,
            lengths=plots.histogram(evidence["length"]) if "length" in evidence else None,
            scripts=evidence.get("coverage", {}).get("scripts", []),
            nonce=secrets.token_hex(8),
        )
    )
