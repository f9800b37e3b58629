"""One class for each text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from headwise.data.examples import Rows
from headwise.data.tokenizing import Tokens
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats, brier_score
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner, pack
from headwise.runtime.predictor import run_all
from headwise.training.loop import Validation


@dataclass(frozen=True)
class Encoded:
    tokens: Tokens
    targets: Rows
    row_numbers: Rows

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Rows) -> "Encoded":
        return Encoded(self.tokens.take(rows), self.targets[rows], self.row_numbers[rows])


def class_weights(choice: str | Mapping[str, float], labels: Sequence[str], counts: Rows) -> Floats:
    if choice == "balanced":
        return np.asarray(counts.sum() / len(labels) / np.maximum(counts, 1), np.float32)
    given = choice if isinstance(choice, Mapping) else {}
    if unknown := given.keys() - {*labels}:
        raise InputError(f"class_weights names labels that the data lacks: {listing(unknown)}.")
    if any(weight <= 0 for weight in given.values()):
        raise InputError("Every weight in class_weights must be above zero.")
    return np.array([given.get(label, 1.0) for label in labels], dtype=np.float32)


class Classify:
    def __init__(
        self,
        model: Encoder,
        train: Encoded,
        validation: Encoded | None,
        weights: Floats,
        label_smoothing: float,
    ) -> None:
        self.model = model
        self.lengths, self.row_numbers = train.tokens.lengths, train.row_numbers
        self.validation_tokens = len(validation.tokens.ids) if validation else 0
        self._train, self._validation = train, validation
        self._weights, self._smoothing = weights, label_smoothing
        self._device = next(model.parameters()).device

    def loss_sum(self, rows: Rows) -> Tensor:
        logits = self.model(*pack(self._train.tokens.take(rows), self._device))
        targets = self._train.targets[rows]
        losses = functional.cross_entropy(
            logits,
            torch.from_numpy(targets).to(self._device),
            label_smoothing=self._smoothing,
            reduction="none",
        )
        # Weighting whole rows: torch's `weight` also tilts the smoothing towards rare classes.
        return (losses * torch.from_numpy(self._weights[targets]).to(self._device)).sum()

    def loss_count(self, rows: Rows) -> float:
        return float(self._weights[self._train.targets[rows]].sum())

    def validate(self) -> Validation | None:
        if self._validation is None:
            return None
        logits = run_all(TorchRunner(self.model), self._validation.tokens)
        targets = self._validation.targets
        accuracy = float((logits.argmax(axis=1) == targets).mean())
        return Validation(brier_score(logits, targets, self._weights), {"accuracy": accuracy})
