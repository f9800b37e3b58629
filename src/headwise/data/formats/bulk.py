"""Arrow's reading of a large delimited file, for one that needs no repair.

Arrow forgives bad quoting in silence. So its result is used only where the careful reader
would give the same, and any doubt leaves the file to that reader.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from os import cpu_count
from typing import Any

from headwise.data.formats.dialect import Dialect
from headwise.data.formats.grid import Layout
from headwise.data.formats.source import BLOCK_BYTES, MAX_CELL_CHARACTERS, Source
from headwise.data.table import Table

_BOM = "\ufeff".encode()


def read_in_bulk(source: Source, dialect: Dialect, layout: Layout) -> Table | None:
    import pyarrow as pa
    from pyarrow import csv

    if dialect.escape or dialect.spaced or not dialect.separator.isascii():
        return None
    with source.open() as file:
        skipped = "".join(islice(file, layout.first_line - 1))
    start = len(skipped.encode()) + len(_BOM) * (source.start(3) == _BOM)
    with pa.memory_map(str(source.path)) as file:
        data = file.read_buffer().slice(start)
        multiline = _multiline_records(data, dialect) if len(data) else None
        if multiline is None:
            return None
        view = memoryview(data)
        for first, last in multiline:
            lines = [line.decode() for line in bytes(view[first:last]).splitlines()]
            if dialect.are_rows(lines, layout.columns):
                return None
        try:
            # A row may span two blocks and no more, which holds cells under their limit.
            arrow = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=layout.names, block_size=MAX_CELL_CHARACTERS // 4),
                csv.ParseOptions(
                    delimiter=dialect.separator,
                    quote_char=dialect.quote,
                    newlines_in_values=bool(multiline),
                    ignore_empty_lines=len(layout.names) > 1,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(layout.names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
    if len(layout.names) > 1 and _may_hold_other_rows(arrow, layout):
        return None
    columns = dict(zip(layout.names, arrow.columns, strict=True))
    return Table(source.name, columns, named=bool(layout.header))


def _multiline_records(data: Any, dialect: Dialect) -> list[tuple[int, int]] | None:
    """Where each record of several lines starts and ends; None if any quote is out of place."""
    import numpy as np

    chars, quote = np.frombuffer(data, np.uint8), ord(dialect.quote)

    def marks(start: int) -> tuple[Any, ...]:
        """One block's quotes and line breaks, and the characters around each."""
        block = chars[start : start + BLOCK_BYTES]
        at = np.flatnonzero((block == quote) | (block == ord("\n"))) + start
        # At either end of the file, clipping makes a quote its own neighbour.
        return at, *(chars.take(at + step, mode="clip") for step in (-1, 0, 1))

    with ThreadPoolExecutor(cpu_count()) as pool:
        blocks = pool.map(marks, range(0, len(chars), BLOCK_BYTES))
        places, before, found, after = map(np.concatenate, zip(*blocks, strict=True))
    is_quote = found == quote
    if is_quote.all():  # so lines end in bare returns, which this does not follow
        return None
    inside = np.logical_xor.accumulate(is_quote)
    outer = np.where(inside, before, after)
    is_edge = np.logical_or.reduce([outer == ord(c) for c in f"{dialect.separator}\r\n"])
    if inside[-1] or (is_quote & ~is_edge & (outer != quote)).any():
        return None
    breaks = np.flatnonzero(~is_quote)
    edges = np.flatnonzero(np.diff(inside[breaks], prepend=False, append=False))
    bounds = np.concatenate([[0], places[breaks] + 1, [len(chars)]])
    return list(zip(bounds[edges[::2]].tolist(), bounds[edges[1::2] + 1].tolist(), strict=True))


def _may_hold_other_rows(arrow: Any, layout: Layout) -> bool:
    """Blank rows, a repeated header or totals."""
    import pyarrow.compute as pc

    def has_blank(column: Any) -> bool:
        empty = pc.min(pc.binary_length(column)).as_py() == 0
        return bool(empty or pc.any(pc.utf8_is_space(column)).as_py())

    def has_name(column: Any, name: str) -> bool:
        return any(pc.any(pc.starts_with(column, s)).as_py() for s in (name, f" {name}"))

    return (
        not len(arrow)
        or layout.is_total([column[-1].as_py() for column in arrow.columns])
        or all(map(has_blank, arrow.columns))
        or (bool(layout.header) and all(map(has_name, arrow.columns, layout.header)))
    )
