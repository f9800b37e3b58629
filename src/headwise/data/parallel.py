"""Sources with their targets: from a table, or from two files that are aligned line by line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from headwise.data.columns import source_and_target
from headwise.data.examples import Examples, labelled
from headwise.data.reading import Options, is_plain, known_format, paths_in, read_tables, suffix_of
from headwise.data.table import Table, from_object
from headwise.errors import InputError


class Parallel(NamedTuple):
    rows: Examples  # each label is a target text
    text: str
    label: str
    tables: list[Table]
    sides: str  # where they came from, for people


def aligned(paths: Sequence[Any], options: Options) -> Table:
    tables = read_tables(paths, replace(options, lines=True))
    sources, targets = (table.cells("text") for table in tables)
    for lines in (sources, targets):  # an editor may have left empty lines at the end of one
        while len(lines) > min(len(sources), len(targets)) and not lines[-1].strip():
            lines.pop()
    if len(sources) != len(targets):
        raise InputError(
            f"{paths[0]} has {len(sources):,} lines and {paths[1]} has {len(targets):,}. "
            "Aligned files need one line for each pair."
        )
    return Table(f"{paths[0]} and {paths[1]}", {"source": sources, "target": targets})


def unnested(table: Table) -> Table:
    """Data sets on the hub hold each pair as {"translation": {"de": ..., "en": ...}}."""
    cells = table.cells("translation") if "translation" in table.columns else []
    nested = cells and all(isinstance(cell, dict) for cell in cells)
    return from_object(cells, source=table.source) if nested else table


def read_parallel(
    data: Any,
    options: Options,
    text: Sequence[str] | None,
    label: Sequence[str] | None,
    usual: tuple[str, str] | None = None,
) -> Parallel:
    """`usual` are the columns to take where none are named, if the table has them."""
    if len(text or ()) > 1 or len(label or ()) > 1:
        raise InputError("A translation has one source (--text) and one target (--label).")
    paths = paths_in(data)
    if len(paths) == 2 and all(map(is_plain, paths)):
        tables, names = [aligned(paths, options)], ("source", "target")
        origins = [str(path) for path in paths]
    else:
        if len(paths) == 1 and suffix_of(paths[0]) and not known_format(paths[0]):
            raise InputError(f"{paths[0]} is one side. Give the sources' file, then the targets'.")
        tables = read_tables(data, replace(options, names=(*(text or ()), *(label or ()))))
        tables = [*map(unnested, tables)]
        if usual and not (text or label) and tables[0].columns.keys() >= {*usual}:
            names = usual
        else:
            names = source_and_target(tables[0], text, label)
        origins = [*map(repr, names)]
    sides = f"sources from {origins[0]}, and targets from {origins[1]}"
    return Parallel(labelled(tables, names[:1], names[1:], "translate"), *names, tables, sides)
