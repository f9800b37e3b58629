"""A table of Python values, and the objects that users may pass as one."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from headwise.errors import InputError, listing


@dataclass(frozen=True)
class Table:
    """A whole source or a run of its rows."""

    source: str  # for messages
    columns: dict[str, list[Any]]
    first_row: int = 0
    schema: Any = None  # Arrow's, where the source has one
    names_from_first_line: bool = False  # which may then be a row, if the file has no header

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), []))

    def texts(self, column: str) -> list[str]:
        """A column's cells as text, with "" for a missing one."""
        if column not in self.columns:
            raise InputError(
                f"{self.source} has no column {column!r}. "
                f"Its columns are {listing(self.columns, 30)}."
            )
        texts = []
        for row, cell in enumerate(self.columns[column], self.first_row + 1):
            if isinstance(cell, list | tuple | dict | bytes | os.PathLike):
                raise InputError(
                    f"{self.source}, data row {row}: {column!r} holds a {type(cell).__name__}, "
                    "where one text or number is needed."
                )
            text = cell_text(cell)
            try:
                text.encode()
            except UnicodeEncodeError:
                raise InputError(
                    f"{self.source}, data row {row}: {column!r} holds half of a Unicode "
                    "surrogate pair, which is not text."
                ) from None
            texts.append(text)
        return texts


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # pandas turns a column of integers with a gap into floats
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def unique_names(source: str, header: Iterable[Any]) -> list[str]:
    names = [str(name).strip() or f"column_{n}" for n, name in enumerate(header, 1)]
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"{source} has more than one column named {listing(repeated)}.")
    return names


def from_object(data: Any) -> Table:
    """A DataFrame, an Arrow table, a dict of columns, or a list of texts, pairs or dicts."""
    source = "the data"
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        data = data.to_arrow()
    if hasattr(data, "to_pydict"):
        unique_names(source, data.schema.names)
        return Table(source, data.to_pydict(), schema=data.schema)
    if hasattr(data, "columns") and hasattr(data, "isna"):
        names = unique_names(source, data.columns)
        return Table(source, {name: _as_list(data.iloc[:, n]) for n, name in enumerate(names)})
    if isinstance(data, Mapping):
        if any(isinstance(cells, str) for cells in data.values()):
            raise InputError("A dict must hold a list for each column. Put a single row in a list.")
        columns = {str(name): _as_list(cells) for name, cells in data.items()}
        if len({len(cells) for cells in columns.values()}) > 1:
            sizes = ", ".join(f"{name} has {len(cells)}" for name, cells in columns.items())
            raise InputError(f"The columns differ in length: {sizes}.")
        return Table(source, columns)
    rows = _as_list(data)
    if rows and all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        return Table(source, {str(key): [row.get(key) for row in rows] for key in keys})
    for names in (["text"], ["text", "label"]):
        if rows and all(isinstance(row, list | tuple) and len(row) == len(names) for row in rows):
            return from_rows(source, names, rows)
    return Table(source, {"text": rows})


def from_rows(source: str, names: list[str], rows: Sequence[Any], first_row: int = 0) -> Table:
    columns = {name: [row[n] for row in rows] for n, name in enumerate(names)}
    return Table(source, columns, first_row)


def _as_list(cells: Any) -> list[Any]:
    if hasattr(cells, "isna"):
        return [None if gap else c for c, gap in zip(cells.tolist(), cells.isna(), strict=True)]
    for method in ("tolist", "to_pylist"):
        if hasattr(cells, method):
            return list(getattr(cells, method)())
    if isinstance(cells, str | bytes) or not isinstance(cells, Iterable):
        raise InputError(f"Expected a path, a table or a list, not {type(cells).__name__}.")
    return list(cells)
