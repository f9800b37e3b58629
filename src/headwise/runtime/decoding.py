"""What runs a model that writes, a step at a time: torch, or ONNX Runtime."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from headwise.data.examples import Rows
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.runtime.folder import Generation
from headwise.spec.model import ModelSpec

Array = Any  # of NumPy or of torch
Mask = NDArray[np.bool_]
_CACHE_BYTES = 256 << 20


class Cache(Protocol):
    def step(self, ids: Rows, mask: Mask | None) -> Floats:
        """The next token's log-probabilities in each row. `ids` is `[sources, beams, new tokens]`
        and `mask`, if there is padding, `[rows, all tokens]`."""

    def reorder(self, rows: Rows, sources: Rows | None) -> None:
        """Go on with these rows, `[sources, beams]`; and with these sources, if not all."""


class Decoder(Protocol):
    spec: ModelSpec
    weight_bytes: int
    workers: int
    most_rows: int

    def start(self, rows: int, sources: Windows | None, alone: bool) -> Cache: ...


def rearranged(arrays: Iterable[Array], rows: Rows) -> list[Array]:
    """`array[rows]` of each, in place where it fits. Most rows stay put, and are not copied."""
    moving, results = np.flatnonzero(rows != np.arange(len(rows))), []
    for array in arrays:
        if len(rows) > len(array):
            array = array[rows]
        elif len(moving):
            array[moving] = array[rows[moving]]
        results.append(array[: len(rows)])
    return results


def rows_at_once(decoder: Decoder, tokens: int) -> int:
    """So that a cache of `tokens` in each row stays small."""
    spec = decoder.spec.writer
    each = 4 * 2 * spec.layers * spec.heads * spec.width_of_head * tokens
    return max(min(decoder.most_rows, _CACHE_BYTES // each), 1)


class Steps:
    """The cache of some prompts, and what its next step is given."""

    def __init__(
        self, decoder: Decoder, rules: Generation, prompts: list[list[int]], alone: bool
    ) -> None:
        self._mask: Mask | None = None
        if decoder.spec.decoder:
            self._cache = decoder.start(len(prompts), Windows.of(prompts), alone)
            self._ids = np.full((len(prompts), 1, 1), rules.start)
            return
        lengths = np.array([len(prompt) for prompt in prompts])
        real = np.arange(lengths.max())[::-1] < lengths[:, None]  # padded on the left
        self._cache, self._mask = (
            decoder.start(len(prompts), None, alone),
            None if real.all() else real,
        )
        self._ids = np.full((len(prompts), 1, lengths.max()), rules.start)
        self._ids[:, 0][real] = np.concatenate(prompts)

    def next(self) -> Floats:
        return self._cache.step(self._ids, self._mask)

    def follow(self, tokens: Rows, rows: Rows | None = None, sources: Rows | None = None) -> None:
        """Each of `tokens`, `[sources, beams]`, goes after its one of `rows`."""
        self._ids = tokens[:, :, None]
        if rows is not None:
            self._cache.reorder(rows, sources)
        if self._mask is not None:
            kept = self._mask if rows is None else self._mask[rows.ravel()]
            self._mask = np.hstack([kept, np.ones((len(kept), 1), np.bool_)])


def first_step(decoder: Decoder, rules: Generation, prompts: Windows) -> Floats:
    """Some of its scores, to tell whether a runtime computes right."""
    logs = Steps(decoder, rules, prompts.rows(), True).next()[:, :2000]
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))


def surprise(decoder: Decoder, rules: Generation, windows: NDArray[np.integer]) -> Floats:
    """A causal model's mean loss on each of `[count, length]`, after the first token."""
    size, parts = rows_at_once(decoder, windows.shape[1]), []
    for batch in np.split(windows, range(size, len(windows), size)):
        steps, total = Steps(decoder, rules, batch[:, :1].tolist(), True), np.zeros(len(batch))
        for tokens in batch.T[1:]:
            total -= steps.next()[np.arange(len(batch)), tokens]
            steps.follow(tokens[:, None].astype(np.int64))
        parts.append(total / (windows.shape[1] - 1))
    return np.concatenate(parts)
