"""CoNLL: a word and its tag on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterator
from itertools import islice

from headwise.data.formats.source import Source
from headwise.data.table import Table, in_chunks
from headwise.errors import InputError

_TAG = re.compile(r"[OBI]|[BIESLUM][-_]\S+")
_COMMENT = re.compile(r"# ?\w[\w .]* ?[=:] ?|# [^\t]* ")
_SAMPLE_LINES = 1000


def looks_like_conll(source: Source) -> bool:
    rows = _first_rows(source)
    tags = [row[-1] for row in rows if len(row) > 1 and " " not in row[0].strip()]
    tags = [tag for tag in tags if _TAG.fullmatch(tag)]
    if len(tags) <= 0.9 * len(rows) or not _TAG.fullmatch(rows[0][-1]):
        return False
    # Grades and vitamins end a few lines in the same way, but not lines of one length.
    aligned = sum(len(row) == len(rows[0]) for row in rows) > 0.9 * len(rows)
    return aligned and len(rows) > 1 and any(tag == "O" or len(tag) > 1 for tag in tags)


def conll_chunks(source: Source) -> Iterator[Table]:
    if not (rows := _first_rows(source)):
        raise InputError(f"{source.name} is empty.")
    tagged = 2 * sum(len(row) > 1 for row in rows) >= len(rows)
    names = ["tokens", "tags"] if tagged else ["tokens"]
    return in_chunks(source.name, names, _sentences(source, tagged))


def _first_rows(source: Source) -> list[list[str]]:
    return [fields for _, fields in islice(_fields(source), _SAMPLE_LINES) if fields]


def _fields(source: Source) -> Iterator[tuple[int, list[str]]]:
    """Each line's fields: none for a line between sentences."""
    starting = True
    for number, line in source.lines():
        source.check_cell(number, len(line))
        # Only tabs and plain spaces separate: any other white space may be in a word.
        line = line.rstrip(" \t")
        fields = line.split("\t") if "\t" in line else re.split(" +", line.lstrip(" "))
        if len(fields) == 1 and line.startswith(" ") and _TAG.fullmatch(fields[0]):
            fields.insert(0, " ")  # text tagged character by character has spaces as words
        if not line.strip() or fields[0] == "-DOCSTART-":
            starting = True
            yield number, []
        elif not (starting and _COMMENT.match(line) and not _TAG.fullmatch(fields[-1])):
            starting = False
            yield number, fields


def _sentences(source: Source, tagged: bool) -> Iterator[tuple[list[str], list[str]]]:
    words: list[str] = []
    tags: list[str] = []
    for number, fields in _fields(source):
        if fields:
            if tagged and len(fields) < 2:
                raise source.error(number, f"{fields[0][:60]!r} needs both a word and a tag.")
            words.append(fields[0] if tagged else " ".join(fields))
            tags.append(fields[-1].strip())
        elif words:
            yield words, tags
            words, tags = [], []
    if words:
        yield words, tags
