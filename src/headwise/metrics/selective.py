"""The confidence above which a stated share of answers is right, with a guarantee."""

import math

import numpy as np
from numpy.typing import NDArray

from headwise.metrics.calibration import Floats

RISK = 0.05
_LEVELS = 40
_STARTS = (0.2, 0.45, 0.7)  # shares of the rows


def rows_needed(precision: float, risk: float = RISK) -> int:
    """Even if every one of them is right."""
    return math.ceil(math.log(risk) / math.log(precision))


def guaranteed_threshold(
    confidence: Floats, right: NDArray[np.bool_], precision: float
) -> float | None:
    """The lowest that passes an exact binomial test, or None.

    Thresholds are tested from high to low until one fails, which needs no correction for their
    number. One confident mistake could end that at once, so a few such runs share the risk.
    """
    from scipy.stats import binom

    order, rows = np.argsort(-confidence, kind="stable"), len(right)
    ranked, wrong = confidence[order], np.cumsum(~right[order])
    fewest = rows_needed(precision, RISK / len(_STARTS))
    starts = sorted({max(int(share * rows), fewest) for share in _STARTS})
    if rows < 2 * fewest:
        starts = [max(rows_needed(precision), rows // 2)]
    passed = []
    for start in starts if rows >= starts[0] else ():
        for count in [*range(start, rows, max(rows // _LEVELS, 1)), rows]:
            kept = int(np.searchsorted(-ranked, -ranked[count - 1], "right"))  # with its ties
            if binom.cdf(wrong[kept - 1], kept, 1 - precision) > RISK / len(starts):
                break
            passed.append(float(ranked[count - 1]))
    return min(passed, default=None)
