"""One class for each text."""

from collections.abc import Sequence
from typing import Any

from headwise.data.examples import Examples
from headwise.metrics.calibration import Floats, brier_score, fit_temperature, probabilities
from headwise.metrics.intervals import wilson
from headwise.runtime.codecs.base import Codec, Prediction, Targets, result

_KEYWORDS_SHOWN = 4


class ClassifyCodec(Codec):
    kind, headline = "classifier", "accuracy"

    def targets(self, examples: Examples) -> Targets:
        return self.output_ids(examples.labels)

    def error(self, logits: Floats, targets: Targets, weights: Floats | None = None) -> float:
        return brier_score(logits, targets, weights)

    def answers(self, logits: Floats, texts: Sequence[str]) -> list[str]:
        return [self.outputs[n] for n in logits.argmax(axis=1)]

    def decode(self, logits: Floats, texts: Sequence[str]) -> list[Prediction]:
        ranked = self._ranked(logits, probabilities(logits, self.card.calibration.temperature))
        results = [
            result(text, *next(iter(scores.items())), scores)
            for text, scores in zip(texts, ranked, strict=True)
        ]
        if keywords := self.card.keywords:  # a topic's number says little
            for row, topic in zip(results, logits.argmax(axis=1), strict=True):
                row["keywords"] = " ".join(keywords[topic][:_KEYWORDS_SHOWN])
        return results

    def strangeness(self, logits: Floats, distances: Floats) -> Floats:
        """Among many classes, doubt also marks a text of a new one. Between two, it does not."""
        if self.card.keywords is not None:  # a text between two topics is no outlier
            return distances
        doubt = 1 - probabilities(logits, self.card.calibration.temperature).max(axis=1)
        weight: Floats = doubt.clip(1e-9) ** (0.15 * (1 - 2 / len(self.outputs)))
        return distances * weight

    def metrics(self, truth: Sequence[Any], answers: Sequence[Any]) -> dict[str, float]:
        from headwise.metrics.classification import Tally, macro_f1

        tally = Tally(truth, answers)
        return {"accuracy": tally.accuracy, "macro_f1": macro_f1(*tally.totals)}

    def baselines(self, train: Examples | None, scored: Examples) -> dict[str, list[Any]]:
        from headwise.metrics.baselines import learner_name, linear_classes

        learned = {learner_name(train): linear_classes(train, scored.texts)} if train else {}
        return {"majority": [self._commonest(scored)] * len(scored), **learned}

    def _fit(self, logits: Floats, examples: Examples) -> dict[str, Any]:
        return {"temperature": fit_temperature(logits, self.targets(examples))}

    def _details(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        from headwise.metrics.classification import Tally, confusions

        tally = Tally(examples.labels, answers)
        return {
            "intervals": {"accuracy": wilson(tally.accuracy, len(examples))},
            "classes": tally.classes(),
            "confusions": confusions(examples.labels, answers),
        }
