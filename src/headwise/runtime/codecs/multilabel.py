"""Any number of labels for each text, each with its own threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headwise.data.examples import Examples
from headwise.metrics.calibration import Floats, as_two_classes, fit_temperature
from headwise.metrics.thresholds import best_thresholds
from headwise.runtime.codecs.base import DECIMALS, Codec, Prediction, Targets, result

_MOST_CALIBRATED = 300_000  # logits; one temperature needs no more


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


def _temperature(logits: Floats, targets: Targets) -> float:
    every = max(1, logits.size // _MOST_CALIBRATED)
    return fit_temperature(as_two_classes(logits[::every]), targets[::every].ravel().astype(int))


class MultiLabelCodec(Codec):
    kind, headline = "multi-label classifier", "macro_f1"

    def targets(self, examples: Examples) -> Targets:
        ids = self.output_ids([name for label in examples.labels for name in label])
        rows = np.repeat(np.arange(len(examples)), [len(label) for label in examples.labels])
        targets = np.zeros((len(examples), len(self.outputs)), np.bool_)
        targets[rows[ids >= 0], ids[ids >= 0]] = True
        return targets

    def error(self, logits: Floats, targets: Targets, weights: Floats | None = None) -> float:
        if not np.isfinite(logits).all():
            return float("inf")
        errors = _sigmoid(logits / _temperature(logits, targets)) - targets
        return float(np.square(errors).sum(axis=1).mean())

    def _decide(self, logits: Floats) -> tuple[Floats, Targets]:
        calibration = self.card.calibration
        scores = _sigmoid(logits / calibration.temperature)
        given = scores >= np.array(calibration.thresholds or 0.5)
        if self.card.never_empty:
            empty = np.flatnonzero(~given.any(axis=1))
            given[empty, logits[empty].argmax(axis=1)] = True
        return scores, given

    def answers(self, logits: Floats, texts: Sequence[str]) -> list[tuple[str, ...]]:
        given = self._decide(logits)[1]
        return [tuple(sorted(self.outputs[n] for n in np.flatnonzero(row))) for row in given]

    def decode(self, logits: Floats, texts: Sequence[str]) -> list[Prediction]:
        scores, given = self._decide(logits)
        weakest = np.where(given, scores, 1 - scores).min(axis=1).round(DECIMALS).tolist()
        results = []
        for n, ranked in enumerate(self._ranked(logits, scores)):
            chosen = sorted(np.flatnonzero(given[n]), key=lambda output: -logits[n, output])
            results.append(result(texts[n], [self.labels[c] for c in chosen], weakest[n], ranked))
        return results

    def metrics(self, truth: Sequence[Any], answers: Sequence[Any]) -> dict[str, float]:
        from headwise.metrics.classification import Tally, macro_f1, micro_f1

        tally = Tally(truth, answers)
        return {
            "macro_f1": macro_f1(*tally.totals),
            "micro_f1": micro_f1(*tally.totals),
            "accuracy": tally.accuracy,
        }

    def example(self, text: str) -> Prediction:
        return super().example(text) | {"prediction": self.labels[:1]}

    def baselines(self, train: Examples | None, scored: Examples) -> dict[str, list[Any]]:
        from headwise.metrics.baselines import learner_name, linear_labels

        learned = {learner_name(train): linear_labels(train, scored.texts)} if train else {}
        return {"majority": [(self._commonest(scored),)] * len(scored), **learned}

    def _fit(self, logits: Floats, examples: Examples) -> dict[str, Any]:
        targets = self.targets(examples)
        temperature = _temperature(logits, targets)
        thresholds = _sigmoid(best_thresholds(logits / temperature, targets)).round(4)
        return {"temperature": temperature, "thresholds": thresholds.tolist()}

    def _details(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        from headwise.metrics.classification import Tally, macro_f1

        tally = Tally(examples.labels, answers)
        return {"intervals": {"macro_f1": tally.interval(macro_f1)}, "classes": tally.classes()}
