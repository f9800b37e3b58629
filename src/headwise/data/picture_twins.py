"""Images that are copies of each other but for size, compression or brightness.

Random projections of the thumbnails propose pairs, in linear time, and their edges decide.
"""

import numpy as np
from numpy.typing import NDArray

from headwise.data.examples import Rows
from headwise.data.pictures import Picture, thumbnails
from headwise.data.pixels import Pixels

_BANDS, _BITS, _NEIGHBOURS = 24, 16, 3
_LEAST_LIKENESS = 0.98
_MOST_TINT = 24  # of 255; the same drawing in another colour is another image
_PAIRS_AT_ONCE = 10_000


def _edges(small: Pixels) -> NDArray[np.float32]:
    """Unit vectors. Shades alone would make twins of any two things on a white ground."""
    count, side = len(small), small.shape[1] // 2
    grey = small.reshape(count, side, 2, side, 2, 3).mean(axis=(2, 4, 5), dtype=np.float32)
    edges = np.hstack([np.diff(grey, axis=axis).reshape(count, -1) for axis in (1, 2)])
    return np.asarray(edges / np.linalg.norm(edges, axis=1, keepdims=True).clip(1e-6))


def picture_twins(pictures: list[Picture]) -> tuple[Rows, Rows, NDArray[np.float64]]:
    """As `twin_pairs` gives for texts. Pictures of one form are equal files."""
    digests = np.frombuffer(b"".join(picture.look.digest for picture in pictures), "<u8")
    _, firsts, forms = np.unique(digests, return_index=True, return_inverse=True)
    small = thumbnails([pictures[n] for n in firsts])
    edges, rng, found = _edges(small), np.random.default_rng(0), []
    for _ in range(_BANDS):
        sides = edges @ rng.standard_normal((edges.shape[1], _BITS + 1), np.float32)
        keys = (sides[:, 1:] > 0) @ (1 << np.arange(_BITS))
        order = np.lexsort([sides[:, 0], keys])
        for step in range(1, _NEIGHBOURS + 1):
            a, b = order[:-step], order[step:]
            found.append((np.minimum(a, b) * len(edges) + np.maximum(a, b))[keys[a] == keys[b]])
    pairs = np.stack(np.divmod(np.unique(np.concatenate(found)), len(edges)), axis=1)
    likeness = np.zeros(len(pairs))
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        a, b = pairs[start : start + _PAIRS_AT_ONCE].T
        tint = np.abs(np.diff(small[a].astype(np.int16) - small[b], axis=3)).max(axis=3)
        same_colours = np.quantile(tint, 0.9, axis=(1, 2)) <= _MOST_TINT
        likeness[start : start + len(a)] = (edges[a] * edges[b]).sum(axis=1) * same_colours
    twins = likeness >= _LEAST_LIKENESS
    return forms, pairs[twins], likeness[twins].clip(max=0.999)
