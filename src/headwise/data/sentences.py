"""Divides a text where a translator can take it apart."""

import regex

from headwise.data.texts import TAKES_NO_SPACE

_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Sr|Jr|Nr|No|vs|etc|bzw|ca|Mt|Inc|Fig"
_GAP = regex.compile(
    r"((?<!\s)\s*\n\s*"
    rf"|(?<=[.!?…؟।][\"'»”“)]?)(?<!\b(?:\p{{L}}|\d{{1,2}}|{_TITLES})\.)\s++(?!\p{{Ll}})"
    r"|(?<=[。！？][”’」』）]?)(?![。！？”’」』）])\s*+(?=\S))"
)


def sentences(text: str) -> list[str]:
    """The sentences, and between each two the white space that parted them. A full stop ends none
    after an initial, a small number or a usual title, nor before a small letter."""
    return list(_GAP.split(text.strip()))


def halves(sentence: str) -> list[str]:
    """The same form for one that is too long: at the comma or else the space nearest its middle."""
    middle = len(sentence) // 2
    for pattern in (r"(?<=[,;:])\s+|(?<=[，；：、])", r"\s+"):
        gaps = (gap.span() for gap in regex.finditer(pattern, sentence))
        if near := [span for span in gaps if abs(span[0] - middle) < middle / 2]:
            start, end = min(near, key=lambda span: abs(span[0] - middle))
            return [sentence[:start], sentence[start:end], sentence[end:]]
    return [sentence[:middle], "", sentence[middle:]]


def rejoined(before: str, gap: str, after: str) -> str:
    """What goes between two translated pieces. Line breaks stay; spaces follow the new language."""
    if "\n" in gap:
        return gap
    return "" if TAKES_NO_SPACE.search(before[-1:] + after[:1]) else " "
