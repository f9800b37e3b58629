"""What a model reads from one row. Pairs and word lists are strings too, so that hashing,
baselines and language checks need not tell them apart."""

from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

Bounds = NDArray[np.int64]  # [count, 2]: start and end, in characters

# Scripts in which a name can begin or end in the middle of a run of letters.
UNSPACED = "".join(
    rf"\p{{{script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
)
_UNIT = regex.compile(rf"[\w--[_{UNSPACED}]]+|(?=\S)\X", regex.VERSION1)
TAKES_NO_SPACE = regex.compile(r"[\p{Han}\u3001-\u30ff\uff01-\uff65]")


class Pair(str):
    """Two texts, with a line break between them."""

    first: str
    second: str


class Words(str):
    """A text that came as a list of words."""

    bounds: list[tuple[int, int]]


def pair(first: str, *others: str) -> Pair:
    second = "\n".join(others)
    text = Pair(f"{first}\n{second}")
    text.first, text.second = first, second
    return text


def from_words(words: Sequence[str]) -> Words:
    """Joined as the language is written, so that a model trained on words can read plain text."""
    tight = [bool(TAKES_NO_SPACE.match(word)) for word in words]
    spelled_out = any(tight) and all(len(word) == 1 for word in words)
    pieces, bounds, end = [], [], 0
    for n, word in enumerate(words):
        gap = "" if n == 0 or spelled_out or tight[n] or tight[n - 1] else " "
        pieces.append(gap + word)
        end += len(pieces[-1])
        bounds.append((end - len(word), end))
    text = Words("".join(pieces))
    text.bounds = bounds
    return text


def units(text: str) -> Bounds:
    """The pieces that a tagger labels: runs of letters and digits, and each other character with
    its marks. They do not depend on the tokenizer."""
    return np.array([match.span() for match in _UNIT.finditer(text)], np.int64).reshape(-1, 2)
