"""Scores of predicted numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from headwise.metrics.calibration import Floats


def _correlation(a: Floats, b: Floats) -> float:
    """Zero where either side is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def regression_metrics(truth: Sequence[float], answers: Sequence[float]) -> dict[str, float]:
    true, predicted = np.array(truth), np.array(answers)
    return {
        "spearman": _correlation(rankdata(true), rankdata(predicted)),
        "pearson": _correlation(true, predicted),
        "mae": float(np.abs(true - predicted).mean()),
        "rmse": float(np.sqrt(np.square(true - predicted).mean())),
    }


def weighted_spearman(truth: Sequence[float], answers: Sequence[float]) -> Callable[[Any], float]:
    """As a function of how many times each row counts. The ranks stay those of all rows."""
    ranks = rankdata([truth, answers], axis=1)
    return lambda times: _correlation(*np.repeat(ranks, times, axis=1))
