"""Whether an explanation is true: the answer without its top units, and with only them."""

import math
from typing import Any

import numpy as np

from headwise.explaining.cases import Case
from headwise.metrics.calibration import Floats
from headwise.runtime.folder import Card

SHARE, _DRAWS = 0.2, 2
FIGURES = ("whole", "without_top", "only_top", "without_random", "only_random")


def _shown(values: Floats, case: Case, card: Card) -> Floats:
    """As probabilities, or as the number itself."""
    if card.task == "regress":
        scale = card.scale
        return (
            (values * scale.deviation + scale.mean).clip(scale.low, scale.high) if scale else values
        )
    logs = values if case.question.targets[0].rival == "all" else -np.logaddexp(0, -values)
    return np.asarray(np.exp(logs))


def direction(whole: float, card: Card) -> int:
    """A number below the usual is explained by what lowers it."""
    return -1 if card.task == "regress" and whole < (card.scale.mean if card.scale else 0) else 1


def measured(case: Case, scores: Floats, card: Card, sign: int) -> list[dict[str, Any]]:
    """For each target."""
    size, rng = math.ceil(SHARE * case.count), np.random.default_rng(case.count)
    orders = [rng.permutation(case.count) for _ in range(_DRAWS)]
    orders += list(np.argsort(-sign * scores, axis=1, kind="stable"))
    removed = [part for order in orders for part in (order[:size], order[size:])]
    whole, *others = _shown(case.without([np.empty(0, np.int64), *removed]), case, card)
    by_order = np.reshape(others, (len(orders), 2, -1))
    chance = by_order[:_DRAWS].mean(axis=0)
    return [
        {"top": size}
        | dict(
            zip(FIGURES, np.round([whole[n], *top[:, n], *chance[:, n]], 6).tolist(), strict=True)
        )
        for n, top in enumerate(by_order[_DRAWS:])
    ]


def gain(figures: dict[str, Any], card: Card) -> float:
    """Over a random choice, in deleting and in keeping together."""
    deleting = figures["without_random"] - figures["without_top"]
    keeping = figures["only_top"] - figures["only_random"]
    spread = card.scale.deviation if card.scale else 1.0
    return float(direction(figures["whole"], card) * (deleting + keeping) / spread)
