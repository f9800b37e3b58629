"""Whether recent texts and answers are spread as the held-out ones were."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise.data.labels import names_in
from headwise.data.pictures import pictures_in
from headwise.metrics.calibration import Floats
from headwise.runtime.folder import Card, Histogram, Reference

FEWEST_ROWS = 30  # of a reference
_BINS = 8
_Z = 4.3  # chance passes this once in 100,000 looks
# Beyond chance, the least change that matters: 0.1 is the usual bound for a stability index.
_HISTOGRAM_CHANGE, _VECTOR_CHANGE = 0.1, 0.03


def signals(
    card: Card, texts: Sequence[str], answers: Sequence[Any], confidence: Sequence[float] | None
) -> dict[str, list[Any]]:
    """For each signal, each text's values. A label is its place; one past them stands for none."""
    places = {name: n for n, name in enumerate(card.labels)}
    labels: list[Any] = [
        [answer]
        if card.task == "regress"
        else [*map(places.get, names_in(answer))] or [len(places)]
        for answer in answers
    ]
    found = {"labels": labels}
    if looks := [picture.look for picture in pictures_in(texts)]:
        found["size"] = [[(look.width * look.height) ** 0.5] for look in looks]
        found["brightness"] = [[float(look.thumbnail.mean())] for look in looks]
    else:
        found["length"] = [[len(text)] for text in texts]
    return found if confidence is None else found | {"confidence": [[c] for c in confidence]}


def _counts(values: NDArray[Any], edges: list[float], bins: int) -> NDArray[np.int64]:
    return np.bincount(np.searchsorted(edges, values) if edges else values, minlength=bins)


def reference_of(
    card: Card, found: dict[str, list[Any]], moments: Floats | None
) -> Reference | None:
    if (rows := len(found["labels"])) < FEWEST_ROWS:
        return None
    histograms = {}
    for name, each in found.items():
        values, edges, bins = np.concatenate(each), [], len(card.labels) + 1
        if name != "labels" or card.task == "regress":
            edges = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS).round(6)).tolist()
            bins = len(edges) + 1
        histograms[name] = Histogram(edges=edges, counts=_counts(values, edges, bins).tolist())
    if moments is None:
        return Reference(rows=rows, histograms=histograms)
    mean, squares = moments.astype(np.float64) / rows
    variance = float((squares - mean**2).sum())
    return Reference(
        rows=rows, histograms=histograms, mean=mean.round(6).tolist(), variance=variance
    )


def _by_chance(freedom: float) -> float:
    """A far quantile of chi-squared, by Wilson and Hilferty's approximation."""
    spread = 2 / (9 * freedom)
    return float(freedom * (1 - spread + _Z * spread**0.5) ** 3)


def drift(
    reference: Reference, recent: dict[str, Sequence[Any]], vectors: Floats | None
) -> dict[str, float]:
    """For each signal, its change as a share of the change that sets off an alarm."""
    levels = {}
    for name, histogram in reference.histograms.items():
        then = np.array(histogram.counts)
        now = _counts(np.concatenate(recent[name]), histogram.edges, len(then))
        # Near the stability index for small changes, and finite where a bin is empty.
        change = 4 * np.square(np.sqrt(now / now.sum()) - np.sqrt(then / then.sum())).sum()
        chance = _by_chance(max(int(np.count_nonzero(then + now)) - 1, 1))
        sparse = 1.5 if np.median(then + now) < 20 else 1.0  # few rows in a bin vary more than that
        noise = sparse * chance * (1 / len(recent[name]) + 1 / reference.rows)
        levels[name] = float(change / (_HISTOGRAM_CHANGE + noise))
    if vectors is not None and reference.mean and reference.variance:
        change = np.square(vectors.mean(axis=0) - reference.mean).sum() / reference.variance
        # At its worst, where all the variance lies in one direction.
        noise = _by_chance(1) * (1 / len(vectors) + 1 / reference.rows)
        levels["embeddings"] = float(change / (_VECTOR_CHANGE + noise))
    return levels
