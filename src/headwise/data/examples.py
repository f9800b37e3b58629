"""Labelled rows, taken from tables."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise import console
from headwise.data.labels import LabelType, as_list, names_in, read_labels, renamed, spelling_key
from headwise.data.picture_columns import read_pictures, readable
from headwise.data.pictures import Picture, are_pictures, pictures_in
from headwise.data.table import Table, cell_text
from headwise.data.texts import from_words, pair
from headwise.errors import InputError, listing
from headwise.spec.settings import TaskName

Rows = NDArray[np.int64]
Hashes = NDArray[np.uint64]
_NUMBER_STRATA = 10


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    labels: list[Any]  # a `Label` for each, of the kind that the task learns
    numbers: Rows  # each one's data row in its source, from 1, counting on through joined files
    rows_read: int
    label_type: LabelType = "text"
    tag_scheme: str | None = None
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)  # "kin", "group" and "time"

    def __len__(self) -> int:
        return len(self.texts)

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(
            self.texts + other.texts,
            self.labels + other.labels,
            np.concatenate([self.numbers, other.numbers + self.rows_read]),
            self.rows_read + other.rows_read,
            self.label_type if self.label_type == other.label_type else "text",
            self.tag_scheme,
            {key: np.append(values, other.extras[key]) for key, values in self.extras.items()},
        )

    def take(self, rows: Rows) -> "Examples":
        texts, labels = [self.texts[i] for i in rows], [self.labels[i] for i in rows]
        extras = {key: values[rows] for key, values in self.extras.items()}
        return replace(self, texts=texts, labels=labels, numbers=self.numbers[rows], extras=extras)

    def with_extras(self, **extras: NDArray[Any]) -> "Examples":
        return replace(self, extras=self.extras | extras)

    @property
    def kin(self) -> Hashes:
        """Equal for rows that belong on one side of a split."""
        return self.extras["kin"].astype(np.uint64) if "kin" in self.extras else self.hashes

    def where(self, kept: NDArray[np.bool_]) -> "Examples":
        return self.take(np.flatnonzero(kept))

    @cached_property
    def name_counts(self) -> Counter[str]:
        """How often each class, label or entity type occurs."""
        return Counter(name for label in self.labels for name in names_in(label))

    def spelled_as(self, names: Iterable[str]) -> "Examples":
        """With each label that is none of `names`, but another spelling of one, changed to it."""
        names = set(names)
        by_key = {spelling_key(name): name for name in sorted(names)}
        changes = {
            label: by_key[spelling_key(label)]
            for label in sorted(self.name_counts.keys() - names)
            if spelling_key(label) in by_key
        }
        if not changes:
            return self
        console.warn(f"Read the labels {listing(changes)} as {listing(changes.values())}.")
        return replace(self, labels=[renamed(label, changes) for label in self.labels])

    @cached_property
    def hashes(self) -> Hashes:
        """Equal for equal images, and for texts that differ only in case, spacing or width."""
        if are_pictures(self.texts):
            return np.frombuffer(b"".join(p.look.digest for p in pictures_in(self.texts)), "<u8")
        forms = (" ".join(unicodedata.normalize("NFKC", t).casefold().split()) for t in self.texts)
        digests = b"".join(hashlib.blake2b(form.encode(), digest_size=8).digest() for form in forms)
        return np.frombuffer(digests, "<u8")

    @cached_property
    def strata(self) -> Rows:
        """What a split balances: each row's rarest label, or the tenth that its number is in."""
        if self.labels and isinstance(self.labels[0], float):
            edges = np.quantile(self.labels, np.arange(1, _NUMBER_STRATA) / _NUMBER_STRATA)
            return np.searchsorted(edges, self.labels)
        counts = self.name_counts
        ids = {name: n for n, name in enumerate(sorted(counts))} | {"": len(counts)}
        rarest = (min(names_in(y), key=counts.__getitem__, default="") for y in self.labels)
        return np.fromiter(map(ids.__getitem__, rarest), np.int64, len(self))


def fingerprint(sets: Iterable[Examples | None]) -> str:
    """Changes with any text or label, their order, or the set that a row is in."""
    digest = hashlib.sha256()
    for examples in sets:
        digest.update(b"\xfe")  # these two bytes never occur in UTF-8
        for cell in examples.texts + examples.labels if examples else ():
            content = cell.look.digest if isinstance(cell, Picture) else str(cell).encode()
            digest.update(content + b"\xff")
        for values in examples.extras.values() if examples else ():
            digest.update(values.tobytes())
    return digest.hexdigest()[:32]


def holds_words(table: Table, column: str) -> bool:
    cells = [cell for cell in table.sample(column, 200) if cell_text(cell).strip()]
    return bool(cells) and all(as_list(cell) is not None for cell in cells)


def _words_in(cell: Any) -> list[str]:
    words = as_list(cell)
    return cell_text(cell).split() if words is None else [cell_text(word) for word in words]


def read_texts(
    table: Table, columns: Sequence[str], task: TaskName, images: bool = False
) -> list[str]:
    """What the model reads from each row."""
    if images and (len(columns) > 1 or task == "tag"):
        raise InputError("A model of images reads one column, and gives labels or numbers.")
    if images:
        return list(read_pictures(table, columns[0]))
    if task == "tag" and len(columns) > 1:
        raise InputError(f"A tagger reads one text column, not {listing(columns)}.")
    if task == "tag" and holds_words(table, columns[0]):
        return [from_words(_words_in(cell)) for cell in table.cells(columns[0])]
    fields = [table.texts(name) for name in columns]
    return fields[0] if len(fields) == 1 else list(map(pair, *fields))


def labelled(
    tables: Sequence[Table],
    text: Sequence[str],
    label: Sequence[str],
    task: TaskName,
    known: Collection[str] = (),
    images: bool = False,
) -> Examples:
    """The rows that have both a text and a label. The others are counted in a warning."""
    if both := [name for name in text if name in label]:
        raise InputError(f"The column {listing(both)} cannot be both the text and the label.")
    first, *others = (_from_table(table, text, label, task, known, images) for table in tables)
    return sum(others, first)


def _from_table(
    table: Table,
    text: Sequence[str],
    label: Sequence[str],
    task: TaskName,
    known: Collection[str],
    images: bool,
) -> Examples:
    if not len(table):
        raise InputError(f"{table.source} has no rows.")
    texts = read_texts(table, text, task, images)
    labels: list[Any]
    label_type: LabelType
    if task == "translate":
        labels, label_type, scheme = (
            [t.strip() or None for t in table.texts(label[0])],
            "text",
            None,
        )
    else:
        labels, label_type, scheme = read_labels(table, label, task, texts, known)
    usable = np.ones(len(table), dtype=bool)
    if images:
        usable &= readable(pictures_in(texts), table.source)
    blanks = {
        "text": [not t.strip() for t in texts],
        "target" if task == "translate" else "label": [y is None for y in labels],
    }
    for role, is_blank in blanks.items():
        blank = usable & np.array(is_blank)
        usable &= ~blank
        if not usable.any():
            raise InputError(
                f"No row of {table.source} has both a {listing(text)} and a {listing(label)}."
            )
        if blank.any():
            console.warn(
                f"{table.source}: left out {console.plural(int(blank.sum()), 'row')} with a blank "
                f"{role} (data rows {listing((np.flatnonzero(blank) + 1).tolist(), 5)})."
            )
    numbers = np.arange(1, len(table) + 1)
    return Examples(texts, labels, numbers, len(table), label_type, scheme).where(usable)
