"""Labelled stretches of a text, from character offsets and to and from a tag for each word."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIMELSU])[-_](.+)|([BI])")
_SAME_PREFIX = {"M": "I", "L": "E", "U": "S"}
_LABEL_KEYS = ("label", "labels", "type", "tag", "entity_group", "entity")


class Span(NamedTuple):
    start: int
    end: int
    label: str


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str]:
    """The prefix, which is one of B, I, E, S and O or else empty, and the type."""
    if tag in (OUTSIDE, "o", "0"):
        return OUTSIDE, ""
    if found := _PREFIXED.fullmatch(tag):
        prefix = found[1] or found[3]
        return _SAME_PREFIX.get(prefix, prefix), found[2] or "entity"
    return "", tag


def scheme_of(rows: Sequence[Sequence[str]]) -> str:
    """BIO, IOB1, BIOES, IO, or "word" where each word is a span, as with parts of speech."""
    prefixes = {parse_tag(tag)[0] for tag in {tag for tags in rows for tag in tags}}
    if prefixes & {"E", "S"}:
        return "BIOES"
    if not prefixes & {"B", "I"}:
        return "IO" if OUTSIDE in prefixes else "word"
    firsts = [parse_tag(tags[first])[0] for tags in rows for first, _, _ in chunks(tags, "BIO")]
    return "IOB1" if firsts.count("I") > len(firsts) / 2 else "BIO"


def chunks(tags: Sequence[str], scheme: str) -> list[tuple[int, int, str]]:
    """The first and last word of each entity, and its type. A tag that continues nothing begins
    an entity, as it does in IOB1."""
    found: list[tuple[int, int, str]] = []
    continuable = None
    for n, tag in enumerate(tags):
        prefix, kind = parse_tag(tag)
        if prefix not in ("B", "S") and kind == continuable:
            found[-1] = (found[-1][0], n, kind)
        elif prefix != OUTSIDE:
            found.append((n, n, kind))
        continuable = None if prefix in ("E", "S", OUTSIDE) or scheme == "word" else kind
    return found


def spans_of(tags: Sequence[str], bounds: Sequence[Sequence[int]], scheme: str) -> list[Span]:
    return [Span(bounds[a][0], bounds[b][1], kind) for a, b, kind in chunks(tags, scheme)]


def bio_tags(spans: Iterable[Span], bounds: Any) -> list[str]:
    """A valid BIO tag for each of `bounds`. Of spans that overlap, the longest is tagged."""
    starts, ends = np.asarray(bounds, np.int64).reshape(-1, 2).T.copy()
    tags = [OUTSIDE] * len(starts)
    for start, end, label in sorted(spans, key=lambda span: span.start - span.end):
        first, last = int(ends.searchsorted(start, "right")), int(starts.searchsorted(end))
        if first < last and all(tag == OUTSIDE for tag in tags[first:last]):
            tags[first:last] = [f"B-{label}"] + [f"I-{label}"] * (last - first - 1)
    return tags


def is_span(item: Any) -> bool:
    if isinstance(item, Mapping):
        return "start" in item or "start_offset" in item
    return isinstance(item, list | tuple) and len(item) == 3


def read_span(item: Any, text: str) -> Span:
    """From `[start, end, label]` or an object with those keys. A ValueError says what is wrong."""
    if not is_span(item):
        raise ValueError(f"{item!r:.60} is not a span with a start, an end and a label")
    quoted = None
    if isinstance(item, Mapping):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        label = next((item[key] for key in _LABEL_KEYS if item.get(key) is not None), None)
        label = label[0] if isinstance(label, list) and len(label) == 1 else label
        quoted = item.get("text")
    else:
        start, end, label = item
    if not isinstance(label, str | int) or not str(label).strip():
        raise ValueError(f"the span {item!r:.60} needs one label")
    if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end <= len(text)):
        raise ValueError(
            f"a span runs from {start!r:.20} to {end!r:.20} in a text of {len(text):,} characters"
        )
    covered = text[start:end]
    if not covered.strip() or (isinstance(quoted, str) and quoted.strip() != covered.strip()):
        raise ValueError(
            f"characters {start:,} to {end:,} are {covered!r:.60}"
            + (f", not {quoted!r:.60}" if quoted else "")
            + ". Offsets count characters from 0, an emoji as one, and the end is not included"
        )
    start += len(covered) - len(covered.lstrip())
    return Span(start, start + len(covered.strip()), str(label).strip())
