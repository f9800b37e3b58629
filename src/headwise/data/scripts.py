"""Writing systems: which of them a text is in, and how well a tokenizer reads each."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import regex

from headwise.data.texts import UNSPACED
from headwise.data.tokenizing import Tokenizer

_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+|\p{{So}}", regex.V1)
_NOT_LANGUAGE = regex.compile(r"https?://\S+|@\w+", regex.ASCII)
_ALIASES = {"Cjk": "Chinese", "Ideographic": "Chinese", "Katakana-Hiragana": "Katakana"}
_LETTERS_IN_A_SYLLABLE = {"Chinese": 3, "Hangul": 2}
_CHARACTERS_READ, _SURVEYED_CHARACTERS, _SURVEYED_TOKENS = 2000, 200_000, 32_000
# A vocabulary that has only met a script holds little more than its alphabet.
_FEWEST_LONG_TOKENS, _FEWEST_TOKENS, _LEAST_SHARE = 100, 1000, 0.05


@lru_cache(maxsize=1 << 16)
def _script(character: str) -> str:
    letter = unicodedata.normalize("NFKC", character)[0]
    name = unicodedata.name(letter, "other").split()[0].title()
    return _ALIASES.get(name, name) if letter.isalpha() else "symbols"


def script_of(word: str) -> str:
    return _script(word[0])


class Coverage(NamedTuple):
    scripts: list[dict[str, Any]]  # the commonest first
    unknown_rows: list[int]  # one for each word that has an unknown token

    def mean(self, key: str) -> float:
        return float(sum(script["share"] * script[key] for script in self.scripts))


def coverage_of(tokenizer: Tokenizer, texts: Sequence[str]) -> Coverage:
    """In a script without spaces, each character counts as a word."""
    words = [_WORD.findall(text[:_SURVEYED_CHARACTERS]) for text in texts]
    distinct = sorted({word for row in words for word in row})
    counted = dict(zip(distinct, tokenizer.pieces(distinct), strict=True))
    by_script: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    for row, word in ((n, word) for n, found in enumerate(words) for word in found):
        by_script[script_of(word)].append((row, word))
    total, coverage = sum(map(len, words)), Coverage([], [])
    for script, found in sorted(by_script.items(), key=lambda item: -len(item[1])):
        unknown = [(row, word) for row, word in found if counted[word][1]]
        hardest = sorted({word for _, word in unknown or found}, key=lambda w: (-counted[w][0], w))
        coverage.unknown_rows.extend(row for row, _ in unknown)
        coverage.scripts.append(
            {
                "script": script,
                "share": len(found) / total,
                "unknown": len(unknown) / len(found),
                "pieces_per_word": float(np.mean([counted[word][0] for _, word in found])),
                "samples": [word[:40] for word in hardest[:6]],
            }
        )
    return coverage


def spread_sample(texts: Sequence[str]) -> list[str]:
    short = [text[:_CHARACTERS_READ] for text in texts]
    return short[:: sum(map(len, short)) // _SURVEYED_CHARACTERS + 1]


def readable_scripts(tokenizer: Tokenizer, taught: Sequence[str] = ()) -> list[str]:
    """Those that its vocabulary has words of, and those of the texts that the model was `taught`
    in, unless it lacks most of their letters."""
    stride = tokenizer.vocab_size // _SURVEYED_TOKENS + 1
    pieces = (
        piece.strip("# ") for piece in tokenizer.spelled(range(0, tokenizer.vocab_size, stride))
    )
    words = [piece for piece in pieces if piece and script_of(piece) != "symbols"]
    long = Counter(script_of(word) for word in words if len(word) > 1)
    known = {
        script
        for script, count in Counter(map(script_of, words)).items()
        if stride * long[script] >= _FEWEST_LONG_TOKENS
        or stride * count >= _FEWEST_TOKENS
        or count >= _LEAST_SHARE * len(words)
    }
    met = coverage_of(tokenizer, spread_sample(taught)).scripts
    known |= {s["script"] for s in met if s["share"] >= 0.002 and s["unknown"] < 0.5}
    return sorted(known - {"symbols"})


def foreign_script(text: str, readable: Collection[str]) -> str | None:
    """The commonest other script, if most of the text is in others. A stray letter is not."""
    if text.isascii() and "Latin" in readable:
        return None
    letters: Counter[str] = Counter()
    for character, count in Counter(_NOT_LANGUAGE.sub("", text[:_CHARACTERS_READ])).items():
        script = _script(character)
        letters[script] += count * _LETTERS_IN_A_SYLLABLE.get(script, 1) * (script != "symbols")
    others = Counter({name: count for name, count in letters.items() if name not in readable})
    mostly = others.total() > max(letters.total() / 2, 2)
    return others.most_common(1)[0][0] if mostly else None
