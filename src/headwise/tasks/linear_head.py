"""A classification head fitted on frozen features.

It is a good model in seconds. It also makes fine-tuning short: the encoder's first gradients come
from a head that is already right, not from a random one.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from headwise.data.examples import Hashes, Rows
from headwise.data.splitting import hold_out
from headwise.metrics.calibration import Floats, brier_score

_C_PATH = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_C_WITHOUT_EVIDENCE = 10.0
_FEWEST_ROWS_TO_CHOOSE_C = 50
# Fine-tuning goes better from a head that is less sure of itself. Calibration undoes this.
_SOFTENING = 0.6


def seconds_per_row(width: int, classes: int) -> float:
    """A cautious guess at the cost of `fit_linear_head`, for keeping a time limit."""
    return 1e-4 + 2e-8 * width * classes


def _whitening(centred: Floats, targets: Rows) -> Floats:
    """A change of basis that damps the directions in which rows of one class differ."""
    rows, width = centred.shape
    sums = np.zeros((targets.max() + 1, width), np.float32)
    np.add.at(sums, targets, centred)
    means = sums / np.maximum(np.bincount(targets), 1).astype(np.float32)[:, None]
    residuals = centred - means[targets]
    variances, directions = np.linalg.eigh((residuals.T @ residuals / rows).astype(np.float64))
    # Half way, and less with few rows: whitening fully amplifies noise, and validated worse.
    floor = (0.2 + width / rows) * variances.mean() + 1e-12
    basis = (directions / (variances + floor) ** 0.25).astype(np.float32)
    # Bases differ widely in how far their vectors spread; this makes `c` mean the same in all.
    spread = float(np.sqrt((centred @ basis).var(axis=0).sum())) or 1.0
    return np.asarray(basis / spread, np.float32)


def fit_linear_head(
    features: Floats, targets: Rows, hashes: Hashes, weights: Floats, c: float | None
) -> tuple[Floats, Floats]:
    """The weight and bias of a logistic regression, with a class for each of `weights`.

    Without `c`, a fifth of these same rows chooses it, so validation stays unused.
    """
    centre = features.mean(axis=0)
    basis = _whitening(features - centre, targets)
    features = (features - centre) @ basis
    regression = LogisticRegression(warm_start=True, max_iter=200)

    def fit(rows: Rows, c: float) -> tuple[Floats, Floats]:
        weight = np.zeros((len(weights), features.shape[1]), np.float32)
        bias = np.full(len(weights), -10, np.float32)  # for a class with no row here
        present = np.unique(targets[rows])
        if len(present) == 1:
            bias[present] = 0
            return weight, bias
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            regression.set_params(C=c).fit(features[rows], targets[rows], weights[targets[rows]])
        sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
        weight[present] = regression.coef_ * sides[:, None]
        bias[present] = regression.intercept_ * sides
        return weight, bias

    if c is None:
        c, lowest = _C_WITHOUT_EVIDENCE, np.inf
        inner, held = hold_out(hashes, targets, len(targets) // 5, seed=0)
        for candidate in _C_PATH if len(held) >= _FEWEST_ROWS_TO_CHOOSE_C else ():
            weight, bias = fit(inner, candidate)
            error = brier_score(features[held] @ weight.T + bias, targets[held], weights)
            if error >= lowest:
                break
            c, lowest = candidate, error
    weight, bias = fit(np.arange(len(targets)), c)
    weight = weight @ basis.T
    return _SOFTENING * weight, _SOFTENING * (bias - weight @ centre)
