"""95% intervals."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_Z = 1.959964
_RESAMPLES = 500
_MOST_RESAMPLED_ROWS = 50_000_000  # over all resamples


def resamples(rows: int) -> Iterator[NDArray[np.int64]]:
    """How often each row is drawn, in each of a few hundred draws with replacement."""
    rng = np.random.default_rng(0)
    for _ in range(min(_RESAMPLES, max(_MOST_RESAMPLED_ROWS // rows, 80))):
        yield np.bincount(rng.integers(rows, size=rows), minlength=rows)


def of_difference(gaps: NDArray[np.floating], rows: int) -> list[float]:
    """From the resampled `gaps` between two scores. Resampling cannot draw a kind of row that did
    not occur, which up to three in `rows` may be."""
    (low, high), middle = np.quantile(gaps, [0.025, 0.975]).tolist(), float(gaps.mean())
    reach = min(3 / rows, 1)
    return [min(low, middle - reach), max(high, middle + reach)]


def wilson(share: float, count: float) -> list[float]:
    """For a share of `count` trials."""
    doubt = _Z**2 / max(count, 1)
    middle = (share + doubt / 2) / (1 + doubt)
    reach = math.sqrt(share * (1 - share) * doubt + doubt**2 / 4) / (1 + doubt)
    return [min(max(middle - reach, 0.0), share), max(min(middle + reach, 1.0), share)]


def rank_correlation(rho: float, count: int) -> list[float]:
    """Fisher's transform, with Bonett and Wright's variance for Spearman's correlation."""
    if count <= 3:
        return [-1.0, 1.0]
    middle = math.atanh(max(min(rho, 1 - 1 / count**2), 1 / count**2 - 1))
    reach = _Z * math.sqrt((1 + rho**2 / 2) / (count - 3))
    return [min(math.tanh(middle - reach), rho), max(math.tanh(middle + reach), rho)]
