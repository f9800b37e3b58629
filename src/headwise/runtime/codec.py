"""Classification without torch: labels to ids, logits to predictions, and the score."""

import json
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from headwise import console
from headwise.data.examples import Rows
from headwise.errors import listing
from headwise.metrics.calibration import Floats, probabilities
from headwise.runtime.folder import Card

Label = str | int | bool


class Prediction(TypedDict):
    prediction: Label
    confidence: float
    scores: dict[Label, float]  # highest first
    abstain: bool


def label_ids(labels: Sequence[str], names: Sequence[str]) -> Rows:
    """Each label's place in `names`, or -1."""
    ids = {name: n for n, name in enumerate(names)}
    return np.array([ids.get(label, -1) for label in labels], dtype=np.int64)


class ClassifyCodec:
    def __init__(self, card: Card) -> None:
        self.names = card.labels
        self._temperature = card.calibration.temperature
        typed = card.label_type != "text"  # integers and booleans are stored as JSON writes them
        self.labels: list[Label] = [json.loads(name) if typed else name for name in card.labels]

    def example(self) -> Prediction:
        """A result that shows the keys and types of all of them."""
        return self.decode(np.zeros((1, len(self.labels))), [""])[0]

    def probabilities(self, logits: Floats) -> Floats:
        return probabilities(logits, self._temperature)

    def decode(self, logits: Floats, texts: Sequence[str]) -> list[Prediction]:
        order = np.argsort(-logits, axis=1, kind="stable")
        # Eight decimals are more than fp32 logits hold, and halve the size of a results file.
        scores = np.take_along_axis(self.probabilities(logits), order, axis=1).round(8)
        labels = np.array(self.labels, dtype=object)[order]
        return [
            {
                "prediction": ranked[0],
                "confidence": values[0],
                "scores": dict(zip(ranked, values, strict=True)),
                "abstain": not text.strip(),
            }
            for ranked, values, text in zip(labels.tolist(), scores.tolist(), texts, strict=True)
        ]

    def score(self, logits: Floats, truth: Sequence[str]) -> dict[str, Any]:
        from headwise.metrics.classification import full_score  # predicting needs no scikit-learn

        unknown, absent = sorted({*truth} - {*self.names}), sorted({*self.names} - {*truth})
        if unknown:
            console.warn(
                f"Rows with a label that the model never learned count as wrong: "
                f"{listing(unknown)}. Its labels are {listing(self.names)}."
            )
        if absent:
            console.warn(
                f"The score says nothing of classes with no scored row: {listing(absent)}."
            )
        predicted = [self.names[n] for n in logits.argmax(axis=1)]
        return full_score(truth, predicted) | {"unknown_labels": unknown, "absent_labels": absent}
