"""The methods. Each gives a score to each unit of a case, for each of its targets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headwise.explaining.cases import Case, WordCase
from headwise.metrics.calibration import Floats
from headwise.runtime.insides import Gating

_FIRST_STEPS, _STEPS_ADDED, _MOST_STEPS = 8, 4, 256
_ERROR, _ERROR_IN_PARTS = 0.03, 0.3  # the second, so that large errors cannot cancel by luck
_GROUPS = (1, 2, 2, 4, 4, 8)


class Scores(NamedTuple):
    units: Floats  # [targets, units]
    special: float = 0.0  # the share of all attribution that fell on special tokens
    errors: Any = None  # of completeness, for each target
    steps: int | None = None


def _of_tokens(case: Case, scores: Floats) -> Scores:
    outside = ~case.movable if scores.shape[1] == len(case.movable) else [0]  # a class token
    special = np.abs(scores[:, outside]).sum() / max(np.abs(scores).sum(), 1e-30)
    return Scores(case.gathered(scores), float(special))


def _along(case: Case, insides: Any, gating: Gating, places: Floats) -> tuple[Floats, Floats]:
    """At each of `places` between 0 and 1: the values, and each target's slope by each gate."""
    gates = np.where(case.movable, places[:, None], 1.0)
    variants = case.tokens.take(np.zeros(len(places), np.int64))
    values, slopes = insides.slopes(variants, case.question, gating, gates.ravel())
    return values, slopes.reshape(len(slopes), len(places), -1).swapaxes(0, 1)


def gradient_x_input(case: Case, insides: Any) -> Scores:
    return _of_tokens(case, _along(case, insides, "scale", np.ones(1))[1][0])


def integrated_gradients(case: Case, insides: Any, error: float = _ERROR) -> Scores:
    """By the trapezoid rule. Each step also gives the value there, so the error of each stretch
    is known, and only the worst stretches are halved."""

    def at(places: Floats) -> tuple[Floats, Floats]:
        values, slopes = _along(case, insides, "path", places)
        return values, case.gathered(slopes)

    places: Any = np.linspace(0, 1, _FIRST_STEPS + 1)
    values, slopes = at(places)
    change = np.abs(values[-1] - values[0]).clip(1e-6)
    while True:
        stretches = (slopes[1:] + slopes[:-1]) / 2 * np.diff(places)[:, None, None]
        missed = (stretches.sum(axis=2) - np.diff(values, axis=0)) / change
        errors, in_parts = np.abs(missed.sum(axis=0)), np.abs(missed).sum(axis=0)
        close = errors.max() < error and in_parts.max() < _ERROR_IN_PARTS * error / _ERROR
        if close or len(places) > _MOST_STEPS:
            return Scores(stretches.sum(axis=0), 0.0, errors, len(places))
        worst = np.argsort(-np.abs(missed).max(axis=1))[: max(_STEPS_ADDED, len(places) // 4)]
        added = (places[worst] + places[worst + 1]) / 2
        order = np.argsort(np.append(places, added))
        places, values, slopes = (
            np.concatenate(both)[order]
            for both in zip((places, values, slopes), (added, *at(added)), strict=True)
        )


def subset_gradients(case: Case, insides: Any) -> Scores:
    """Occlusion to first order, for every word at once, in the text and in random parts of it.

    Words that say the same thing hide each other in the whole, and stand out in the parts. Parts
    that share out the words cost one pass together, so the cost does not depend on the length.
    """
    assert isinstance(case, WordCase)
    rng, kept = np.random.default_rng(0), []
    for groups in _GROUPS:
        group = (rng.permutation(case.count) % groups)[case.owners]
        kept += [(group == n) | ~case.movable for n in range(min(groups, case.count))]
    copies, chosen = case.tokens.take(np.zeros(len(kept), np.int64)), np.array(kept)
    chosen[:, case.tokens.token_runs.starts] |= ~np.logical_or.reduceat(
        chosen, case.tokens.token_runs.starts, axis=1
    )
    parts = copies.where(chosen.ravel())
    variants = replace(copies, ids=parts.ids, lengths=parts.lengths, firsts=parts.firsts)
    slopes = insides.slopes(variants, case.question, "presence", np.ones(len(parts.ids)))[1]
    every = np.zeros((len(slopes), *chosen.shape))
    every[:, chosen] = slopes
    return Scores(case.gathered(every.sum(axis=1) / len(_GROUPS)))


def occlusion(case: Case, insides: Any) -> Scores:
    values = case.occluded()
    return Scores((values[0] - values[1:]).T)


def _rollout(case: Case, insides: Any, by_gradient: bool) -> Scores:
    return _of_tokens(case, insides.rollout(case.tokens, case.question, by_gradient))


METHODS: dict[str, Callable[[Case, Any], Scores]] = {
    "subset-gradients": subset_gradients,
    "occlusion": occlusion,
    "integrated-gradients": integrated_gradients,
    "gradient-x-input": gradient_x_input,
    "gradient-rollout": partial(_rollout, by_gradient=True),
    "rollout": partial(_rollout, by_gradient=False),
}
