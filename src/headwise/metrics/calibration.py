"""Logits to probabilities that mean what they say."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise.data.examples import Rows

Floats = NDArray[np.floating[Any]]


def _log_probabilities(logits: Floats, temperature: float) -> Floats:
    scaled = (logits - logits.max(axis=1, keepdims=True)).astype(np.float64) / temperature
    normalised: Floats = scaled - np.log(np.exp(scaled).sum(axis=1, keepdims=True))
    return normalised


def probabilities(logits: Floats, temperature: float = 1.0) -> Floats:
    return np.exp(_log_probabilities(logits, temperature))


def fit_temperature(logits: Floats, targets: Rows) -> float:
    """The temperature with the least log loss on rows that the model did not train on."""
    from scipy.optimize import minimize_scalar

    # Platt's smoothing: ten right answers out of ten are no reason to be certain.
    doubt = 1 / (len(targets) + 2)

    def loss(log_temperature: float) -> float:
        logs = _log_probabilities(logits, np.exp(log_temperature))
        return -float(
            (1 - doubt) * logs[np.arange(len(logs)), targets].mean() + doubt * logs.mean()
        )

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))


def brier_score(logits: Floats, targets: Rows, class_weights: Floats | None = None) -> float:
    """Squared error of the calibrated probabilities; lower is better.

    Models are chosen by this, since on a few hundred rows accuracy moves by chance more than
    good candidates differ.
    """
    if not np.isfinite(logits).all():
        return float("inf")
    errors = probabilities(logits, fit_temperature(logits, targets))
    errors[np.arange(len(errors)), targets] -= 1
    weights = None if class_weights is None else class_weights[targets]
    return float(np.average((errors**2).sum(axis=1), weights=weights))


def as_two_classes(logits: Floats) -> Floats:
    """Each yes-or-no logit as a row of two, "no" first, for the functions above."""
    return np.stack([np.zeros_like(logits).ravel(), logits.ravel()], axis=1)


def reliability(confidence: Floats, right: NDArray[np.bool_], bins: int = 10) -> dict[str, Any]:
    """How often answers are right at each tenth of confidence, and the expected gap."""
    place = np.minimum((confidence * bins).astype(int), bins - 1)
    points = [
        {
            "confidence": float(confidence[at].mean()),
            "right": float(right[at].mean()),
            "rows": int(at.sum()),
        }
        for at in (place == n for n in np.unique(place))
    ]
    gaps = sum(p["rows"] * abs(p["confidence"] - p["right"]) for p in points)
    return {"error": gaps / len(right), "bins": points}
