"""CSV and TSV files, and text files that may be such a table or just lines."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from headwise.data.csv_cells import unescape
from headwise.data.formats.bulk import read_in_bulk
from headwise.data.formats.contents import Column, commonest, holds_usual_name, is_sentence
from headwise.data.formats.dialect import SEPARATORS, Dialect, find_dialect, records
from headwise.data.formats.grid import Record, find_layout, grid_chunks, head_of, trimmed
from headwise.data.formats.header import MAX_TITLE_ROWS
from headwise.data.formats.source import BLOCK_BYTES, Source
from headwise.data.table import Table, in_chunks

_ONE_COLUMN = Dialect("\x1f")  # a separator that texts do not hold


def delimited_chunks(source: Source, usual: str | None, whole: bool) -> Iterator[Table]:
    """`usual` is the separator that the file's name promises; without one it may be plain lines.

    With `whole` the caller keeps every row, so one chunk may hold them all.
    """
    dialect = find_dialect(source, usual or "\t")
    head = _head(source, dialect, [])
    is_blank = not any(trimmed(cells) for _, cells in head)
    if (usual and is_blank) or _is_table(source, head, dialect, promised=usual is not None):
        layout = find_layout(source, head)
        if (mended := _head(source, dialect, layout.columns)) != head:
            layout = find_layout(source, mended)
    elif usual or source.options.header:
        if any(len(cells) > 1 for _, cells in head):
            source.notes.append("read as one column of text")
        dialect = _ONE_COLUMN
        layout = find_layout(source, _head(source, dialect, []))
    else:
        yield from line_chunks(source)
        return
    if dialect.separator != usual and len(layout.names) > 1:
        separator = SEPARATORS.get(dialect.separator, repr(dialect.separator))
        source.notes.append(f"separated by {separator}")
    if dialect.quote == "'":
        source.notes.append("quoted with '")
    from_csv = usual == "," or dialect.separator == ","
    if from_csv:
        layout = replace(layout, names=[unescape(name) for name in layout.names])
    large = whole and source.path.stat().st_size > BLOCK_BYTES
    if large and (table := read_in_bulk(source, dialect, layout)):
        source.notes += layout.notes
        yield replace(table, from_csv=from_csv)
        return
    stray = partial(source.repaired, what="kept an unbalanced quote as part of the text in {}")
    with source.open() as file:
        rows = records(source, file, dialect, layout.columns, stray)
        for chunk in grid_chunks(source, layout, rows, dialect.separator):
            yield replace(chunk, from_csv=from_csv)


def _head(source: Source, dialect: Dialect, columns: list[Column]) -> list[Record]:
    with source.open() as file:
        return head_of(records(source, file, dialect, columns))


def _is_table(source: Source, head: list[Record], dialect: Dialect, promised: bool) -> bool:
    """Whether there are several columns, and not just sentences that hold the separator."""
    written = [cells for _, cells in head if trimmed(cells)]
    for at, row in enumerate(map(trimmed, written[:MAX_TITLE_ROWS])):
        known = sum(cell in source.options.names or holds_usual_name(cell) for cell in row)
        if known > 1 or (known and at == 0 and not any(map(is_sentence, row))):
            if len(row) > 1 or len(written[at]) > 1:
                return True
            if not any(sum(map(holds_usual_name, cells)) > 1 for cells in written[1:3]):
                return False
    split = [cells for cells in written if len(cells) > 1]
    if not split or len(split) < 0.7 * len(written):
        return False
    ends = [Column(cells[end].strip() for cells in split) for end in (0, -1)]
    labelled = any(map(_holds_labels, ends))
    width = commonest(map(len, split))
    regular = sum(len(cells) == width for cells in split) >= 0.9 * len(split)
    if dialect.separator == "\t":
        return (promised or regular) and any(len(trimmed(cells)) > 1 for cells in split)
    if dialect.spaced:  # as in prose
        return promised and regular and any(c.repeats and not c.is_prose for c in ends)
    if promised:
        return regular or labelled or not any(map(is_sentence, split[0]))
    return labelled and len(split) >= 0.95 * len(written) and len(split) > 2


def _holds_labels(column: Column) -> bool:
    codes = all(value.isascii() and " " not in value for value in column.values)
    return column.is_numeric or (not column.is_prose and (column.repeats or codes))


def line_chunks(source: Source) -> Iterator[Table]:
    def rows() -> Iterator[list[str]]:
        for number, line in source.lines():
            source.check_cell(number, len(line))
            yield [line]

    return in_chunks(source.name, ["text"], rows())
