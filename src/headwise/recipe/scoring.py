"""The score that `train` reports, from rows that chose nothing."""

from typing import Any

import numpy as np

from headwise import console
from headwise.metrics.baselines import (
    MOST_CHARACTERS,
    majority,
    sample_for_tfidf,
    tfidf_predictions,
)
from headwise.metrics.classification import headline
from headwise.recipe.dataset import Dataset
from headwise.recipe.selection import Chosen
from headwise.runtime.predictor import Predictor
from headwise.spec.config import seconds

_BASELINE_CHARACTERS_PER_SECOND = 15_000  # of a time limit; it then takes a twentieth or less


def baseline_scores(dataset: Dataset, time_limit: str | None) -> dict[str, Any]:
    characters = MOST_CHARACTERS
    if time_limit is not None:
        characters = min(characters, int(seconds(time_limit) * _BASELINE_CHARACTERS_PER_SECOND))
    train = dataset.train
    pairs = [(train.take(rows), train.take(held)) for rows, held in dataset.folds]
    truth: list[str] = []
    commonest: list[str] = []
    tfidf: list[str] = []
    for learned, scored in [(train, dataset.test)] if dataset.test else pairs:
        sample = sample_for_tfidf(learned, characters)
        truth += scored.labels
        commonest += [majority(learned.labels)] * len(scored)
        tfidf += tfidf_predictions(sample, scored.texts)
    return {
        "majority": headline(truth, commonest),
        "tfidf": headline(truth, tfidf) | {"training_rows": len(sample)},
    }


def warn_if_outdone(report: dict[str, Any]) -> None:
    baselines, (low, high) = report["baselines"], report["intervals"]["accuracy"]
    # Where one class dominates, a useful model gains little accuracy but much macro-F1.
    f1_gain = report["metrics"]["macro_f1"] - baselines["majority"]["macro_f1"]
    if low <= baselines["majority"]["accuracy"] and f1_gain < 0.1:
        console.warn("This model may be no better than always answering the commonest class.")
    elif baselines["tfidf"]["accuracy"] > high:
        console.warn("TF-IDF scores clearly higher than this model. Try more time or another base.")


def model_score(dataset: Dataset, chosen: Chosen, predictor: Predictor) -> dict[str, Any]:
    if dataset.test is not None:
        kind = "test_file" if dataset.test_is_given else "held_out_rows"
        logits, truth = predictor.logits(dataset.test.texts), dataset.test.labels
    else:
        kind = "cross_validation"
        logits, truth = np.asarray(chosen.cross_validated_logits), dataset.train.labels
    return predictor.codec.score(logits, truth) | {"scored_on": kind}
