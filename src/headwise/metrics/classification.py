"""Scores of answers that are sets: one class, several labels, or a text's entities."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from headwise.data.labels import names_in
from headwise.metrics.calibration import Floats
from headwise.metrics.intervals import resamples, wilson

_CONFUSIONS_KEPT = 10


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.asarray(part / np.maximum(whole, 1))


def macro_f1(right: Floats, true: Floats, predicted: Floats) -> float:
    """Over the classes that occur or are predicted."""
    occurring = true + predicted > 0
    return float(_ratio(2 * right, true + predicted)[occurring].mean()) if occurring.any() else 1.0


def micro_f1(right: Floats, true: Floats, predicted: Floats) -> float:
    return float(2 * right.sum() / total) if (total := true.sum() + predicted.sum()) else 1.0


class Tally:
    """For each row and name, how many items are right, true and predicted."""

    def __init__(self, truth: Sequence[Any], answers: Sequence[Any]) -> None:
        true, predicted = (
            [(label,) if isinstance(label, str) else label for label in labels]
            for labels in (truth, answers)
        )
        right = [tuple({*a} & {*b}) for a, b in zip(true, predicted, strict=True)]
        self.names = sorted({name for row in (*true, *predicted) for name in names_in(row)})
        self.accuracy = sum(a == b for a, b in zip(truth, answers, strict=True)) / len(truth)
        self._rows = len(truth)
        self._counts = [self._by_name_and_row(rows) for rows in (right, true, predicted)]
        self.totals: list[Floats] = [counts @ np.ones(self._rows) for counts in self._counts]

    def _by_name_and_row(self, rows: list[Any]) -> Any:
        ids = {name: n for n, name in enumerate(self.names)}
        cells = [(ids[name], n) for n, row in enumerate(rows) for name in names_in(row)]
        places = tuple(np.array(cells, np.int64).reshape(-1, 2).T)
        return sparse.csr_array((np.ones(len(cells)), places), (len(ids), len(rows)))

    def classes(self) -> list[dict[str, Any]]:
        """Weakest first."""
        right, true, predicted = self.totals
        columns = (
            _ratio(right, predicted),
            _ratio(right, true),
            _ratio(2 * right, true + predicted),
        )
        scores: list[dict[str, Any]] = [
            {"label": name, "precision": p, "recall": r, "f1": f, "rows": int(n)}
            for name, n, (p, r, f) in zip(
                self.names, true, np.transpose(columns).tolist(), strict=True
            )
        ]
        for entry, given in zip(scores, predicted.tolist(), strict=True):
            entry["precision_interval"] = wilson(entry["precision"], given)
            entry["recall_interval"] = wilson(entry["recall"], entry["rows"])
        return sorted(scores, key=lambda c: (c["f1"], -c["rows"]))

    def weighted(self, f1: Callable[[Floats, Floats, Floats], float]) -> Callable[[Any], float]:
        """The score as a function of how many times each row counts."""
        return lambda times: f1(*(counts @ times for counts in self._counts))

    def interval(self, f1: Callable[[Floats, Floats, Floats], float]) -> list[float]:
        """By resampling rows. Ten right answers resample to nothing else, so it is never narrower
        than Wilson's interval."""
        scores = list(map(self.weighted(f1), resamples(self._rows)))
        low, high = wilson(f1(*self.totals), self.totals[1].sum() + self.totals[2].sum())
        return [
            min(low, float(np.quantile(scores, 0.025))),
            max(high, float(np.quantile(scores, 0.975))),
        ]


def confusions(truth: Sequence[str], answers: Sequence[str]) -> list[dict[str, Any]]:
    mistakes = Counter(sorted(p for p in zip(truth, answers, strict=True) if p[0] != p[1]))
    return [
        {"label": label, "prediction": prediction, "rows": rows}
        for (label, prediction), rows in mistakes.most_common(_CONFUSIONS_KEPT)
    ]
