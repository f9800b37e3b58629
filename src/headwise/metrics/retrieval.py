"""How often the right match is among the nearest."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from headwise.data.examples import Rows
from headwise.metrics.calibration import Floats

DEPTHS = (1, 5, 10)
_SCORES_AT_ONCE = 1 << 22


class Distinct(NamedTuple):
    rows: Rows  # where each distinct item first stands
    ids: Rows  # each row's item

    @staticmethod
    def of(items: Iterable[Hashable]) -> "Distinct":
        known: dict[Hashable, int] = {}
        ids = np.array([known.setdefault(item, len(known)) for item in items], np.int64)
        return Distinct(np.unique(ids, return_index=True)[1], ids)


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


def _rivals(queries: Floats, candidates: Floats, asked: Rows, wanted: Rows) -> Rows:
    """For each pair, how many wrong candidates score at least as high as its query's best right
    one. So a model that gives everything one vector finds nothing."""
    from scipy.sparse import csr_array  # predicting needs none

    shape = len(queries), len(candidates)
    right, counts = csr_array((np.ones(len(asked), bool), (asked, wanted)), shape), []
    for start in range(0, len(queries), step := max(_SCORES_AT_ONCE // len(candidates), 1)):
        scores = queries[start : start + step] @ candidates.T
        is_right = right[start : start + step].toarray()
        best = np.where(is_right, scores, -np.inf).max(axis=1, keepdims=True)
        counts.append((~(scores < best) & ~is_right).sum(axis=1))
    return np.asarray(np.concatenate(counts)[asked])


def recalls(first: Floats, second: Floats, firsts: Rows, seconds: Rows) -> dict[str, float]:
    """The vectors are those of distinct items, and pair n is `firsts[n]` with `seconds[n]`."""
    first, second = unit(first), unit(second)
    forth, back = _rivals(first, second, firsts, seconds), _rivals(second, first, seconds, firsts)
    found = {f"recall@{depth}": float((forth < depth).mean()) for depth in DEPTHS}
    return found | {"reverse_recall@1": float((back < 1).mean())}
