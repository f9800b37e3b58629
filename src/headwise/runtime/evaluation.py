"""Which rows may count in a score, and what the score is set beside."""

from typing import Any

import numpy as np

from headwise import console
from headwise.data.examples import Examples
from headwise.errors import InputError
from headwise.metrics.baselines import majority, sample_for_tfidf, tfidf_predictions
from headwise.metrics.classification import headline
from headwise.runtime.folder import Card
from headwise.runtime.splits import SplitRecord


def unseen_rows(
    examples: Examples, splits: SplitRecord | None, include_seen: bool
) -> tuple[Examples, dict[str, Any]]:
    """The rows to score, and the keys of the report that say what kind of rows they are."""
    if splits is None:
        return examples, {"scored_on": "unchecked_rows", "seen_rows": None}
    seen = np.isin(examples.hashes, splits.seen)
    count = int(seen.sum())
    if include_seen and count:
        return examples, {"scored_on": "seen_rows", "seen_rows": count}
    if seen.all():
        raise InputError(
            "Every one of these rows trained or chose the model, so none can give a fair score. "
            "Evaluate on other rows, or add --include-seen for a score that will be too high."
        )
    if count:
        console.warn(f"Left out {console.plural(count, 'row')} that trained or chose the model.")
    return examples.take(np.flatnonzero(~seen)), {"scored_on": "unseen_rows", "seen_rows": count}


def baseline_scores(card: Card, scored: Examples, train: Examples | None) -> dict[str, Any]:
    labels = scored.labels
    commonest = (
        card.labels[int(np.argmax(card.class_rows))] if card.class_rows else majority(labels)
    )
    baselines: dict[str, Any] = {"majority": headline(labels, [commonest] * len(labels))}
    if train is not None:
        fair = train.take(np.flatnonzero(~np.isin(train.hashes, scored.hashes)))
        if not len(fair):
            raise InputError("--train holds only the rows being scored; the baseline needs others.")
        sample = sample_for_tfidf(fair)
        scores = headline(labels, tfidf_predictions(sample, scored.texts))
        baselines["tfidf"] = scores | {"training_rows": len(sample)}
    return baselines
