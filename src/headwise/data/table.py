"""A table of cells, and the objects that users may pass as one."""

import json
import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from headwise.data.csv_cells import unescape
from headwise.errors import InputError, listing

CHUNK_ROWS = 4096
MAX_COLUMNS = 16_384  # Excel's own limit

_TUPLE_NAMES = (["text"], ["text", "label"], ["text", "text_pair", "label"])


@dataclass(frozen=True)
class Table:
    """A whole source or a run of its rows."""

    source: str  # for messages
    columns: Mapping[str, Any]  # lists or Arrow arrays: `cells` and `texts` read either
    first_row: int = 0
    named: bool = True  # False if the source had no header, and the names are ours
    from_csv: bool = False  # its cells have no types, and may be guarded against formulas

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), []))

    def cells(self, name: str) -> list[Any]:
        """A column as Python values."""
        column = self._column(name)
        return self._unguarded(column if isinstance(column, list) else column.to_pylist())

    def without(self, names: Collection[str]) -> "Table":
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in names})

    def rows(self, start: int, stop: int) -> "Table":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return replace(self, columns=columns, first_row=self.first_row + start)

    def sample(self, name: str, count: int) -> list[Any]:
        """Up to `count` evenly spread cells, without converting the rest."""
        column, count = self._column(name), min(count, len(self))
        cells = [column[n * len(column) // count] for n in range(count)]
        return self._unguarded(cells if isinstance(column, list) else [c.as_py() for c in cells])

    def texts(self, name: str) -> list[str]:
        """A column's cells as text, with "" for a missing one."""
        if self.from_csv:
            return self.cells(name)
        texts = []
        for row, cell in enumerate(self.cells(name), self.first_row + 1):
            if isinstance(cell, list | tuple | dict | bytes | os.PathLike):
                raise InputError(
                    f"{self.source}, data row {row}: {name!r} holds a {type(cell).__name__}, "
                    "where one text or number is needed."
                )
            text = cell_text(cell)
            try:
                text.encode()
            except UnicodeEncodeError:
                raise InputError(
                    f"{self.source}, data row {row}: {name!r} holds half of a Unicode "
                    "surrogate pair, which is not text."
                ) from None
            texts.append(text)
        return texts

    def _column(self, name: str) -> Any:
        if name not in self.columns:
            raise InputError(
                f"{self.source} has no column {name!r}. "
                f"Its columns are {listing(self.columns, 30)}."
            )
        return self.columns[name]

    def _unguarded(self, cells: list[Any]) -> list[Any]:
        return [unescape(c) if "'" in c else c for c in cells] if self.from_csv else list(cells)


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # pandas turns a column of integers with a gap into floats
    if isinstance(cell, bool | list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")


def unique_names(source: str, header: Iterable[Any]) -> list[str]:
    names = [str(name).strip() or f"column_{n}" for n, name in enumerate(header, 1)]
    check_width(source, len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has more than one column named {listing(repeated)}.")
    return names


def from_object(data: Any, names: Sequence[str] | None = None, source: str = "the data") -> Table:
    """A DataFrame, an Arrow table, a dict of columns, or a list of texts, tuples or dicts.

    `names` are for the parts of tuples, if there are as many.
    """
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        data = data.to_arrow()
    if hasattr(data, "to_pydict"):
        return from_arrow(source, data)
    if hasattr(data, "columns") and hasattr(data, "isna"):
        header = unique_names(source, data.columns)
        return Table(source, {name: _as_list(data.iloc[:, n]) for n, name in enumerate(header)})
    if isinstance(data, Mapping):
        if any(isinstance(cells, str) for cells in data.values()):
            raise InputError("A dict must hold a list for each column. Put a single row in a list.")
        columns = {str(name): _as_list(cells) for name, cells in data.items()}
        if len({len(cells) for cells in columns.values()}) > 1:
            sizes = listing(f"{name}: {len(cells)}" for name, cells in columns.items())
            raise InputError(f"The columns of {source} differ in length: {sizes}.")
        return Table(source, columns)
    rows = _as_list(data)
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        return Table(source, {str(key): [_plain(row.get(key)) for row in rows] for key in keys})
    for parts in (names, *_TUPLE_NAMES) if names else _TUPLE_NAMES:
        if rows and all(isinstance(row, list | tuple) and len(row) == len(parts) for row in rows):
            return from_rows(source, parts, [[_plain(cell) for cell in row] for row in rows])
    return Table(source, {"text": rows})


def from_arrow(source: str, data: Any, first_row: int = 0) -> Table:
    names = unique_names(source, data.schema.names)
    return Table(source, dict(zip(names, data.columns, strict=True)), first_row)


def from_rows(source: str, names: Sequence[str], rows: Sequence[Any], first_row: int = 0) -> Table:
    columns = {name: [row[n] for row in rows] for n, name in enumerate(names)}
    return Table(source, columns, first_row)


def in_chunks(source: str, names: Sequence[str], rows: Iterable[Any]) -> Iterator[Table]:
    """At least one run of rows."""
    rows, done = iter(rows), 0
    while (chunk := list(islice(rows, CHUNK_ROWS))) or not done:
        yield from_rows(source, names, chunk, done)
        done += CHUNK_ROWS


def joined(chunks: Iterator[Table]) -> Table:
    first = next(chunks)
    parts = {name: [column] for name, column in first.columns.items()}
    for chunk in chunks:
        for name, column in chunk.columns.items():
            parts[name].append(column)
    return replace(first, columns={name: _concatenated(runs) for name, runs in parts.items()})


def _concatenated(runs: list[Any]) -> Any:
    if len(runs) == 1:
        return runs[0]
    if isinstance(runs[0], list):
        return list(chain.from_iterable(runs))
    import pyarrow as pa

    return pa.chunked_array(runs)


def _plain(cell: Any) -> Any:
    """pandas holds the lists of a Parquet file as NumPy arrays."""
    return cell.tolist() if hasattr(cell, "tolist") else cell


def _as_list(cells: Any) -> list[Any]:
    if hasattr(cells, "isna"):
        pairs = zip(cells.tolist(), cells.isna(), strict=True)
        return [None if gap else _plain(cell) for cell, gap in pairs]
    if hasattr(cells, "to_pylist"):
        return list(cells.to_pylist())
    if isinstance(cells, str | bytes) or not isinstance(cells, Iterable):
        raise InputError(f"Expected a path, a table or a list, not {type(cells).__name__}.")
    return [_plain(cell) for cell in _plain(cells)]
