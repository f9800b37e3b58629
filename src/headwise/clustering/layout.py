"""Where documents stand on a map."""

import numpy as np
from sklearn.manifold import TSNE

from headwise.data.examples import Rows
from headwise.metrics.calibration import Floats

_MOST_SHOWN, _FEWEST_OF_A_TOPIC = 1500, 5


def mapped(points: Floats, groups: Rows, seed: int) -> tuple[Rows, Floats]:
    """A sample of the rows with some from every group, and their places from 0 to 1."""
    order = np.random.default_rng(seed).permutation(len(points))
    firsts = [order[groups[order] == group][:_FEWEST_OF_A_TOPIC] for group in np.unique(groups)]
    rows = np.union1d(order[:_MOST_SHOWN], np.concatenate(firsts))
    perplexity = min(30, (len(rows) - 1) / 3)
    drawer = TSNE(perplexity=perplexity, max_iter=400, angle=0.8, random_state=seed)
    places = drawer.fit_transform(points[rows])
    places -= places.min(axis=0)
    return rows, places / places.max(axis=0).clip(min=1e-9)
