"""The user's files, read and divided into what trains, what chooses and what is scored."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from headwise import console
from headwise.data.columns import label_column, text_column
from headwise.data.examples import Examples, Rows, fingerprint, labelled, spelling_key
from headwise.data.reading import read_tables
from headwise.data.splitting import CROSS_VALIDATE_BELOW, folds, hold_out, holdout_size
from headwise.errors import InputError, listing
from headwise.runtime.codec import label_ids
from headwise.runtime.folder import Columns
from headwise.runtime.splits import SplitRecord
from headwise.spec.settings import Settings

MOST_CLASSES = 5000


@dataclass(frozen=True)
class Dataset:
    """Without `validation`, `folds` of the training rows take its place; without `test`, they
    give the score too."""

    columns: Columns
    labels: list[str]
    train: Examples
    validation: Examples | None
    test: Examples | None
    folds: list[tuple[Rows, Rows]]
    test_is_given: bool
    fingerprint: str

    @property
    def class_rows(self) -> Rows:
        return np.bincount(label_ids(self.train.labels, self.labels), minlength=len(self.labels))

    @property
    def record(self) -> SplitRecord:
        sides = (self.train, self.validation, self.test)
        return SplitRecord(*(side.hashes if side else np.empty(0, np.uint64) for side in sides))


def prepare(data: Any, validation_data: Any, test_data: Any, settings: Settings) -> Dataset:
    tables = read_tables(data, settings.encoding)
    text = text_column(tables[0], settings.text, settings.label)
    label = label_column(tables[0], settings.label, text)
    train = labelled(tables, text, label)
    validation, test = (
        None if given is None else labelled(read_tables(given, settings.encoding), text, label)
        for given in (validation_data, test_data)
    )
    identity = fingerprint([train, validation, test])
    rarest_first = reversed(Counter(train.labels).most_common())
    train = train.spelled_as({spelling_key(name): name for name, _ in rarest_first}.values())
    labels = _class_names(train, label)
    console.say(
        f"Read {console.plural(train.rows_read, 'row')}: text from the column {text!r}, "
        f"and {len(labels):,} classes from {label!r}."
    )
    if lonely := [name for name, rows in sorted(Counter(train.labels).items()) if rows == 1]:
        console.warn(f"Classes with a single row are kept, but hard to learn: {listing(lonely)}.")

    if validation is not None:
        validation = _known_classes(
            _without(validation.spelled_as(labels), [train], "--validation"), labels
        )
    if test is not None:
        test = _without(test.spelled_as(labels), [train, validation], "--test")
    distinct = len(np.unique(train.hashes))
    if distinct < 2:
        raise InputError(f"Every row has the same text in the column {text!r}.")
    parts: list[tuple[Rows, Rows]] = []
    if validation is None and distinct < CROSS_VALIDATE_BELOW and settings.holdout is None:
        parts = folds(train.hashes, label_ids(train.labels, labels), settings.seed)
        console.say(f"Too few rows to hold any out, so {len(parts)} folds take turns.")
    else:
        wanted = (validation is None) + (test is None)
        size = holdout_size(len(train), max(wanted, 1), settings.holdout)
        if test is None:
            train, test = _divide(train, labels, size, settings.seed)
        if validation is None:
            train, validation = _divide(train, labels, size, settings.seed)
        console.say(
            f"{len(train):,} rows train, {len(validation):,} choose the model, "
            f"and {len(test):,} are kept for the score."
        )
        if unvalidated := sorted({*labels} - {*validation.labels}):
            console.warn(f"Classes with no validation row still train: {listing(unvalidated)}.")
    columns = Columns(text=[text], label=label)
    return Dataset(columns, labels, train, validation, test, parts, test_data is not None, identity)


def _class_names(examples: Examples, column: str) -> list[str]:
    names = sorted({*examples.labels}, key=int if examples.label_type == "integer" else str)
    if len(names) == 1:
        raise InputError(
            f"Every row has the label {names[0]!r} in the column {column!r}; "
            "a classifier needs at least two classes."
        )
    if len(names) > MOST_CLASSES or (len(examples) > 20 and len(names) > 0.9 * len(examples)):
        raise InputError(
            f"The column {column!r} has {len(names):,} different values in {len(examples):,} "
            f"rows. Classes must repeat, and there may be {MOST_CLASSES:,} at most. If another "
            "column holds the labels, name it with --label."
        )
    known = {*names}
    if joined := [
        n for n in names if len(parts := re.split(r"\s*[|;,]\s*", n)) > 1 and known >= {*parts}
    ]:
        console.warn(
            f"A row has one class, so each of these is a class of its own: {listing(joined, 3)}."
        )
    return names


def _divide(
    examples: Examples, labels: list[str], size: int, seed: int
) -> tuple[Examples, Examples]:
    staying, held = hold_out(examples.hashes, label_ids(examples.labels, labels), size, seed)
    if not len(held):
        raise InputError(
            f"Cannot hold out any of {len(examples):,} rows. Give both --validation and --test, "
            "or a larger --holdout; or give neither, and a small file is cross-validated."
        )
    return examples.take(staying), examples.take(held)


def _without(examples: Examples, earlier: list[Examples | None], flag: str) -> Examples:
    seen = np.isin(examples.hashes, np.concatenate([side.hashes for side in earlier if side]))
    place = "the training data" if len(earlier) == 1 else "the training or validation data"
    if seen.all():
        raise InputError(f"Every text in {flag} is also in {place}.")
    if seen.any():
        rows = console.plural(int(seen.sum()), "row")
        console.warn(f"Left out {rows} of {flag} whose text is also in {place}.")
    return examples.take(np.flatnonzero(~seen))


def _known_classes(validation: Examples, labels: list[str]) -> Examples:
    known = label_ids(validation.labels, labels) >= 0
    if not known.all():
        unknown = listing(sorted({*validation.labels} - {*labels}))
        if not known.any():
            raise InputError(f"No label in --validation is in the training data: {unknown}.")
        console.warn(f"Left out rows of --validation with labels that never train: {unknown}.")
    return validation.take(np.flatnonzero(known))
