"""Noisy copies of training rows, with the slips that people make when they type."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import ImageOps

from headwise.data.examples import Examples
from headwise.data.pictures import Picture
from headwise.data.pixels import cropped
from headwise.data.texts import Pair, pair, units

COPIES = 2
_SHARE_OF_WORDS = 0.12


def with_copies(examples: Examples, seed: int, keep_offsets: bool) -> Examples:
    """The rows, then `COPIES` noisy versions of them all, each in the same order."""
    rng = random.Random(seed)

    def noisy(text: str) -> str:
        if isinstance(text, Picture):
            return text.edited(ImageOps.mirror)
        if isinstance(text, Pair):
            return pair(noisy(text.first), noisy(text.second))
        bounds, pieces, done = units(text).tolist(), [], 0
        count = int(_SHARE_OF_WORDS * len(bounds) + rng.random())
        for start, end in sorted(rng.sample(bounds, count)):
            may_drop = not keep_offsets and len(bounds) > 3
            pieces += [text[done:start], _slip(text[start:end], rng, may_drop)]
            done = end
        return "".join(pieces) + text[done:]

    copied = examples.take(np.tile(np.arange(len(examples)), 1 + COPIES))
    return replace(copied, texts=examples.texts + [noisy(t) for t in examples.texts * COPIES])


def parts_of(texts: list[str], seed: int) -> list[str]:
    """A run of each text's words, or a crop. Its label may differ, so only a teacher knows it."""
    rng = random.Random(seed)

    def part(text: str) -> str:
        if isinstance(text, Picture):
            width, height = rng.uniform(0.6, 1), rng.uniform(0.6, 1)
            box = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height
            return text.edited(partial(cropped, box=box))
        if isinstance(text, Pair):
            return pair(part(text.first), part(text.second))
        if len(bounds := units(text)) < 3:
            return text
        count = rng.randint(max(len(bounds) // 5, 1), len(bounds) - 1)
        first = rng.randint(0, len(bounds) - count)
        return text[bounds[first, 0] : bounds[first + count - 1, 1]]

    return [part(text) for text in texts]


def _slip(word: str, rng: random.Random, may_drop: bool) -> str:
    if len(word) > 3 and word.isalpha() and rng.random() < 0.5:
        at = rng.randrange(1, len(word) - 1)
        return word[:at] + word[at + 1] + word[at] + word[at + 2 :]
    if may_drop:
        return ""
    return (word.title() if word.islower() else word.lower()) if word.isascii() else word
