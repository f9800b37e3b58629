"""A number for each text."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise.data.examples import Examples
from headwise.metrics.calibration import Floats
from headwise.metrics.intervals import rank_correlation
from headwise.runtime.codecs.base import Codec, Prediction, Targets, result
from headwise.runtime.folder import Card, Scale

_COVERAGE = 0.9


class RegressCodec(Codec):
    """The head works in standard deviations from the training mean."""

    kind, headline = "regressor", "spearman"

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.outputs = ["value"]
        self._scale = card.scale or Scale(mean=0, deviation=1, low=-math.inf, high=math.inf)

    def targets(self, examples: Examples) -> Targets:
        standard = (np.array(examples.labels) - self._scale.mean) / self._scale.deviation
        return np.asarray(standard[:, None], np.float32)

    def error(self, logits: Floats, targets: Targets, weights: Floats | None = None) -> float:
        finite = np.isfinite(logits).all()
        return float(np.square(logits.astype(np.float64) - targets).mean()) if finite else math.inf

    def _values(self, logits: Floats, shift: float = 0.0) -> Floats:
        scale = self._scale
        values = logits[:, 0].astype(np.float64) * scale.deviation + scale.mean
        values = (values.clip(scale.low, scale.high) + shift).clip(scale.low, scale.high)
        return np.asarray(values.round(6 - math.floor(math.log10(scale.deviation))))

    def answers(self, logits: Floats, texts: Sequence[str]) -> list[float]:
        return list(self._values(logits).tolist())

    def decode(self, logits: Floats, texts: Sequence[str]) -> list[Prediction]:
        values = self.answers(logits, texts)
        results = [result(t, value, None, None) for t, value in zip(texts, values, strict=True)]
        if (margin := self.card.calibration.margin) is not None:
            lows, highs = (self._values(logits, shift).tolist() for shift in (-margin, margin))
            for row, low, high in zip(results, lows, highs, strict=True):
                row.update(low=low, high=high)
        return results

    def metrics(self, truth: Sequence[Any], answers: Sequence[Any]) -> dict[str, float]:
        from headwise.metrics.regression import regression_metrics

        return regression_metrics(truth, answers)

    def agree(self, first: Sequence[Any], second: Sequence[Any]) -> NDArray[np.bool_]:
        return np.asarray(np.abs(np.subtract(first, second)) <= self._scale.deviation / 2)

    def weighted_headline(
        self, truth: Sequence[Any], answers: Sequence[Any]
    ) -> Callable[[Any], float]:
        from headwise.metrics.regression import weighted_spearman

        return weighted_spearman(truth, answers)

    def baselines(self, train: Examples | None, scored: Examples) -> dict[str, list[Any]]:
        from headwise.metrics.baselines import learner_name, linear_numbers

        mean = self.card.scale.mean if self.card.scale else float(np.mean(scored.labels))
        learned = {learner_name(train): linear_numbers(train, scored.texts)} if train else {}
        return {"mean": [mean] * len(scored), **learned}

    def _fit(self, logits: Floats, examples: Examples) -> dict[str, Any]:
        misses = np.sort(np.abs(self._values(logits) - examples.labels))
        rank = math.ceil(_COVERAGE * (len(misses) + 1))  # as in conformal prediction
        return {"margin": float(misses[min(rank, len(misses)) - 1])}

    def _details(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        rho = self.metrics(examples.labels, answers)["spearman"]
        return {"intervals": {"spearman": rank_correlation(rho, len(examples))}}
