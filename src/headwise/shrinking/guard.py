"""Whether a candidate keeps the original's score, on rows that trained neither."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headwise.metrics.intervals import of_difference
from headwise.runtime.codecs import Codec
from headwise.runtime.evaluation import Scored
from headwise.runtime.paired import classes_worse, resampled_scores

_FEWEST_LOST = 3


class Guard:
    """`max_drop` is a fraction of the headline metric."""

    def __init__(self, codec: Codec, original: Scored, max_drop: float) -> None:
        self.codec, self.original, self.max_drop = codec, original, max_drop
        self._resampled = resampled_scores(codec, original)

    def score(self, scored: Scored) -> float:
        return self.codec.metrics(scored.examples.labels, scored.answers)[self.codec.headline]

    def verdicts(self, candidates: Sequence[Scored]) -> list[dict[str, Any]]:
        """The first candidate is the default. The others are picked among, and the luckiest of
        many looks better than it is: each gets a margin of that luck, found by resampling."""
        drops = np.array([self._resampled - resampled_scores(self.codec, c) for c in candidates])
        errors = drops.std(axis=1).clip(min=0.5 / len(self.original.answers))
        luck = (drops.mean(axis=1, keepdims=True) - drops) / errors[:, None]
        margins = errors * max(float(luck.max(axis=0).mean()), 0.0)
        margins[0] = 0
        return [self._verdict(*each) for each in zip(candidates, drops, margins, strict=True)]

    def _verdict(self, scored: Scored, drops: Any, margin: float) -> dict[str, Any]:
        score = self.score(scored)
        drop = self.score(self.original) - score
        harmed = [entry for entry in classes_worse(self.original, scored) if self._harmed(entry)]
        return {
            "score": score,
            "drop": drop,
            "interval": of_difference(drops, len(scored.answers)),
            "margin": float(margin),
            "agreement": float(self.codec.agree(self.original.answers, scored.answers).mean()),
            "classes_harmed": harmed,
            "passed": bool(drop + margin <= self.max_drop + 1e-9 and not harmed),
        }

    def _harmed(self, entry: dict[str, Any]) -> bool:
        """A rare class can vanish without moving the score, or passing any test."""
        fall = entry["old_recall"] - entry["new_recall"]
        halved = fall > entry["new_recall"] and round(fall * entry["rows"]) >= _FEWEST_LOST
        return bool(fall > self.max_drop and (entry["beyond_chance"] or halved))
