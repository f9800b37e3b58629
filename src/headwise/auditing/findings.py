"""What a check reports, and what it is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from headwise.data.examples import Examples, Rows
from headwise.data.tokenizing import Tokenizer
from headwise.metrics.calibration import Floats
from headwise.spec.settings import TaskName

Severity = Literal["info", "warning", "error"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Embed = Callable[[Sequence[str]], Floats]


@dataclass
class Finding:
    kind: str
    severity: Severity
    message: str  # what is so, with the evidence
    advice: str
    rows: list[int] = field(default_factory=list)  # data rows from 0, most suspect first
    file: Literal["data", "test"] = "data"  # that the rows are in
    feature: str | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # one for each row, or none
    twins: list[str] = field(default_factory=list)  # likewise: what each row is a copy of


@dataclass(frozen=True)
class Subject:
    """The rows under audit. `embedded` are those of `data` that have frozen `vectors`."""

    task: TaskName
    data: Examples
    test: Examples | None
    tokenizer: Tokenizer
    embed: Embed | None
    embedded: Examples
    vectors: Floats | None


def data_rows(examples: Examples, chosen: Rows | Sequence[int]) -> list[int]:
    return list((examples.numbers[np.asarray(chosen, np.int64)] - 1).tolist())


def sampled(rows: Rows | int, most: int) -> Rows:
    return np.random.default_rng(0).permutation(rows)[:most]


def graded(value: float, warning: float, error: float = np.inf) -> Severity:
    return "error" if value >= error else "warning" if value >= warning else "info"


def worst_first(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    ranked = sorted(findings, key=lambda finding: -SEVERITIES.index(finding.severity))
    return [{k: v for k, v in vars(f).items() if v is not None} for f in ranked]


def shown_label(label: Any) -> str:
    """A label or an answer of any task, for people."""
    if isinstance(label, tuple):
        parts = [p if isinstance(p, str) else f"{p.label} {p.start}-{p.end}" for p in label]
        return "|".join(parts) or "[]"
    return f"{label:.4g}" if isinstance(label, float) else str(label)
