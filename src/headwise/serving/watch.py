"""The drift of one served model, over its most recent texts."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from headwise import console
from headwise.errors import listing
from headwise.metrics.calibration import Floats
from headwise.runtime.drift import drift, signals
from headwise.runtime.folder import Card

WINDOW, FEWEST = 400, 200
_TEXTS_BETWEEN_LOOKS = 50


class DriftWatch:
    def __init__(self, name: str, card: Card) -> None:
        self._name, self._card, self._lock = name, card, threading.Lock()
        self._recent: dict[str, deque[Any]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self._vectors: deque[Floats] = deque(maxlen=WINDOW)
        self._unseen = 0
        self.levels: dict[str, float] = {}  # an alarm is a level above 1

    @property
    def state(self) -> str:
        if self._card.reference is None:
            return "no_reference"
        return "too_few_texts" if not self.levels else "drifting" if self._alarms else "steady"

    @property
    def _alarms(self) -> list[str]:
        return [name for name, level in self.levels.items() if level > 1]

    def note(
        self,
        texts: Sequence[str],
        answers: Sequence[Any],
        confidence: list[Any],
        vectors: Floats | None,
    ) -> None:
        if (reference := self._card.reference) is None:
            return
        found = signals(self._card, texts, answers, None if confidence[0] is None else confidence)
        with self._lock:
            for name, values in found.items():
                self._recent[name].extend(values)
            self._vectors.extend(() if vectors is None else vectors)
            self._unseen += len(texts)
            if self._unseen < (_TEXTS_BETWEEN_LOOKS if self.levels else FEWEST):
                return
            before, self._unseen = self._alarms, 0
            stacked = np.array(self._vectors) if self._vectors else None
            self.levels = drift(reference, dict(self._recent), stacked)
            if self._alarms and not before:
                console.warn(f"{self._name}: recent texts have drifted in {listing(self._alarms)}.")
