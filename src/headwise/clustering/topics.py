"""Texts sorted into topics, and what is told of those."""

from typing import Any

import numpy as np

from headwise.clustering import layout
from headwise.clustering.clusters import find_clusters, outlier_limit
from headwise.clustering.keywords import Words, diversity
from headwise.data.examples import Rows
from headwise.metrics.calibration import Floats, probabilities
from headwise.runtime.prototypes import Prototypes, class_means

_TYPICAL, _QUOTED = 3, 300


class Topics:
    """`texts` are distinct. `copies` tells which of them each row has, and `rows` where each is
    first found. An outlier's group is -1."""

    def __init__(
        self,
        texts: list[str],
        vectors: Floats,
        copies: Rows,
        rows: Rows,
        count: int | None,
        seed: int,
    ) -> None:
        self.texts, self._rows, self._seed = texts, rows, seed
        self.clusters = find_clusters(vectors, count, seed)
        chances = probabilities(logits := self.clusters.logits(vectors))
        nearest, count = chances.argmax(axis=1), chances.shape[1]
        # Without a spread: one fitted to these same rows would make every new text look far.
        self.means = Prototypes(class_means(vectors, nearest, count), 0 * vectors[:1])
        distances = self.means.distances(vectors)
        assert distances is not None
        self.limit = outlier_limit(distances[copies])
        self._groups = np.where(distances > self.limit, -1, nearest)
        self.assignments, self.confidence = self._groups[copies], chances.max(axis=1)[copies]
        self.sizes = np.bincount(self.assignments[self.assignments >= 0], minlength=count).tolist()
        self._words = Words(texts)
        self.keywords = self._words.keywords(self._groups, count)
        fits = logits.max(axis=1) / np.linalg.norm(vectors - vectors.mean(axis=0), axis=1)
        self._by_fit = np.argsort(-fits, kind="stable")

    def _quoted(self, n: int) -> dict[str, Any]:
        return {"row": int(self._rows[n]), "text": self.texts[n][:_QUOTED]}

    def _described(self, topic: int) -> dict[str, Any]:
        typical = self._by_fit[self._groups[self._by_fit] == topic][:_TYPICAL]
        return {
            "id": topic,
            "size": self.sizes[topic],
            "keywords": self.keywords[topic],
            "coherence": self._words.coherence(self.keywords[topic]),
            "typical": [*map(self._quoted, typical)],
        }

    def summary(self) -> dict[str, Any]:
        topics = [*map(self._described, range(len(self.sizes)))]
        coherences = [topic["coherence"] for topic in topics if topic["coherence"] is not None]
        return {
            "topics": topics,
            "coherence": float(np.mean(coherences)) if coherences else None,
            "diversity": diversity(self.keywords),
            "outlier_share": float((self.assignments < 0).mean()),
            "silhouettes": [[k, value] for k, value in self.clusters.silhouettes.items()],
        }

    def dots(self) -> list[dict[str, Any]]:
        """For the map."""
        shown, places = layout.mapped(self.clusters.points, self._groups, self._seed)
        return [
            self._quoted(n) | {"topic": int(self._groups[n]), "at": at}
            for n, at in zip(shown, places.tolist(), strict=True)
        ]
