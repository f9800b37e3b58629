"""The most probable tags that are valid in BIO."""

import numpy as np

from headwise.data.examples import Rows
from headwise.data.tokens import Runs
from headwise.metrics.calibration import Floats


def best_paths(scores: Floats, texts: Runs) -> Rows:
    """A tag for each row of `scores`, whose columns are O, then B and I of each type in turn.
    All texts take their n-th step together."""
    longest_first = np.argsort(-texts.sizes, kind="stable")
    starts, sizes = texts.starts[longest_first], texts.sizes[longest_first]
    unfinished = np.searchsorted(-sizes, -np.arange(sizes.max(initial=0)))  # at each step
    inside = np.arange(2, scores.shape[1], 2)
    totals, came_from = scores.astype(np.float64), np.zeros(scores.shape, np.int16)
    totals[starts[sizes > 0], 2::2] = -np.inf
    for step, count in enumerate(unfinished[1:], 1):
        here = starts[:count] + step
        before = totals[here - 1]
        sources = np.repeat(before.argmax(axis=1)[:, None], scores.shape[1], axis=1)
        sources[:, 2::2] = inside - (before[:, 1::2] >= before[:, 2::2])
        totals[here] += np.take_along_axis(before, sources, axis=1)
        came_from[here] = sources
    tags: Rows = totals.argmax(axis=1)  # right at the end of each text, and traced back from there
    for step in range(len(unfinished) - 1, 0, -1):
        here = starts[: unfinished[step]] + step
        tags[here - 1] = came_from[here, tags[here]]
    return tags
