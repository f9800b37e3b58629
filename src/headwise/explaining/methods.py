"""The methods. Each gives a score to each unit of a case, for each of its targets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from headwise.data.tokens import Tokens
from headwise.explaining.cases import Case
from headwise.metrics.calibration import Floats
from headwise.runtime.insides import Gating

_FIRST_STEPS, _STEPS_ADDED, _MOST_STEPS = 6, 2, 256
_ERROR, _ERROR_IN_PARTS = 0.045, 0.3  # the second, so that large errors cannot cancel by luck
_COARSE_PATH = np.array([1, 3, 5]) / 6


class Scores(NamedTuple):
    units: Floats  # [targets, units]
    special: float = 0.0  # the share of all attribution that fell on special tokens
    errors: Any = None  # of completeness, for each target
    steps: int | None = None
    rivals: tuple[Floats, ...] = ()  # to `units`; whichever measures best is shown


Method = Callable[[Sequence[Case], Any], Iterable[Scores]]


def _of_tokens(case: Case, scores: Floats) -> Scores:
    outside = ~case.movable if scores.shape[1] == len(case.movable) else [0]  # a class token
    special = np.abs(scores[:, outside]).sum() / max(np.abs(scores).sum(), 1e-30)
    return Scores(case.gathered(scores), float(special))


def _slopes(
    cases: Sequence[Case], insides: Any, gating: Gating, variants: list[Tokens], gates: list[Any]
) -> Iterator[tuple[Floats, Floats]]:
    """For each case: the values of its `variants`, and each target's slope by each gate."""
    questions = [
        c.question for c, own in zip(cases, variants, strict=True) for _ in range(len(own))
    ]
    values, slopes = insides.slopes(
        Tokens.joined(variants), questions, gating, np.concatenate(gates)
    )
    for case, own, its_gates in zip(cases, variants, gates, strict=True):
        targets = len(case.question.targets)
        yield values[: len(own), :targets], slopes[:targets, : len(its_gates)]
        values, slopes = values[len(own) :], slopes[:, len(its_gates) :]


def _along(
    cases: Sequence[Case], insides: Any, gating: Gating, places: Sequence[Floats]
) -> list[tuple[Floats, Floats]]:
    """At each case's `places` between 0 and 1: the values, and `[places, targets, gates]`."""
    rows = list(zip(cases, places, strict=True))
    gates = [np.where(case.movable, own[:, None], 1.0).ravel() for case, own in rows]
    variants = [case.tokens.take(np.zeros(len(own), np.int64)) for case, own in rows]
    return [
        (values, slopes.reshape(len(slopes), len(values), -1).swapaxes(0, 1))
        for values, slopes in _slopes(cases, insides, gating, variants, gates)
    ]


def gradient_x_input(case: Case, insides: Any) -> Scores:
    return _of_tokens(case, _along([case], insides, "scale", [np.ones(1)])[0][1][0])


class _Path:
    """The trapezoid rule. Each step also gives the value there, so the error of each stretch is
    known, and only the worst stretches are halved."""

    def __init__(self, case: Case) -> None:
        self.case, self._steps = case, list[tuple[float, Floats, Floats]]()
        self.wanted: Any = np.linspace(0, 1, _FIRST_STEPS + 1)

    def extend(self, values: Floats, slopes: Floats, error: float) -> None:
        """With what was found at the places `wanted`."""
        self._steps += zip(self.wanted, values, self.case.gathered(slopes), strict=True)
        self._steps.sort(key=lambda step: step[0])
        places, values, slopes = map(np.array, zip(*self._steps, strict=True))
        stretches = (slopes[1:] + slopes[:-1]) / 2 * np.diff(places)[:, None, None]
        change = np.abs(values[-1] - values[0]).clip(1e-6)
        missed = (stretches.sum(axis=2) - np.diff(values, axis=0)) / change
        errors, in_parts = np.abs(missed.sum(axis=0)), np.abs(missed).sum(axis=0)
        self.scores = Scores(stretches.sum(axis=0), 0.0, errors, len(places))
        close = errors.max() < error and in_parts.max() < _ERROR_IN_PARTS * error / _ERROR
        more = 0 if close or len(places) > _MOST_STEPS else max(_STEPS_ADDED, len(places) // 4)
        worst = np.argsort(-np.abs(missed).max(axis=1))[:more]
        self.wanted = (places[worst] + places[worst + 1]) / 2


def integrated_gradients(
    cases: Sequence[Case], insides: Any, error: float = _ERROR
) -> list[Scores]:
    paths = [*map(_Path, cases)]
    pooled = insides.spec.pooling is not None and not insides.spec.words
    while unfinished := [path for path in paths if len(path.wanted)][: None if pooled else 1]:
        found = _along(
            [p.case for p in unfinished], insides, "path", [p.wanted for p in unfinished]
        )
        for path, (values, slopes) in zip(unfinished, found, strict=True):
            path.extend(values, slopes, error)
    return [path.scores for path in paths]


def _deletion_slopes(cases: Sequence[Any], insides: Any, kept: list[Any]) -> Iterator[Floats]:
    """Occlusion to first order, for all words at once: `[variants, targets, words]` for each
    case, in variants of its text that each have the words `kept`."""
    masks, variants = [], []
    for case, words in zip(cases, kept, strict=True):
        chosen, starts = words[:, case.owners] | ~case.movable, case.tokens.token_runs.starts
        chosen[:, starts] |= ~np.logical_or.reduceat(chosen, starts, axis=1)  # as `where` will
        copies = case.tokens.take(np.zeros(len(words), np.int64))
        parts = copies.where(chosen.ravel())
        masks.append(chosen)
        variants.append(replace(copies, ids=parts.ids, lengths=parts.lengths, firsts=parts.firsts))
    found = _slopes(cases, insides, "presence", variants, [np.ones(len(v.ids)) for v in variants])
    for case, chosen, (_, slopes) in zip(cases, masks, found, strict=True):
        every = np.zeros((len(slopes), *chosen.shape))
        every[:, chosen] = slopes
        yield case.gathered(every.swapaxes(0, 1))


def _like(scores: Floats, other: Floats) -> Floats:
    """At the size of `other`."""
    sizes = [np.abs(each).sum(axis=1, keepdims=True) for each in (scores, other)]
    return np.asarray(scores * sizes[1] / sizes[0].clip(1e-30))


def blend(cases: Sequence[Case], insides: Any) -> Iterator[Scores]:
    """Two cheap estimates that fail in different ways, and their mean. The cost is that of a few
    predictions at any length."""
    paths = _along(cases, insides, "path", [_COARSE_PATH] * len(cases))
    every = [np.ones((1, case.count), np.bool_) for case in cases]
    wholes = [found[0] for found in _deletion_slopes(cases, insides, every)]
    # Words that say the same hide each other, so look again without the strongest.
    rests = [
        np.argsort(np.argsort(-case.sign * whole, axis=1), axis=1) >= max(case.count // 10, 1)
        for case, whole in zip(cases, wholes, strict=True)
    ]
    rows = zip(cases, paths, wholes, rests, _deletion_slopes(cases, insides, rests), strict=True)
    for case, (_, slopes), whole, rest, again in rows:
        path = case.gathered(slopes).mean(axis=0)
        again = _like(np.diagonal(again).T, whole * rest)
        deleting = _like(np.where(rest, (whole + again) / 2, whole), path)
        yield Scores((path + _like(whole, path)) / 2, rivals=(deleting, path))


def occlusion(case: Case, insides: Any) -> Scores:
    values = case.occluded()
    return Scores((values[0] - values[1:]).T)


def _rollout(case: Case, insides: Any, by_gradient: bool) -> Scores:
    return _of_tokens(case, insides.rollout(case.tokens, case.question, by_gradient))


def _singly(method: Callable[[Case, Any], Scores]) -> Method:
    return lambda cases, insides: (method(case, insides) for case in cases)


METHODS: dict[str, Method] = {
    "blend": blend,
    "occlusion": _singly(occlusion),
    "integrated-gradients": integrated_gradients,
    "gradient-x-input": _singly(gradient_x_input),
    "gradient-rollout": _singly(partial(_rollout, by_gradient=True)),
    "rollout": _singly(partial(_rollout, by_gradient=False)),
}
