"""Texts as a model that writes is given them. A source that is too long is divided, never cut."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from headwise.data.sentences import halves, sentences
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Windows
from headwise.errors import InputError
from headwise.runtime.folder import Generation

_TRANSLATE = re.compile(r"[Tt]ranslate (\w+ )*to \w+: ")  # as instructions to T5 begin


@dataclass(frozen=True)
class Prompts(Windows):
    """A window for each piece of each text. A blank one has none."""

    gaps: list[list[str]]  # for each text, what came before each of its pieces
    cut: int = 0  # prompts of a causal model that lost their start
    pieces: Sequence[tuple[str, str]] = ()  # the prefix and the text of each window of a source


def _prompts(rows: list[list[int]], gaps: list[list[str]], cut: int = 0) -> Prompts:
    windows = Windows.of(rows)
    return Prompts(windows.ids, windows.lengths, windows.firsts, gaps, cut)


def beginnings(texts: Sequence[str], tokenizer: Tokenizer, rules: Generation) -> Prompts:
    """For a causal model."""
    room, prefix = tokenizer.framing.max_length, rules.search.prefix or ""
    gaps = [[""] * bool(text.strip(" \t")) for text in texts]
    bare = tokenizer.bare_ids([prefix + text for text, own in zip(texts, gaps, strict=True) if own])
    rows = [tokenizer.around[0] + ids or [rules.start] for ids in bare]
    return _prompts([row[-room:] for row in rows], gaps, sum(len(row) > room for row in rows))


def sources(texts: Sequence[str], tokenizer: Tokenizer, rules: Generation) -> Prompts:
    before, after = tokenizer.around
    room = tokenizer.framing.max_length - len(before + after)

    def size(text: str) -> int:
        return len(next(tokenizer.bare_ids([text])))

    def fitting(parts: list[str], gap: str, most: int) -> Iterator[tuple[str, str]]:
        for lead, part in zip([gap, *parts[1::2]], parts[::2], strict=True):
            if len(part) > 1 and 4 * len(part) > most and size(part) > most:
                yield from fitting(halves(part), lead, most)
            elif part:
                yield lead, part

    def packed(parts: Iterator[tuple[str, str]], most: int) -> list[tuple[str, str]]:
        runs: list[tuple[str, str]] = []
        used = most
        for gap, part in parts:
            if (used := used + (own := size(part) + 1)) > most:
                runs.append((gap, part))
                used = own
            else:
                runs[-1] = runs[-1][0], runs[-1][1] + gap + part
        return runs

    pieces: list[tuple[str, str]] = []
    gaps = []
    for text, ids in zip(texts, tokenizer.bare_ids(texts), strict=True):
        known = next((job for job in rules.prefixes if text.startswith(job)), "")
        if not known and (asked := _TRANSLATE.match(text)):
            known = asked[0]
        prefix, body = rules.search.prefix or known, text.removeprefix(known).strip()
        if (most := room - (size(prefix) + 1 if prefix else 0)) < 4:
            raise InputError(f"The prefix leaves no room for text in {room:,} tokens.")
        found = [("", body)] * bool(body)
        # A summary needs all the context that fits; a translator drops sentences from a long one.
        singly = rules.by_sentence or prefix.lower().startswith("translate")
        if singly or len(ids) > most:
            parts = fitting(sentences(body), "", most)
            found = list(parts) if singly else packed(parts, most)
        gaps.append([gap for gap, _ in found])
        pieces += [(prefix, piece) for _, piece in found]
    bare = tokenizer.bare_ids([prefix + piece for prefix, piece in pieces])
    return replace(_prompts([before + ids[:room] + after for ids in bare], gaps), pieces=pieces)
