"""A head fitted on frozen features.

It is a good model in seconds. It also makes fine-tuning short: the encoder's first gradients come
from a head that is already right, not from a random one.
"""

from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from headwise.data.examples import Hashes, Rows
from headwise.data.splitting import hold_out
from headwise.data.tokens import Runs
from headwise.metrics.calibration import Floats
from headwise.models.runner import pool_windows
from headwise.runtime.codecs.base import Codec, Targets
from headwise.runtime.prototypes import whitening
from headwise.tasks.objectives import Objective
from headwise.tasks.supervised import Encoded

_FEWEST_ROWS_TO_CHOOSE_C = 50


@dataclass(frozen=True)
class Features:
    """A vector for each window of each unit. The other fields have an entry for each unit."""

    vectors: Floats
    windows: Rows
    targets: Targets
    weights: Floats
    strata: Rows
    hashes: Hashes

    def __add__(self, other: "Features") -> "Features":
        names = [field.name for field in fields(self)]
        return Features(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))

    def take(self, units: Rows) -> "Features":
        vectors = self.vectors[Runs(self.windows).places(units)]
        return Features(vectors, *(getattr(self, field.name)[units] for field in fields(self)[1:]))


def features_of(rows: Encoded, outputs: Floats, hashes: Hashes) -> Features:
    """`outputs` are what a runner gives for `rows` without the head."""
    tokens, targets = rows.tokens, rows.targets
    if tokens.anchors is None:
        strata = targets if targets.ndim == 1 else rows.examples.strata
        return Features(outputs, tokens.window_counts, targets, np.ones(len(rows)), strata, hashes)
    places, anchored = tokens.anchor_places()
    targets, hashes = targets[anchored], np.repeat(hashes, tokens.unit_counts)[anchored]
    ones = np.ones(len(targets), np.int64)
    return Features(outputs[places[anchored]], ones, targets, ones * 1.0, targets, hashes)


def seconds_per_vector(width: int, outputs: int) -> float:
    """A cautious guess at the cost of `fit_linear_head`, for keeping a time limit."""
    return 1e-4 + 2e-8 * width * outputs


class _Problem:
    """The loss on some rows, as a function of a change to the head in whitened coordinates."""

    def __init__(
        self, rows: Features, start: Floats, whitened: Floats, codec: Codec, objective: Objective
    ) -> None:
        self.rows, self._objective = rows, objective
        self._sharpness = codec.card.window_sharpness
        self._inputs = torch.from_numpy(rows.vectors @ whitened[:-1] + whitened[-1])
        self._before = torch.from_numpy(rows.vectors @ start[:-1] + start[-1])
        weights = rows.weights * objective.weights(rows.targets)
        self._total = float(weights.sum())
        self._shares = torch.from_numpy(weights / self._total).float()

    def logits(self, change: torch.Tensor) -> torch.Tensor:
        outputs = self._before + torch.addmm(change[-1], self._inputs, change[:-1])
        return pool_windows(outputs, self.rows.windows, self._sharpness)

    def solve(self, first: torch.Tensor, c: float) -> torch.Tensor:
        def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
            change = torch.from_numpy(flat).float().view(first.shape).requires_grad_()
            loss = self._objective.losses(self.logits(change), self.rows.targets) @ self._shares
            loss = loss + change[:-1].square().sum() / (2 * c * self._total)
            return loss.item(), torch.autograd.grad(loss, change)[0].double().numpy().ravel()

        options = {"maxiter": 200, "gtol": 1e-4, "ftol": 1e-7}
        with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin against torch's
            found = minimize(
                loss_and_gradient,
                first.numpy().ravel(),
                jac=True,
                method="L-BFGS-B",
                options=options,
            )
        return torch.from_numpy(found.x).float().view(first.shape)


def fit_linear_head(
    rows: Features, start: Floats, codec: Codec, objective: Objective, c: float | None
) -> Floats:
    """A head is `[width + 1, outputs]`, with the bias last. The penalty is on the distance from
    `start`. Without `c`, a fifth of these same rows chooses it, so validation stays unused."""
    centre = rows.vectors.mean(axis=0)
    basis = whitening(rows.vectors - centre, np.repeat(rows.strata, rows.windows))
    whitened = np.vstack([basis, -centre @ basis])
    change = torch.zeros(start.shape)

    def problem(part: Features) -> _Problem:
        return _Problem(part, start, whitened, codec, objective)

    if c is None:
        c, lowest = objective.usual_penalty, np.inf
        sides = hold_out(rows.hashes, rows.strata, len(rows.targets) // 5, seed=0)
        if len(np.unique(rows.hashes[sides[1]])) >= _FEWEST_ROWS_TO_CHOOSE_C:
            inner, held = (problem(rows.take(side)) for side in sides)
            for candidate in objective.penalties:
                tried = inner.solve(change, candidate)
                logits = held.logits(tried).numpy()
                error = codec.error(logits, held.rows.targets, objective.class_weights)
                if error >= lowest:
                    break
                c, lowest, change = candidate, error, tried
    solved = problem(rows).solve(change, c).numpy()
    head = whitened @ solved[:-1]
    head[-1] += solved[-1]
    return np.asarray(start + head if start.any() else objective.softening * head)
