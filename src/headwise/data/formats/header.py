"""Finds the header among a file's first rows, or that there is none.

Rows here are lists of text without outer spaces or blank cells at the end: a blank row is empty.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from headwise.data.formats.contents import (
    Column,
    columns_of,
    commonest,
    holds_usual_name,
    is_number,
    is_sentence,
    is_usual_name,
)
from headwise.data.formats.source import Options
from headwise.data.pictures import is_image_name

MAX_TITLE_ROWS = 30

Rows = Sequence[list[str]]


class UnclearHeader(Exception):
    """The first row is as likely to be names as data."""


@dataclass(frozen=True)
class _Clues:
    """How one row compares with those below it."""

    expected: int  # names that the user or the model gave
    usual: int  # names such as `label`
    alike: int  # cells that recur below, or numbers above numbers
    unlike: int  # words above numbers or paths
    wordy: bool  # holds what reads as a text, not as a name
    hinted: bool  # holds a name such as `review_text`
    distinct: int

    @property
    def is_header(self) -> bool:
        if self.expected or (self.usual and not (self.wordy and self.alike)):
            return True
        if self.alike:
            return self.unlike > self.alike and not self.wordy
        return bool(self.unlike) or self.hinted or not self.wordy


def _clues(rows: Rows, at: int, expected: Sequence[str]) -> tuple[_Clues, list[Column]]:
    row = rows[at]
    below = [other for other in rows[at + 1 :] if other and other != row]
    columns = columns_of(below, len(row))
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=True) if cell]
    fresh = {cell for cell, column in pairs if column.values[cell] < 2}
    wordy = any(_reads_as_text(cell, column) for cell, column in pairs)
    numbered = len(row) > 1 and [c for c in row if c] == [str(n) for n in range(len(pairs))]
    alike = sum(_is_alike(cell, column) for cell, column in pairs)
    if not alike and len(row) > 1:  # in a row that spilled, only the last cell is in its place
        alike = _is_alike(row[-1], Column(other[-1] for other in below))
    clues = _Clues(
        expected=len({*expected} & ({*row} if {*expected} <= {*row} else fresh)),
        # pandas numbers the columns of a table that has no names.
        usual=sum(map(is_usual_name, fresh)) + (numbered and any(c.is_prose for c in columns)),
        alike=alike,
        unlike=sum(_is_unlike(cell, column) for cell, column in pairs),
        wordy=wordy,
        hinted=any(map(holds_usual_name, fresh)),
        distinct=len({cell for cell, _ in pairs}) + (not row[0]),  # an index has no name
    )
    return clues, columns


def _is_alike(cell: str, column: Column) -> bool:
    both_paths = column.is_of_images and is_image_name(cell)
    return cell in column.values or (column.is_numeric and is_number(cell)) or both_paths


def _is_unlike(cell: str, column: Column) -> bool:
    above_paths = column.is_of_images and not is_image_name(cell)
    return (column.is_numeric and not is_number(cell)) or above_paths


def _reads_as_text(cell: str, column: Column) -> bool:
    if is_sentence(cell):
        return True
    several_words = " " in cell or (not cell.isascii() and len(cell) > 4)
    same_script = any(value.isascii() == cell.isascii() for value in column.values)
    as_long = len(cell) > 0.6 * column.usual_length
    return several_words and column.is_prose and same_script and as_long


def find_header(rows: Rows, options: Options) -> int | None:
    """The header's place in `rows`, which are not all blank."""
    if options.header is False:
        return None
    filled = [at for at, row in enumerate(rows) if row]
    width = commonest(len(rows[at]) for at in filled)
    ranks: dict[int, tuple[int, ...]] = {}
    data_rows, first_full = 0, None
    for at in filled[:MAX_TITLE_ROWS]:
        clues, columns = _clues(rows, at, options.names)
        known = bool(clues.expected or clues.usual)
        full = clues.distinct > 1 and 2 * clues.distinct > width
        if first_full is None and (full or width == 1):
            first_full = at, clues, columns
        apart = at == filled[0] or not rows[at - 1] or len(rows[at - 1]) < len(rows[at])
        if clues.is_header and (full or known) and (not data_rows or (known and apart)):
            if full or at == filled[0] or (width == 1 and not rows[at - 1]):
                joined = at + 1 < len(rows) and bool(rows[at + 1])
                size = min(clues.distinct, max(width, 2))
                usual = clues.usual + len({"text", "label"} & {*rows[at]})
                ranks[at] = (clues.expected, known and full, known, size, usual, joined)
        elif full or width == 1:
            data_rows += 1
            if data_rows > (3 if width > 1 else MAX_TITLE_ROWS):
                break
    if ranks:
        best = max(ranks, key=ranks.__getitem__)
        if width > 1 or ranks[best][2] or best == filled[0]:
            return best
    if first_full is None:
        return filled[0] if options.header else None
    at, clues, columns = first_full
    if options.header or (
        width == 1 and (clues.hinted or (columns[0].is_of_images and clues.unlike))
    ):
        return at
    if not clues.alike and any(map(_stands_out, rows[at], columns, [width] * len(columns))):
        raise UnclearHeader(at)
    return None


def _stands_out(cell: str, column: Column, width: int) -> bool:
    """The only short cell above sentences, or the only value of its kind above a few labels."""
    if width == 1:
        lengths = [len(value) for value in column.values]
        return not _reads_as_text(cell, column) and column.is_prose and min(lengths) > 2 * len(cell)
    return bool(cell) and column.repeats and not column.is_prose and min(column.values.values()) > 9


def continues_header(rows: Rows, header: int) -> bool:
    """Whether the row below the header holds more names, or units, and not data."""
    at = header + 1
    if at >= len(rows) or not rows[at] or len(rows[header]) == 1 or rows[at] == rows[header]:
        return False
    clues, columns = _clues(rows, at, ())
    if clues.alike or clues.wordy or any(map(is_number, rows[at])):
        return False
    texts = [cell for cell, column in zip(rows[at], columns, strict=True) if column.is_prose]
    no_text = all(not cell or cell[0] in "([（" or cell in rows[header] for cell in texts)
    names = sum(map(holds_usual_name, rows[at]))
    return names > 1 or (clues.unlike > 0 and (no_text or names > 0))
