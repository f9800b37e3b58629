"""Labelled rows, taken from tables."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from headwise import console
from headwise.data.table import Table
from headwise.errors import InputError, listing

Rows = NDArray[np.int64]
Hashes = NDArray[np.uint64]
LabelType = Literal["text", "integer", "boolean"]


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    labels: list[str]
    numbers: Rows  # each one's data row in its source, from 1, counting on through joined files
    rows_read: int
    label_type: LabelType = "text"

    def __len__(self) -> int:
        return len(self.texts)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            self.texts + other.texts,
            self.labels + other.labels,
            np.concatenate([self.numbers, other.numbers + self.rows_read]),
            self.rows_read + other.rows_read,
            self.label_type if self.label_type == other.label_type else "text",
        )

    def take(self, rows: Rows) -> "Examples":
        texts, labels = [self.texts[i] for i in rows], [self.labels[i] for i in rows]
        return Examples(texts, labels, self.numbers[rows], self.rows_read, self.label_type)

    def spelled_as(self, names: Iterable[str]) -> "Examples":
        """With each label that is none of `names`, but another spelling of one, changed to it."""
        names = set(names)
        by_key = {spelling_key(name): name for name in sorted(names)}
        changes = {
            label: by_key[spelling_key(label)]
            for label in sorted({*self.labels} - names)
            if spelling_key(label) in by_key
        }
        if not changes:
            return self
        console.warn(f"Read the labels {listing(changes)} as {listing(changes.values())}.")
        return replace(self, labels=[changes.get(label, label) for label in self.labels])

    @cached_property
    def hashes(self) -> Hashes:
        """Equal for texts that differ only in case, spacing or character width."""
        forms = (" ".join(unicodedata.normalize("NFKC", t).casefold().split()) for t in self.texts)
        digests = b"".join(hashlib.blake2b(form.encode(), digest_size=8).digest() for form in forms)
        return np.frombuffer(digests, "<u8")


def spelling_key(label: str) -> str:
    """Equal for "Spam" and "spam", and for "1" and pandas' "1.0". "A" and "a" may be grades."""
    if re.fullmatch(r"-?\d+\.0", label):
        return label.removesuffix(".0")
    return label.casefold() if len(label) > 1 else label


def fingerprint(sets: Iterable[Examples | None]) -> str:
    """Changes with any text or label, their order, or the set that a row is in."""
    digest = hashlib.sha256()
    for examples in sets:
        digest.update(b"\xfe")  # these two bytes never occur in UTF-8
        for cell in examples.texts + examples.labels if examples else ():
            digest.update(cell.encode() + b"\xff")
    return digest.hexdigest()[:32]


def labelled(tables: Sequence[Table], text: str, label: str) -> Examples:
    """The rows that have both a text and a label. The others are counted in a warning."""
    if text == label:
        raise InputError(f"The column {text!r} cannot be both the text and the label.")
    first, *others = (_from_table(table, text, label) for table in tables)
    return sum(others, first)


def _from_table(table: Table, text: str, label: str) -> Examples:
    texts, labels = table.texts(text), [cell.strip() for cell in table.texts(label)]
    if not texts:
        raise InputError(f"{table.source} has no rows.")
    if label in labels and label.lower() != "text":
        row = labels.index(label)
        if texts[row] == text:
            raise InputError(f"{table.source}, data row {row + 1}: the header is repeated here.")
        if label.lower() not in ("label", "category", "class"):
            raise InputError(
                f"{table.source} seems to have no header: {label!r} in its first line is also a "
                "label. Add a first line that names the columns, such as text and label."
            )
    usable = np.ones(len(table), dtype=bool)
    for role, cells in (("text", texts), ("label", labels)):
        blank = usable & np.array([not cell.strip() for cell in cells])
        usable &= ~blank
        if not usable.any():
            raise InputError(f"No row of {table.source} has both a {text!r} and a {label!r}.")
        if blank.any():
            console.warn(
                f"{table.source}: left out {console.plural(int(blank.sum()), 'row')} with a blank "
                f"{role} (data rows {listing((np.flatnonzero(blank) + 1).tolist(), 5)})."
            )
    rows = np.flatnonzero(usable)
    cells_written = [table.columns[label][row] for row in rows]
    label_type: LabelType = "text"
    if all(isinstance(cell, bool) for cell in cells_written):
        label_type = "boolean"
    elif all(_is_whole_number(cell) for cell in cells_written):
        label_type = "integer"
    return Examples(texts, labels, np.arange(1, len(table) + 1), len(table), label_type).take(rows)


def _is_whole_number(cell: object) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool) and cell % 1 == 0
