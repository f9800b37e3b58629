"""How much of a set of texts an English model cannot read."""

import re
import unicodedata
from collections.abc import Callable, Sequence

_NOT_LANGUAGE = re.compile(r"https?://\S+|\S*[@#]\S+")
_WORD = re.compile(r"[^\W\d_]{4,}")
_SAMPLE_ROWS = 3000
_SAMPLE_CHARACTERS = 500


def _sample(texts: Sequence[str]) -> list[str]:
    distinct = sorted({text[:_SAMPLE_CHARACTERS] for text in texts})  # whatever the row order
    return [_NOT_LANGUAGE.sub(" ", text) for text in distinct[:: len(distinct) // _SAMPLE_ROWS + 1]]


def other_script_share(texts: Sequence[str]) -> float:
    """The share of texts with words in a script other than Latin."""

    def has_other_script(text: str) -> bool:
        letters = [] if text.isascii() else [c for c in text if c.isalpha() and not c.isascii()]
        return sum("LATIN" not in unicodedata.name(c, "") for c in letters) >= 2

    sample = _sample(texts)
    return sum(map(has_other_script, sample)) / len(sample)


def unknown_language_share(texts: Sequence[str], knows: Callable[[str], bool]) -> float:
    """The share of texts in which most longer words are missing from an English vocabulary.

    Short words say little, since any two or three letters are some English token.
    """
    worded = [words for text in _sample(texts) if (words := _WORD.findall(text.lower()))]
    foreign = sum(sum(map(knows, words)) < len(words) / 2 for words in worded)
    return foreign / max(len(worded), 1)
