"""Rows of cells, from a sheet or a delimited file, to a table: header, repairs and footer."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from headwise import console
from headwise.data.formats.contents import (
    Column,
    columns_of,
    commonest,
    holds_usual_name,
    is_number,
)
from headwise.data.formats.header import Rows, UnclearHeader, continues_header, find_header
from headwise.data.formats.source import Source
from headwise.data.table import Table, cell_text, check_width, in_chunks, unique_names
from headwise.errors import InputError, listing

Record = tuple[int, list[Any]]  # the line that a row starts on, and its cells

_HEAD_ROWS = 1000
_HEAD_CELLS = 100_000
_HEAD_CHARACTERS = 1_000_000
_MAX_FOOTER_ROWS = 10
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|[合总小共總][计計]|汇总)"
    r"( rows| count)?[\s:：\d]*[条行个]?"
    r"|共\s*\d+\s*[条行].{0,3}|\(?\d+ (rows?|records?)( \w+)?\)?|```",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    names: list[str]
    header: list[str]  # as written; empty if there is none
    first_line: int  # of the data
    columns: list[Column]
    notes: list[str]

    def is_total(self, cells: list[Any]) -> bool:
        first, *others = [text for text in trimmed(cells) if text] or [""]
        if len(self.names) == 1 or not _TOTAL.fullmatch(first):
            return False
        # "total" may also be somebody's text, with a number for its label.
        pairs = zip(self.columns, trimmed(cells), strict=False)
        labelled = any(column.repeats and column.values[text] > 1 for column, text in pairs)
        return all(map(is_number, others)) and not labelled


def trimmed(cells: list[Any]) -> list[str]:
    texts = [cell_text(cell).strip() for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def head_of(records: Iterable[Record]) -> list[Record]:
    """Enough of the first records to tell what the columns hold."""
    head, cells, characters = [], 0, 0
    for record in records:
        head.append(record)
        cells += len(record[1])
        characters += sum(len(cell) for cell in record[1] if isinstance(cell, str))
        large = cells > _HEAD_CELLS or characters > _HEAD_CHARACTERS
        if len(head) >= (50 if large else _HEAD_ROWS):
            break
    return head


def find_layout(source: Source, head: list[Record]) -> Layout:
    rows = [trimmed(cells) for _, cells in head]
    if not any(rows):
        raise InputError(f"{source.name} is empty.")
    check_width(source.name, max(map(len, rows)))
    try:
        at = find_header(rows, source.options)
    except UnclearHeader as unclear:
        raise source.error(
            head[unclear.args[0]][0],
            f"cannot tell whether {listing(rows[unclear.args[0]])} is a header or a row. "
            "Say which with --header or --no-header.",
        ) from None
    if at is None:
        return _unnamed_layout(source, head, rows)
    header, end, notes = rows[at], at + 1, []
    if above := [row for row in rows[:at] if row]:
        title = listing([next(filter(None, above[0]))])
        notes.append(f"skipped {console.plural(len(above), 'line')} above the header ({title})")
    names = header
    if continues_header(rows, at):
        notes.append(f"line {head[end][0]} is part of the header")
        pairs = list(zip_longest(header, rows[end], fillvalue=""))
        if len({*header} - {""}) < len(pairs) - (not header[0]):  # one name spans several columns
            names = [lower or upper for upper, lower in pairs]
        end += 1
    body = [row for row in rows[end:] if row and row != header]
    width = _named_width(len(names), len(head[at][1]), body)
    names = names + [""] * (width - len(names))
    if not names[0] and "index" not in names:
        names[0] = "index"
    columns = columns_of([row for row in body if len(row) <= width], width)
    known = any(name in source.options.names or holds_usual_name(name) for name in names)
    if not (known or source.options.header or any(c.repeats or c.is_numeric for c in columns)):
        notes.append(f"took {listing(header, 4)} for the header (--no-header overrules)")
    first_line = head[end][0] if end < len(head) else head[-1][0] + 1
    return Layout(unique_names(source.name, names), header, first_line, columns, notes)


def _named_width(named: int, written: int, body: Rows) -> int:
    """Cells under a blank heading are a column if most rows have them, or if none was pushed."""
    longer = [row for row in body if len(row) > named]
    if not longer or written <= named:
        return named
    last = Column(row[-1] for row in body if len(row) == named)
    in_place = not last.is_prose and all(last.knows(row[named - 1]) for row in longer)
    if in_place or len(longer) > 0.8 * len(body):
        return min(written, max(map(len, longer)))
    return named


def _unnamed_layout(source: Source, head: list[Record], rows: Rows) -> Layout:
    body = [row for row in rows if row]
    width = commonest(map(len, body))
    written = [len(cells) for _, cells in head if cells]
    if min(written) == max(written):  # nothing was pushed aside, so a sparse last column is one
        width = max(map(len, body))
    elif min(map(len, body)) > 1 and _has_labels_at_an_end(body):
        width = min(width, *written)
    start = 0
    if width > 1 and [] in rows[:10] and all(len(row) == 1 for row in rows[: rows.index([])]):
        start = rows.index([])
    elif width > 1 and len(head) > 2 and len(head[0][1]) == 1:
        start = 1
    notes = [] if source.options.header is False else ["found no header (--header overrules)"]
    if any(rows[:start]):
        notes.append(f"skipped the title {listing(rows[0])}")
    columns = columns_of([row for row in rows[start:] if 0 < len(row) <= width], width)
    return Layout(unique_names(source.name, [""] * width), [], head[start][0], columns, notes)


def _has_labels_at_an_end(body: Rows) -> bool:
    ends = (Column(row[end] for row in body) for end in (0, -1))
    return any(column.repeats and not column.is_prose for column in ends)


def grid_chunks(
    source: Source, layout: Layout, records: Iterable[Record], separator: str = ","
) -> Iterator[Table]:
    source.notes += layout.notes
    rows = _data_rows(source, layout, records, separator)
    for chunk in in_chunks(source.name, layout.names, rows):
        yield replace(chunk, named=bool(layout.header))


def _data_rows(
    source: Source, layout: Layout, records: Iterable[Record], separator: str
) -> Iterator[list[Any]]:
    width, first_name, gap = len(layout.names), layout.header[:1], False
    footer: list[Record] = []  # held back until a row after them shows that they are not one
    for line, cells in records:
        if line < layout.first_line:
            continue
        first = cell_text(cells[0]).strip() if len(cells) == width else ""
        if first and first not in first_name and not footer and not _TOTAL.fullmatch(first):
            gap = False  # nearly every row is settled by its first cell
        elif width > 1:
            texts = trimmed(cells)
            if not texts:
                gap = True
                continue
            if texts == layout.header:
                source.repaired(line, "left out {} repeating the header")
                continue
            is_remark = len(cells) == 1 and (gap or bool(footer))
            gap = False
            if (is_remark or layout.is_total(cells)) and len(footer) < _MAX_FOOTER_ROWS:
                footer.append((line, cells))
                continue
            while footer:
                yield _fitted(source, layout, *footer.pop(0), separator)
        yield cells if len(cells) == width else _fitted(source, layout, line, cells, separator)
    for line, _ in footer:
        source.repaired(line, "left out {} of totals or remarks below the table")


def _fitted(source: Source, layout: Layout, line: int, cells: list[Any], sep: str) -> list[Any]:
    """The row with one cell for each column."""
    width, texts = len(layout.names), [cell_text(cell) for cell in cells]
    filled = len(trimmed(cells))
    if len(cells) < width:
        if not cells or all(column.blanks > 1 for column in layout.columns[len(cells) :]):
            return cells + [""] * (width - len(cells))  # some programs drop blanks at a row's end
    elif filled <= width:
        return cells[:width]
    elif len(places := _split_columns(layout, texts[:filled])) == 1:
        start, end = places[0], places[0] + filled - width + 1
        name = layout.names[start]
        source.repaired(line, f"rejoined the column {name!r} in {{}} where {sep!r} had split it")
        return [*cells[:start], sep.join(texts[start:end]), *cells[end:filled]]
    where = "the header has" if layout.header else "other rows have"
    raise source.error(
        line,
        f"{console.plural(filled if filled > width else len(cells), 'cell')} where {where} "
        f"{width} ({listing(texts, 4)}). Every column needs a name, every opening quote a closing "
        f"one, and a text with {sep!r} or a line break needs quotes.",
    )


def _split_columns(layout: Layout, texts: list[str]) -> list[int]:
    """The text columns that could have been split to give a row this long."""
    columns, extra = layout.columns, len(texts) - len(layout.columns)
    if len(columns) == 1:
        return [0]

    def explains(at: int) -> bool:
        before, after = columns[:at], columns[at + 1 :]
        others = zip(before + after, texts[:at] + texts[at + extra + 1 :], strict=True)
        # A label among the pieces means that it was a list of labels that was split.
        beside = [column for column in before[-1:] + after[:1] if not column.is_numeric]
        pieces = texts[at : at + extra + 1]
        took_label = any(column.knows(piece) for column in beside for piece in pieces)
        return all(column.could_hold(text) for column, text in others) and not took_label

    return [at for at, column in enumerate(columns) if column.is_prose and explains(at)]
