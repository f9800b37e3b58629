"""When the model declines to answer."""

import math
from typing import Any

import numpy as np

from headwise import console
from headwise.metrics.calibration import Floats
from headwise.metrics.selective import guaranteed_threshold, rows_needed
from headwise.runtime.evaluation import Scored

_FEWEST_ROWS = 20


def distance_limit(distances: Floats | None, share: float) -> float | None:
    """That `share` of ordinary rows exceed, given the distances of rows that did not train."""
    if distances is None or not share or len(distances) < _FEWEST_ROWS:
        return None
    if not np.isfinite(distances).all():
        return None  # the weights are broken, which the next step reports
    rank = math.ceil((1 - share) * (len(distances) + 1))  # as in conformal prediction
    beyond = 1.0 if rank <= len(distances) else 1.2
    return float(np.sort(distances)[min(rank, len(distances)) - 1]) * beyond or None


def promise(scored: Scored | None, precision: float) -> dict[str, Any]:
    """`scored` are the answers of the final weights on rows that chose nothing, if any."""
    answered = ~scored.abstain if scored else np.zeros(0, bool)
    rows, needed, threshold = int(answered.sum()), rows_needed(precision), None
    if scored is not None and scored.confidence is not None and rows:
        threshold = guaranteed_threshold(
            scored.confidence[answered], scored.right[answered], precision
        )
    outcome = {"precision": precision, "threshold": threshold, "rows": rows, "rows_needed": needed}
    if threshold is not None and scored is not None and scored.confidence is not None:
        kept = answered & (scored.confidence >= threshold)
        return outcome | {"coverage": float(kept.mean()), "right": float(scored.right[kept].mean())}
    cause = (
        f"that takes at least {needed:,} held-out rows even if all are right, and the model "
        f"answers {rows:,}"
        if rows < needed
        else f"no confidence level is surely that precise on {rows:,} held-out rows. It takes "
        f"{needed:,} confident answers without a mistake, and several times as many with a few"
    )
    console.warn(
        f"No threshold was set for --precision {precision:g}: {cause}. Give more rows with "
        "--test or --holdout, mend wrong labels, or ask for less."
    )
    return outcome
