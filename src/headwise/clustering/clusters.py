"""Groups of vectors, and how many there are. The rule that assigns a vector is linear, so it can
be a classifier's head."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from headwise.data.examples import Rows
from headwise.metrics.calibration import Floats
from headwise.metrics.retrieval import unit
from headwise.runtime.prototypes import class_means

_DIRECTIONS = 32
_CHOOSING_ROWS, _ROWS_IN_A_TOPIC, _MOST_CHOSEN = 5000, 10, 100
_NEARLY = 0.95  # of the best silhouette; fewer topics are easier to use
_HALVES = 0.8  # any cloud halves well along its longest axis, so two must win clearly
_SHARPNESS = 12.0


class Clusters(NamedTuple):
    """Numbered from the largest."""

    head: Floats  # [width + 1, topics], with the bias last
    points: Floats  # the vectors, in their main directions
    silhouettes: dict[int, float]  # of each count that was tried

    def logits(self, vectors: Floats) -> Floats:
        return np.asarray(vectors @ self.head[:-1] + self.head[-1])


def silhouette(points: Floats, groups: Rows) -> float:
    """By cosine distance. Among unit vectors, the mean distance to a group follows from its mean,
    so this takes linear time."""
    sizes, every = np.bincount(groups), np.arange(len(points))
    distances = 1 - points @ class_means(points, groups, len(sizes)).T
    own = distances[every, groups] * sizes[groups] / np.maximum(sizes[groups] - 1, 1)
    distances[every, groups] = distances[:, sizes == 0] = np.inf
    other = distances.min(axis=1)
    each = (other - own) / np.maximum(np.maximum(own, other), 1e-9)
    return float(np.where(sizes[groups] > 1, each, 0).mean())


def _counts(rows: int) -> Iterator[int]:
    count = 2
    while count <= max(min(rows // _ROWS_IN_A_TOPIC, _MOST_CHOSEN), 2):
        yield count
        count = max(count + 1, round(1.2 * count))


def find_clusters(vectors: Floats, count: int | None, seed: int) -> Clusters:
    """Of distinct `vectors`. Without a `count`, the least whose groups stand about as well apart
    as any other count's."""
    reducer = PCA(
        min(_DIRECTIONS, len(vectors) - 1, vectors.shape[1]), svd_solver="covariance_eigh"
    )
    reduced = reducer.fit_transform(vectors)
    points = unit(reduced)
    sample = points[np.random.default_rng(seed).permutation(len(points))[:_CHOOSING_ROWS]]
    silhouettes: dict[int, float] = {}
    if count is None:
        for k in _counts(len(sample)):
            groups = KMeans(k, n_init=3, random_state=seed).fit_predict(sample)
            silhouettes[k] = silhouette(sample, groups)
        merits = silhouettes | {2: _HALVES * silhouettes[2]}
        best = max(merits.values())
        count = min(k for k, merit in merits.items() if merit >= min(_NEARLY * best, best))
    start = KMeans(count, n_init=10, random_state=seed).fit(sample).cluster_centers_
    centres = unit(KMeans(count, init=start, n_init=1, max_iter=30).fit(points).cluster_centers_)
    sizes = np.bincount((points @ centres.T).argmax(axis=1), minlength=count)
    centres = centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    weight = (centres @ reducer.components_).T * _SHARPNESS / np.linalg.norm(reduced, axis=1).mean()
    head = np.vstack([weight, -reducer.mean_ @ weight]).astype(np.float32)
    return Clusters(head, points, silhouettes)


def outlier_limit(distances: Floats) -> float:
    """Tukey's fence, but never so near that more than a twentieth of the rows lie past it."""
    low, high = np.quantile(distances, [0.25, 0.75])
    return float(
        max(high + 1.5 * (high - low), np.quantile(distances, 0.95, method="higher"), 1e-6)
    )
