"""Whether an explanation is true: the answer without its top units, and with only them."""

import math
from itertools import chain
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


class Check:
    """Of the `[candidates, targets, units]` scores of a case. `removed` are the sets of units to
    ask the model about."""

    def __init__(self, case: Case, candidates: Floats, sign: int) -> None:
        self._case, self._candidates = case, candidates
        size, rng = math.ceil(SHARE * case.count), np.random.default_rng(case.count)
        self._chance = [
            frozenset(rng.permutation(case.count)[:size].tolist()) for _ in range(_DRAWS)
        ]
        ranked = np.argsort(-sign * candidates, axis=2, kind="stable")[..., :size].swapaxes(0, 1)
        self._tops = [[*map(frozenset, own.tolist())] for own in ranked]
        self._sets = list(dict.fromkeys(chain(self._chance, *self._tops)))
        self.removed = [np.empty(0, np.int64)]
        for top in map(list, self._sets):
            self.removed += [np.array(top), np.delete(np.arange(case.count), top)]

    def outcome(self, values: Floats, card: Card) -> tuple[Floats, list[dict[str, Any]]]:
        """For each target, the best candidate and its figures."""
        whole, *others = _shown(values, self._case, card)
        by_set = dict(zip(self._sets, np.reshape(others, (len(self._sets), 2, -1)), strict=True))
        usual, scores, figures = np.mean([by_set[top] for top in self._chance], axis=0), [], []
        for n, own in enumerate(self._tops):
            rows = (
                np.round([whole[n], *by_set[top][:, n], *usual[:, n]], 6).tolist() for top in own
            )
            each = [{"top": len(own[0])} | dict(zip(FIGURES, row, strict=True)) for row in rows]
            best = int(np.argmax([gain(found, card) for found in each]))
            scores.append(self._candidates[best, n])
            figures.append(
                each[best]
                | {"beats_random": gain(each[best], card) > 0 if self._case.count > 1 else None}
            )
        return np.array(scores), figures


def gain(figures: dict[str, Any], card: Card) -> float:
    """Over a random choice, in deleting and in keeping together."""
    deleting = figures["without_random"] - figures["without_top"]
    keeping = figures["only_top"] - figures["only_random"]
    spread = card.scale.deviation if card.scale else 1.0
    return float(direction(figures["whole"], card) * (deleting + keeping) / spread)
