"""A small classifier that hands the windows it is unsure of to a larger one."""

import numpy as np

from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.runtime.running import Runner


def top_gaps(logits: Floats) -> Floats:
    """How far the first class leads the second."""
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    return np.asarray(first - second)


class Cascade:
    """Features, where `student` gives them, are always its own."""

    def __init__(self, student: Runner, fallback: Runner, classes: int, sure_gap: float) -> None:
        self._student, self._fallback = student, fallback
        self._classes, self._sure_gap = classes, sure_gap
        self.token_budget, self.workers = 2 * student.token_budget, student.workers
        self.weight_bytes = student.weight_bytes + fallback.weight_bytes

    def __call__(self, batch: Windows, alone: bool = True) -> Floats:
        outputs = self._student(batch, alone)
        logits = outputs[:, : self._classes]
        if len(unsure := np.flatnonzero(top_gaps(logits) < self._sure_gap)):
            logits[unsure] = self._fallback(batch.windows(unsure), alone)[:, : self._classes]
        return outputs
