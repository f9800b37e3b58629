"""Where a model's training rows lie among its features. Input far from there is unfamiliar, and
training that goes on without the old rows draws stand-ins for them from this."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from headwise.data.examples import Rows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats

FEWEST_ROWS = 3  # the mean of fewer would be little else than a row's own vector
_DIRECTIONS = 128
_FLOOR = 0.5


def class_means(vectors: Floats, classes: Rows, count: int) -> Floats:
    sums = np.zeros((count, vectors.shape[1]), np.float32)
    np.add.at(sums, classes, vectors)
    return np.asarray(sums / np.bincount(classes, minlength=count).clip(1)[:, None], np.float32)


def whitening(centred: Floats, groups: Rows) -> Floats:
    """A change of basis that damps the directions in which rows of one group differ."""
    rows, width = centred.shape
    residuals = centred - class_means(centred, groups, groups.max() + 1)[groups]
    variances, directions = np.linalg.eigh((residuals.T @ residuals / rows).astype(np.float64))
    # Half way, and less with few rows: whitening fully amplifies noise, and validated worse.
    floor = (0.2 + width / rows) * variances.mean() + 1e-12
    basis = (directions / (variances + floor) ** 0.25).astype(np.float32)
    # Bases differ widely in how far their vectors spread; this makes a penalty alike in all.
    spread = float(np.sqrt((centred @ basis).var(axis=0).sum())) or 1.0
    return np.asarray(basis / spread, np.float32)


@dataclass(frozen=True)
class Prototypes:
    means: Floats  # [classes, width]; zeros for a class with too few rows
    spread: Floats  # [directions, width]: the main ways in which rows of one class differ

    @classmethod
    def of(cls, vectors: Floats, classes: Rows, count: int) -> Self:
        means = class_means(vectors, classes, count)
        enough = np.bincount(classes, minlength=count) >= FEWEST_ROWS
        residuals = (vectors - means[classes])[enough[classes]]
        freedom = max(len(residuals) - int(enough.sum()), 1)
        variances, directions = np.linalg.eigh(residuals.T @ residuals / freedom)
        spread = (directions * np.sqrt(variances.clip(0))).T[-_DIRECTIONS:]
        return cls(means * enough[:, None], spread)

    @property
    def known(self) -> Rows:
        return np.flatnonzero(self.means.any(axis=1))

    @cached_property
    def _whitened(self) -> tuple[Floats, Floats]:
        """A basis in which rows spread alike in all directions, and the means in that basis."""
        variances, directions = np.linalg.eigh(self.spread.T @ self.spread)
        floor = _FLOOR * variances.mean() + 1e-9
        basis = (directions / np.sqrt(variances.clip(0) + floor)).astype(np.float32)
        return basis, self.means[self.known] @ basis

    def distances(self, vectors: Floats) -> Floats | None:
        """Mahalanobis', to the nearest mean; None if there is none."""
        if not len(self.known):
            return None
        basis, means = self._whitened
        points = vectors @ basis
        nearest = means[(np.square(means).sum(axis=1) - 2 * points @ means.T).argmin(axis=1)]
        return np.asarray(np.linalg.norm(points - nearest, axis=1))

    def draw(self, classes: Rows, seed: int) -> Floats:
        noise = np.random.default_rng(seed).standard_normal((len(classes), len(self.spread)))
        return np.asarray(self.means[classes] + noise @ self.spread, np.float32)

    def save(self, path: Path) -> None:
        arrays = {"means": self.means, "spread": self.spread}
        path.write_bytes(save({k: np.ascontiguousarray(a, np.float32) for k, a in arrays.items()}))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(**load_file(path))
        except (OSError, SafetensorError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
