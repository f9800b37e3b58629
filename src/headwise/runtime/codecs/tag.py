"""Labelled spans in each text."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headwise.data.examples import Examples, Rows
from headwise.data.spans import OUTSIDE, Span, bio_tags, chunks, scheme_of
from headwise.data.texts import Bounds, Words, units
from headwise.data.tokens import Runs, Tokens
from headwise.metrics.calibration import Floats, brier_score, fit_temperature, probabilities
from headwise.runtime.codecs.base import DECIMALS, Codec, Prediction, Targets, result
from headwise.runtime.codecs.viterbi import best_paths
from headwise.runtime.folder import Card

_OUTSIDE_PENALTIES = (0.0, 0.5, -0.5, 1.0, 1.5, 2.0)  # the first of equals is kept
_MOST_CALIBRATED = 30_000  # units; one temperature needs no more


class _Places:
    """Where tags are decided: at each unit, or at the first unit of each word that was given."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.bounds: list[Bounds] = []
        rows, done = [np.empty(0, np.int64)], 0
        for text in texts:
            bounds = units(text)
            chosen, count = np.arange(len(bounds)), len(bounds)
            if isinstance(text, Words) and count:
                # Each unit belongs to the first word that it touches.
                word_ends = np.array(text.bounds)[:, 1]
                words, chosen = np.unique(word_ends.searchsorted(bounds[:, 0], "right"), True)
                lasts = np.append(chosen[1:], count) - 1
                ends = np.maximum(bounds[lasts, 1], word_ends[words])
                bounds = np.stack([np.array(text.bounds)[words, 0], ends], axis=1)
            self.bounds.append(bounds)
            rows.append(done + chosen)
            done += count
        self.rows: Rows = np.concatenate(rows)
        self.texts = Runs(np.array([len(bounds) for bounds in self.bounds], np.int64))

    def each(self, values: Any) -> Iterator[tuple[Bounds, Any]]:
        for bounds, start in zip(self.bounds, self.texts.starts.tolist(), strict=True):
            yield bounds, values[start : start + len(bounds)]


class TagCodec(Codec):
    kind, headline = "tagger", "entity_f1"

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        ours = [OUTSIDE, *(f"{prefix}-{name}" for name in card.labels for prefix in "BI")]
        self.outputs = card.tags or ours
        self._scheme = "word" if scheme_of([self.outputs]) == "word" else "BIO"

    def logits(self, outputs: Floats, tokens: Tokens) -> Floats:
        """A unit that has no token of its own gets zeros."""
        places, anchored = tokens.anchor_places()
        return np.asarray(outputs[places] * anchored[:, None])

    def targets(self, examples: Examples) -> Targets:
        rows = zip(examples.labels, examples.texts, strict=True)
        tags = [tag for spans, text in rows for tag in bio_tags(spans, units(text))]
        return self.output_ids(tags).clip(min=0)

    def error(self, logits: Floats, targets: Targets, weights: Floats | None = None) -> float:
        own = np.flatnonzero(logits.any(axis=1))
        return brier_score(logits[own], targets[own]) if len(own) else float("inf")

    def _tags(self, logits: Floats, places: _Places, penalty: float) -> tuple[Rows, Floats]:
        """The tag at each place, and its probability."""
        logits, calibration = logits[places.rows], self.card.calibration
        scores, unread = logits / calibration.temperature, ~logits.any(axis=1)
        if self.card.tags is None:
            scores[:, 0] -= penalty
            # What the model never saw may continue an entity, but neither begins nor prolongs one.
            scores[unread] = [0.0] + [-1e4, -1e-3] * len(self.labels)
            tags = best_paths(scores, places.texts)
        else:  # another library's tagger, whose scheme may let any tag follow any other
            tags = scores.argmax(axis=1)
            tags[unread] = max(self.output_ids([OUTSIDE])[0], 0)
        chosen = probabilities(logits, calibration.temperature)[np.arange(len(tags)), tags]
        return tags, np.where(unread, 1.0, chosen)

    def _spans(self, tags: Rows, bounds: Bounds) -> Iterator[tuple[Span, slice]]:
        for first, last, name in chunks([self.outputs[tag] for tag in tags.tolist()], self._scheme):
            yield Span(int(bounds[first, 0]), int(bounds[last, 1]), name), slice(first, last + 1)

    def _answers(self, logits: Floats, places: _Places, penalty: float) -> list[tuple[Span, ...]]:
        tagged = places.each(self._tags(logits, places, penalty)[0])
        return [tuple(span for span, _ in self._spans(tags, bounds)) for bounds, tags in tagged]

    def answers(self, logits: Floats, texts: Sequence[str]) -> list[tuple[Span, ...]]:
        return self._answers(logits, _Places(texts), self.card.calibration.outside_penalty)

    def decode(self, logits: Floats, texts: Sequence[str]) -> list[Prediction]:
        places = _Places(texts)
        every_tag, every_chance = self._tags(logits, places, self.card.calibration.outside_penalty)
        rows = zip(
            texts, places.each(every_tag), places.each(every_chance.round(DECIMALS)), strict=True
        )
        results = []
        for text, (bounds, tags), (_, chances) in rows:
            spans = dict(self._spans(tags, bounds))
            shown = [_shown(span, text, float(chances[at].min())) for span, at in spans.items()]
            results.append(result(text, shown, float(chances.min(initial=1.0)), None))
            if isinstance(text, Words):
                results[-1]["tags"] = bio_tags(spans, text.bounds)
        return results

    def example(self, text: str) -> Prediction:
        row = result(text, [_shown(Span(0, 1, self.labels[0]), "a", 1.0)], 1.0, None)
        return row | ({"tags": [OUTSIDE]} if isinstance(text, Words) else {})

    def metrics(self, truth: Sequence[Any], answers: Sequence[Any]) -> dict[str, float]:
        from headwise.metrics.classification import Tally, micro_f1

        totals = Tally(truth, answers).totals
        right, true, predicted = (float(total.sum()) for total in totals)
        return {
            "entity_f1": micro_f1(*totals),
            "precision": right / max(predicted, 1),
            "recall": right / max(true, 1),
        }

    def baselines(self, train: Examples | None, scored: Examples) -> dict[str, list[Any]]:
        from headwise.metrics.baselines import looked_up_spans

        return {"lookup": looked_up_spans(train, scored.texts)} if train else {}

    def _fit(self, logits: Floats, examples: Examples) -> dict[str, Any]:
        own = np.flatnonzero(logits.any(axis=1))
        own = own[:: len(own) // _MOST_CALIBRATED + 1]
        temperature = fit_temperature(logits[own], self.targets(examples)[own]) if len(own) else 1.0
        places, scaled = (
            _Places(examples.texts),
            logits * self.card.calibration.temperature / temperature,
        )

        def f1(penalty: float) -> float:
            answers = self._answers(scaled, places, penalty)
            return self.metrics(examples.labels, answers)["entity_f1"]

        return {"temperature": temperature, "outside_penalty": max(_OUTSIDE_PENALTIES, key=f1)}

    def _details(self, examples: Examples, answers: Sequence[Any]) -> dict[str, Any]:
        from headwise.metrics.classification import Tally, micro_f1

        tally = Tally(examples.labels, answers)
        return {
            "intervals": {"entity_f1": tally.interval(micro_f1)},
            "classes": tally.classes(),
            "tag_scheme": examples.tag_scheme,
        }


def _shown(span: Span, text: str, confidence: float) -> dict[str, Any]:
    return span._asdict() | {"text": text[span.start : span.end], "confidence": confidence}
