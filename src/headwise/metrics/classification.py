"""The score of a classifier, with what is needed to judge it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support

_CONFUSIONS_KEPT = 10


def _class_scores(truth: Sequence[str], predicted: Sequence[str]) -> list[dict[str, Any]]:
    names = sorted({*truth, *predicted})
    ids = {name: n for n, name in enumerate(names)}
    columns = precision_recall_fscore_support(
        [ids[name] for name in truth], [ids[name] for name in predicted], zero_division=0
    )
    return [
        {"label": name, "precision": float(p), "recall": float(r), "f1": float(f), "rows": int(n)}
        for name, p, r, f, n in zip(names, *columns, strict=True)
    ]


def headline(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur or are predicted."""
    classes = _class_scores(truth, predicted)
    return {
        "accuracy": sum(map(str.__eq__, truth, predicted)) / len(truth),
        "macro_f1": sum(scores["f1"] for scores in classes) / len(classes),
    }


def full_score(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, Any]:
    mistakes = Counter(sorted(p for p in zip(truth, predicted, strict=True) if p[0] != p[1]))
    interval = binomtest(len(truth) - mistakes.total(), len(truth)).proportion_ci(0.95, "wilson")
    return {
        "scored_rows": len(truth),
        "metrics": headline(truth, predicted),
        "intervals": {"accuracy": [float(interval.low), float(interval.high)]},
        "classes": sorted(_class_scores(truth, predicted), key=lambda c: (c["f1"], -c["rows"])),
        "confusions": [
            {"label": label, "prediction": prediction, "rows": rows}
            for (label, prediction), rows in mistakes.most_common(_CONFUSIONS_KEPT)
        ],
    }
