"""What every codec does. Scoring imports its libraries late, since predicting needs none."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from headwise import console
from headwise.data.examples import Examples, Rows
from headwise.data.tokens import Tokens
from headwise.errors import listing
from headwise.metrics.calibration import Floats
from headwise.runtime.folder import Calibration, Card

Prediction = dict[str, Any]
Targets = NDArray[Any]
DECIMALS = 8  # more than fp32 logits hold, and half the size of a results file


class Codec(ABC):
    """`logits` and `targets` have a row for each unit: a text, or a tagger's word. An `answer`
    is a prediction in the form of a label in `Examples`."""

    kind: ClassVar[str]  # of model, for people
    headline: ClassVar[str]  # the metric that stands first, with an interval

    def __init__(self, card: Card) -> None:
        self.card = card
        typed = card.label_type != "text"  # integers and booleans are stored as JSON writes them
        self.labels: list[Any] = [json.loads(name) if typed else name for name in card.labels]
        self.outputs: list[str] = card.labels  # the name of each of the head's outputs

    def logits(self, outputs: Floats, tokens: Tokens) -> Floats:
        """From a runner's outputs for each window: a smooth maximum, so that one telling passage
        is not drowned by the rest. `tasks.supervised` trains through the same formula."""
        if len(outputs) == len(tokens):
            return outputs
        starts, counts = tokens.window_runs.starts, tokens.window_counts[:, None]
        sharpness = self.card.window_sharpness
        if not sharpness:
            return tokens.window_runs.means(outputs)
        sums = np.logaddexp.reduceat(sharpness * outputs.astype(np.float64), starts)
        return np.asarray((sums - np.log(counts)) / sharpness, np.float32)

    def output_ids(self, names: Sequence[str]) -> Rows:
        """Each name's place among the outputs, or -1."""
        ids = {name: n for n, name in enumerate(self.outputs)}
        return np.array([ids.get(name, -1) for name in names], dtype=np.int64)

    def calibrated(self, logits: Floats, examples: Examples, fitted_on: str) -> Self:
        """A copy that is fitted to rows on which the model did not train."""
        calibration = Calibration(fitted_on=fitted_on, **self._fit(logits, examples))  # type: ignore[arg-type]
        return type(self)(self.card.model_copy(update={"calibration": calibration}))

    def score(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        names, known = examples.name_counts.keys(), {*self.card.labels}
        unknown, absent = sorted(names - known), sorted(known - names)
        if unknown:
            console.warn(
                f"Labels that the model never learned count as wrong: "
                f"{listing(unknown)}. Its labels are {listing(self.card.labels)}."
            )
        if absent:
            console.warn(
                f"No scored row has these labels, so their recall is unknown: {listing(absent)}."
            )
        return {
            "task": self.card.task,
            "scored_rows": len(examples),
            "metrics": self.metrics(examples.labels, answers),
            **self._details(examples, answers),
            "unknown_labels": unknown,
            "absent_labels": absent,
        }

    def brief_score(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        intervals = self._details(examples, answers)["intervals"]
        return {"metrics": self.metrics(examples.labels, answers), "intervals": intervals}

    def example(self, text: str) -> Prediction:
        """A result that shows the keys and types of all those for texts like this one."""
        return self.decode(np.ones((1, len(self.outputs))), [text])[0]

    def strangeness(self, logits: Floats, distances: Floats) -> Floats:
        """How unlike training each text is, given its distance from the prototypes."""
        return distances

    def agree(self, first: Sequence[Any], second: Sequence[Any]) -> NDArray[np.bool_]:
        """Whether each of two lists of answers, or of labels, says the same."""
        return np.array([a == b for a, b in zip(first, second, strict=True)], np.bool_)

    def weighted_headline(
        self, truth: Sequence[Any], answers: Sequence[Any]
    ) -> Callable[[Any], float]:
        """As a function of how often each row counts. Of one class, micro-F1 is accuracy."""
        from headwise.metrics.classification import Tally, macro_f1, micro_f1

        return Tally(truth, answers).weighted(macro_f1 if self.headline == "macro_f1" else micro_f1)

    @abstractmethod
    def targets(self, examples: Examples) -> Targets: ...

    @abstractmethod
    def error(self, logits: Floats, targets: Targets, weights: Floats | None = None) -> float:
        """What models are chosen by; lower is better. `weights` are those of the classes."""

    @abstractmethod
    def answers(self, logits: Floats, texts: Sequence[str]) -> list[Any]: ...

    @abstractmethod
    def decode(self, logits: Floats, texts: Sequence[str]) -> list[Prediction]: ...

    @abstractmethod
    def metrics(self, truth: Sequence[Any], answers: Sequence[Any]) -> dict[str, float]: ...

    @abstractmethod
    def baselines(self, train: Examples | None, scored: Examples) -> dict[str, list[Any]]:
        """The answers of simple methods, the simplest first. Some need `train` to learn from."""

    @abstractmethod
    def _fit(self, logits: Floats, examples: Examples) -> dict[str, Any]:
        """Fields of `Calibration`."""

    @abstractmethod
    def _details(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        """`intervals`, and what else helps to judge the score."""

    def _commonest(self, scored: Examples) -> str:
        if self.card.class_rows:
            return self.card.labels[int(np.argmax(self.card.class_rows))]
        return max(self.card.labels, key=scored.name_counts.__getitem__)

    def _ranked(self, logits: Floats, scores: Floats) -> list[dict[Any, float]]:
        """Each row's labels with their probabilities, highest first."""
        order = np.argsort(-logits, axis=1, kind="stable")
        labels = np.array(self.labels, dtype=object)[order].tolist()
        values = np.take_along_axis(scores, order, axis=1).round(DECIMALS).tolist()
        return [dict(zip(*row, strict=True)) for row in zip(labels, values, strict=True)]


def result(text: str, prediction: Any, confidence: float | None, scores: Any) -> Prediction:
    """The keys that every task gives."""
    return {
        "prediction": prediction,
        "confidence": confidence,
        "scores": scores,
        "abstain": not text.strip(),
    }
