"""The probability above which each of several labels is given."""

import numpy as np

from headwise.metrics.calibration import Floats

_GRID = np.linspace(-4.0, 2.0, 61)  # logits
_SOFTNESS = 0.3
_ROWS_OF_PRIOR = 20
_MOST_GIVEN = 1.5  # labels, for each true one


def _soft_f1(logits: Floats, truth: Floats, threshold: float) -> Floats:
    """Rows near the threshold count in part, so one lucky row does not decide it."""
    given = 0.5 + 0.5 * np.tanh((logits - threshold) / _SOFTNESS)
    return np.asarray(2 * (given * truth).sum(0) / (given.sum(0) + truth.sum(0) + 1e-9))


def best_thresholds(logits: Floats, truth: Floats) -> Floats:
    """As logits, for the best F1 of each label. A rare label leans on what suits the others."""
    curves = np.array([_soft_f1(logits, truth, threshold) for threshold in _GRID])
    rows = truth.sum(axis=0)
    if not rows.any():
        return np.zeros(len(rows))
    usual = curves[:, rows > 0].mean(axis=1, keepdims=True)
    best = _GRID[(rows * curves + _ROWS_OF_PRIOR * usual).argmax(axis=0)]
    # A label that was hardly learned has its best F1 when it is given to nearly every row.
    for floor in _GRID:
        if (logits >= np.maximum(best, floor)).sum() <= _MOST_GIVEN * rows.sum():
            break
    return np.asarray(np.maximum(best, floor))
