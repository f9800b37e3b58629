"""A text's words as a reader would count them, also in Chinese."""

from collections.abc import Iterator, Sequence

import numpy as np
import regex

from headwise.data.texts import TAKES_NO_SPACE, Bounds

_SPACED = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_WORD = regex.compile(
    r"(?P<chinese>\p{Han}+)|\p{Hiragana}+|[\p{Katakana}\u30fc]+"
    rf"|{_SPACED}+(?:(?:['’`´]|(?<=\d)[.,](?=\d)){_SPACED}+)*|(\p{{P}})\2*|(?=\S)\X",
    regex.VERSION1,
)
_PUNCTUATION = regex.compile(r"[\p{P}\p{Sk}~|<>=+]+")


def word_bounds(text: str) -> Bounds:
    """Punctuation marks and emoji are words too."""

    def spans() -> Iterator[tuple[int, int]]:
        for match in _WORD.finditer(text):
            if not match["chinese"]:
                yield match.span()
                continue
            import rjieba  # its dictionary takes a moment to load

            ends = match.start() + np.cumsum([len(word) for word in rjieba.cut(match[0])])
            yield from zip([match.start(), *ends[:-1]], ends, strict=True)

    return np.array(list(spans()), np.int64).reshape(-1, 2)


def words_in(text: str) -> list[str]:
    return [text[start:end] for start, end in word_bounds(text).tolist()]


def is_punctuation(word: str) -> bool:
    return bool(_PUNCTUATION.fullmatch(word))


def with_only(text: str, words: Sequence[Sequence[int]], kept: Sequence[int]) -> str:
    """The text with none of its `words` but those at the places `kept`, which ascend."""
    pieces: list[str] = []
    for before, place in zip([-1, *kept], kept, strict=False):
        start, end = words[place]
        gap = text[words[before][1] : start] if pieces else ""
        if pieces and place > before + 1:
            tight = TAKES_NO_SPACE.search(pieces[-1][-1] + text[start]) and " " not in gap
            gap = "" if tight else " "
        pieces.append(gap + text[start:end])
    return "".join(pieces)
