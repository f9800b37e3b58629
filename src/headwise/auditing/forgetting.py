"""How far fine-tuning moved the encoder from what its base knew."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headwise.auditing import probes
from headwise.auditing.findings import Embed, Finding, graded
from headwise.data.examples import Examples
from headwise.metrics.calibration import Floats
from headwise.metrics.regression import regression_metrics


def similarity_kept(before: Floats, after: Floats) -> float:
    """The rank correlation of the cosines between texts, under two encoders."""

    def cosines(vectors: Floats) -> list[float]:
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return list((unit @ unit.T)[np.triu_indices(len(unit), 1)])

    return regression_metrics(cosines(before), cosines(after))["spearman"]


def drift(texts: Sequence[str], base: Embed, tuned: Embed) -> Iterator[Finding]:
    if len(texts) >= 10:
        kept = similarity_kept(base(texts), tuned(texts))
        yield Finding(
            "forgetting",
            "info",
            f"The encoder ranks the similarity of {len(texts)} rows with a correlation of "
            f"{kept:.2f} "
            "to its base's ranking; 1 would be unchanged.",
            "This matters only if the encoder has other uses. Then try --freeze-layers or "
            "--lora-rank 8, and measure the loss with --retain FILE.",
            evidence={"similarity_kept": kept},
        )


def alignment(measured: dict[str, Any], most_lost: float) -> Finding:
    before, after, kept = (measured[key] for key in ("before", "after", "fine_tuning_kept"))
    guard = f" To hold it there, {kept:.0%} of the fine-tuning was kept." * (kept < 1)
    lost = before - after > most_lost
    return Finding(
        "alignment",
        "warning" if before - after > 3 * most_lost else "info",
        f"The alignment of English with {len(measured['languages'])} other languages went from "
        f"{before:.2f} to {after:.2f} in fine-tuning; 1 would be perfect.{guard}",
        "If the model will meet languages that the data lacks, train with --keep-alignment."
        if lost
        else "Score each language that matters with `evaluate --by`.",
        evidence=measured,
    )


def probe_score(rows: Examples, embed: Embed) -> tuple[str, float]:
    """What a fresh linear head can make of an encoder, cross-validated."""
    vectors, turns = embed(rows.texts), probes.turns_of(rows)
    if isinstance(rows.labels[0], float):
        predicted = probes.ridge(vectors, np.array(rows.labels)[:, None], turns)[:, 0]
        return "spearman", regression_metrics(rows.labels, predicted.tolist())["spearman"]
    marks = probes.memberships(rows)[1]
    if isinstance(rows.labels[0], str):
        best = probes.logistic(vectors, marks.argmax(axis=1), turns).argmax(axis=1)
    else:
        best = probes.ridge(vectors, marks, turns).argmax(axis=1)
    return "accuracy of the top label", float(marks[np.arange(len(marks)), best].mean())


def retention(metric: str, before: float, after: float, how: str) -> Finding:
    return Finding(
        "retention",
        graded(before - after, warning=0.02),
        f"On the --retain rows, {metric} went from {before:.3f} to {after:.3f}, {how}.",
        "To lose less, add those rows to the data, or try --freeze-layers or --effort quick.",
        evidence={"metric": metric, "before": before, "after": after},
    )
