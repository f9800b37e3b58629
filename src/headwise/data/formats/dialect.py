"""How a delimited file separates and quotes its cells, and the records that this gives."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from io import StringIO
from itertools import accumulate

from headwise.data.formats.contents import Column, commonest, is_number, is_usual_name
from headwise.data.formats.grid import Record
from headwise.data.formats.header import MAX_TITLE_ROWS
from headwise.data.formats.source import MAX_CELL_CHARACTERS, Source

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_SAMPLE_CHARACTERS = 20_000  # sniffing a whole file can take many seconds


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    escape: str | None = None
    spaced: bool = False  # a space follows each separator

    def split_loosely(self, line: str) -> list[str]:
        """One line's cells, where a quote counts only if another closes the same cell."""
        q, sep = self.quote, re.escape(self.separator)
        quoted = f"{q}((?:[^{q}]++|{q}(?! )[^{q}]*+{q})*?){q} *(?={sep}|$)"
        cell = f"{sep}{' *' * self.spaced}(?:{quoted}|([^{sep}]*))"
        found = re.findall(cell, self.separator + line.rstrip("\r\n"))
        return [inner.replace(q + q, q) or bare for inner, bare in found]

    def are_rows(self, lines: list[str], columns: list[Column]) -> bool:
        """Whether the lines of one record are whole rows, caught between two stray quotes."""
        long = [line for line in lines if line.count(self.separator) >= len(columns) - 1]
        if len(columns) < 2 or len(long) < 2:
            return False
        rows = [self.split_loosely(line) for line in lines if line.strip()]
        whole = [row for row in rows if len(row) == len(columns)]
        if len(whole) < 2 or len(rows[0]) != len(columns):
            return False
        if self.separator == "\t":  # texts hold commas, but hardly ever as many tabs as a row
            return len(whole) == len(rows)
        return any(map(_are_labels, zip(*whole, strict=True), columns))


def _are_labels(cells: tuple[str, ...], column: Column) -> bool:
    """One of `cells` is the record's own label. Is any of the others a label too?"""
    labels = [cell for cell in cells if cell.strip() and column.could_hold(cell)]
    if column.is_prose or max(column.values.values(), default=0) < 2:
        return False
    # In a file sorted by label, the first rows do not show every label.
    return sum(map(column.knows, labels)) > 1 or cells[0] == cells[-1] in labels


def records(
    source: Source,
    lines: Iterable[str],
    dialect: Dialect,
    columns: list[Column],
    on_stray_quote: Callable[[int], object] = lambda line: None,
) -> Iterator[Record]:
    """Each record. One with a stray quote ends with its line, so it cannot take in the next."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    rest, again, taken, number = iter(lines), deque[str](), list[str](), 1

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(rest, ""):
            taken.append(line)
            yield line

    while True:
        reader = csv.reader(
            feed(),
            delimiter=dialect.separator,
            quotechar=dialect.quote,
            escapechar=dialect.escape,
            skipinitialspace=dialect.spaced,
            strict=True,
        )
        try:
            for cells in reader:
                if len(taken) > 1 and dialect.are_rows(taken, columns):
                    break
                yield number, cells
                number += len(taken)
                taken.clear()
            else:
                return
        except csv.Error as error:
            if "field limit" in str(error):
                raise source.error(
                    number,
                    f"a cell is over {MAX_CELL_CHARACTERS:,} characters, the limit, "
                    "or its opening quote has no closing one.",
                ) from None
        on_stray_quote(number)
        yield number, dialect.split_loosely(taken[0])
        number += 1
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def find_dialect(source: Source, usual: str) -> Dialect:
    """`usual` is the separator that the file's name suggests."""
    with source.open() as file:
        text = file.read(_SAMPLE_CHARACTERS)
    lines = list(StringIO(text, newline=""))
    if len(text) == _SAMPLE_CHARACTERS and len(lines) > 1:
        lines = _whole_records(lines[:-1])
    stated = _stated_separator(lines, source.options.names)
    dialect = _with_spacing(Dialect(stated or usual), lines)
    rivals = [stated] if stated else [sep for sep in SEPARATORS if sep in text]
    tidiness = _tidiness(source, lines, dialect)
    everywhere = {sep for sep in rivals if all(sep in line for line in lines if line.strip())}
    if not rivals or (tidiness == 1 and everywhere <= {dialect.separator}):
        return dialect
    if rivals == [dialect.separator] and "'" not in text and '\\"' not in text:
        return dialect  # there is nothing else that it could be
    # Long texts have so many commas that the sniffer would prefer them to one that fits every row.
    fitting = [sep for sep in rivals if _tidiness(source, lines, Dialect(sep)) == 1]
    if len(fitting) == 1:
        return _with_spacing(Dialect(fitting[0]), lines)
    import clevercsv

    found = clevercsv.Detector().detect("".join(lines), delimiters=fitting or rivals)
    if found is None or not found.delimiter:
        return dialect
    # The sniffer takes apostrophes and backslashes for syntax too readily: the plainest
    # reading that is as tidy wins. Sentences hold commas, so another separator wins a tie.
    quote = "'" if found.quotechar == "'" else '"'
    escape = "\\" if found.escapechar == "\\" else None
    readings = [Dialect(found.delimiter), Dialect(found.delimiter, quote, escape)]
    readings.insert(1 if tidiness and dialect.separator == "," else 0, dialect)
    readings = [_with_spacing(reading, lines) for reading in readings]
    return max(readings, key=lambda reading: _tidiness(source, lines, reading))


def _whole_records(lines: list[str]) -> list[str]:
    """A sample that ends inside a quoted cell makes the right dialect look wrong."""
    doubles = accumulate(line.count('"') for line in lines)
    singles = accumulate(line.count("'") for line in lines)
    counts = list(enumerate(zip(doubles, singles, strict=True), 1))[len(lines) // 4 :]
    return lines[: max((double % 2 == 0, single % 2 == 0, n) for n, (double, single) in counts)[2]]


def _stated_separator(lines: list[str], expected: tuple[str, ...]) -> str | None:
    """The one in Excel's `sep=;` line, or between column names that we know."""
    if lines and (match := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        return match[1]
    for line in lines[:MAX_TITLE_ROWS]:
        for separator in SEPARATORS:
            cells = [cell.strip("\"' \r\n") for cell in line.split(separator)]
            known = sum(cell in expected or is_usual_name(cell) for cell in cells)
            if len(cells) > 1 and known >= (1 if line is lines[0] else 2):
                return separator
    return None


def _with_spacing(dialect: Dialect, lines: list[str]) -> Dialect:
    sep = dialect.separator
    spaced = [line.count(sep) == line.count(f"{sep} ") for line in lines if sep in line]
    return replace(dialect, spaced=bool(spaced) and spaced[0] and sum(spaced) > 0.6 * len(spaced))


def _tidiness(source: Source, lines: list[str], dialect: Dialect) -> float:
    """The share of rows that have the usual number of cells, which is more than one."""
    strays: set[int] = set()
    rows = {n: cells for n, cells in records(source, lines, dialect, [], strays.add) if cells}
    width = commonest(len(cells) for cells in rows.values() if len(cells) > 1)
    tidy = [cells for n, cells in rows.items() if len(cells) == width and n not in strays]
    if 2 * sum(map(_is_single_quoted, tidy[:50])) >= len(tidy[:50]):
        return 0
    return len(tidy) / len(rows)


def _is_single_quoted(cells: list[str]) -> bool:
    texts = [cell for cell in cells if cell and not is_number(cell)]
    return bool(texts) and all(len(text) > 1 and text[0] == text[-1] == "'" for text in texts)
