"""The learning rate, as a share of its peak."""

import math

from headwise.spec.settings import Schedule


def rate_factor(schedule: Schedule, progress: float, warmup: float, cycles: int) -> float:
    """`progress` runs from 0 to 1. It is not a step, so a run can be shortened while under way."""
    if progress < warmup:
        return progress / warmup
    decayed = (progress - warmup) / (1 - warmup)
    match schedule:
        case "linear":
            return 1 - decayed
        case "cosine":
            return (1 + math.cos(math.pi * decayed)) / 2
        case "inverse-sqrt":
            knee = max(warmup, 0.01)
            return math.sqrt(knee / max(progress, knee))
        case "cyclical":  # triangles, from the warm-up's peak down to the last trough
            return abs(1 - 2 * (decayed * (cycles - 0.5) % 1))
