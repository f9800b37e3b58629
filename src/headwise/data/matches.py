"""What a dual encoder learns from and is scored on: sentences, pairs, or images and captions."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import exists
from typing import Any, NamedTuple

import numpy as np

from headwise import console
from headwise.data.columns import matching_columns
from headwise.data.corpus import as_table
from headwise.data.examples import Examples, labelled
from headwise.data.parallel import aligned, unnested
from headwise.data.picture_columns import holds_pictures
from headwise.data.reading import Options, is_plain, paths_in, read_lines, read_tables, suffix_of
from headwise.errors import InputError, listing


class Matches(NamedTuple):
    rows: Examples  # each label is the text that belongs to the row, or the row's own
    columns: list[str]

    @property
    def paired(self) -> bool:
        return len(self.columns) == 2


def captioned(name: str, template: str) -> str:
    if "{}" not in template:
        raise InputError(f"--template is {template!r}; it needs {{}} where the name goes.")
    return template.replace("{}", name.replace("_", " "))


def read_matches(
    data: Any,
    options: Options,
    text: Sequence[str] | None,
    template: str | None = None,
    usual: Sequence[str] | None = None,
) -> Matches:
    """Two plain files are aligned line by line, and one has a sentence in each line.
    `usual` are the columns to take, in that order, if none are named and the table has them."""
    if not all(map(exists, paths_in(data))):
        data = as_table(data)
    paths = paths_in(data)
    plain = bool(paths) and all(is_plain(p) and suffix_of(p) != ".zip" for p in paths) and not text
    if plain and len(paths) == 2:
        tables = [aligned(paths, options)]
    else:
        read = read_lines if plain else read_tables
        tables = [*map(unnested, read(data, replace(options, names=tuple(text or ()))))]
    if not text and usual and tables[0].named and tables[0].columns.keys() >= {*usual}:
        text = usual
    columns = matching_columns(tables[0], text)
    if len(columns) == 1:
        if holds_pictures(tables[0], columns[0]):
            raise InputError(f"{tables[0].source} has images, and no captions or class folders.")
        every = [text for table in tables for text in table.texts(columns[0])]
        kept = np.flatnonzero([bool(text.strip()) for text in every])
        rows = Examples(every, every, np.arange(1, len(every) + 1), len(every)).take(kept)
        console.say(f"Read {console.plural(len(rows), 'sentence')} from {listing(columns)}.")
        return Matches(rows, columns)
    images = holds_pictures(tables[0], columns[0])
    rows = labelled(tables, columns[:1], columns[1:], "translate", images=images)
    if template is not None:
        rows = replace(rows, labels=[captioned(name, template) for name in rows.labels])
    sides = tables[0].source if plain and len(paths) == 2 else " and ".join(map(repr, columns))
    console.say(f"Read {console.plural(len(rows), 'pair')} from {sides}.")
    return Matches(rows, columns)
