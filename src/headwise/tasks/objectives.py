"""The loss of each task. The frozen head and fine-tuning minimise the same one."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.nn import sent
from headwise.runtime.codecs.base import Targets
from headwise.runtime.folder import Card
from headwise.spec.settings import TaskName

_SOFTER = 2.0  # so that a teacher's second and third choices teach too


class Objective:
    """Outputs that `taught` marks false belong to labels that the rows say nothing about."""

    # Fine-tuning goes better from a head that is less sure of itself. Calibration undoes this.
    softening = 1.0
    penalties: tuple[float, ...] = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # inverse, for the head
    usual_penalty = 10.0

    def __init__(self, taught: NDArray[np.bool_], class_weights: Floats | None = None) -> None:
        self.taught, self.class_weights = taught, class_weights

    def weights(self, targets: Targets) -> Floats:
        # Of whole rows: torch's `weight` also tilts the smoothing towards rare classes.
        if self.class_weights is None:
            return np.ones(len(targets), np.float32)
        return np.asarray(self.class_weights[targets])

    def losses(self, logits: Tensor, targets: Targets, smoothing: float = 0.0) -> Tensor:
        """One for each unit."""
        raise NotImplementedError

    @staticmethod
    def imitation(logits: Tensor, teacher: Tensor) -> Tensor:
        """For each unit, how far calibrated logits are from a teacher's."""
        raise NotImplementedError


class SquaredError(Objective):
    penalties = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
    usual_penalty = 1.0

    def losses(self, logits: Tensor, targets: Targets, smoothing: float = 0.0) -> Tensor:
        return (logits - sent(targets, logits.device, logits.dtype)).square().sum(dim=1) / 2

    @staticmethod
    def imitation(logits: Tensor, teacher: Tensor) -> Tensor:
        return (logits - teacher).square().sum(dim=1)


class YesOrNo(Objective):
    def losses(self, logits: Tensor, targets: Targets, smoothing: float = 0.0) -> Tensor:
        truth, taught = (sent(a, logits.device, logits.dtype) for a in (targets, self.taught))
        each = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        return (each * taught).sum(dim=1)

    @staticmethod
    def imitation(logits: Tensor, teacher: Tensor) -> Tensor:
        both = (torch.stack([z, torch.zeros_like(z)], dim=1) for z in (logits, teacher))
        return OneOfMany.imitation(*both).sum(dim=1)


class OneOfMany(Objective):
    softening = 0.6

    def losses(self, logits: Tensor, targets: Targets, smoothing: float = 0.0) -> Tensor:
        if not self.taught.all():
            places = np.where(self.taught, self.taught.cumsum() - 1, 0)
            logits, targets = self._taught_logits(logits), places[targets]
        truth = sent(targets, logits.device)
        return functional.cross_entropy(logits, truth, label_smoothing=smoothing, reduction="none")

    @staticmethod
    def imitation(logits: Tensor, teacher: Tensor) -> Tensor:
        ours, theirs = ((z / _SOFTER).log_softmax(dim=1) for z in (logits, teacher))
        return _SOFTER**2 * (theirs.exp() * (theirs - ours)).sum(dim=1)

    def _taught_logits(self, logits: Tensor) -> Tensor:
        return logits[:, np.flatnonzero(self.taught)]


class OneTag(OneOfMany):
    def _taught_logits(self, logits: Tensor) -> Tensor:
        """A word tagged O may be an entity of a type that these rows do not mark."""
        outside = logits[:, [0, *np.flatnonzero(~self.taught)]].logsumexp(dim=1, keepdim=True)
        return torch.cat([outside, super()._taught_logits(logits)[:, 1:]], dim=1)


OBJECTIVES: dict[TaskName, type[Objective]] = {
    "classify": OneOfMany,
    "multilabel": YesOrNo,
    "regress": SquaredError,
    "tag": OneTag,
}


def class_weights(choice: str | Mapping[str, float], card: Card) -> Floats | None:
    if choice == "none":
        return None
    if card.task != "classify":
        raise InputError(f"--class-weights is for one class in each row, not --task {card.task}.")
    if not isinstance(choice, Mapping):
        counts = np.array(card.class_rows)
        return np.asarray(counts.sum() / len(counts) / np.maximum(counts, 1), np.float32)
    if unknown := choice.keys() - {*card.labels}:
        raise InputError(f"class_weights names labels that the data lacks: {listing(unknown)}.")
    if any(weight <= 0 for weight in choice.values()):
        raise InputError("Every weight in class_weights must be above zero.")
    return np.array([choice.get(label, 1.0) for label in card.labels], dtype=np.float32)
