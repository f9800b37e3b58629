"""Results beside the user's own columns, streamed to a file in the format of its name."""

import csv
import gzip
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from headwise.data.csv_cells import escape
from headwise.data.reading import Format, format_of, is_gzipped
from headwise.data.table import Table, cell_text

Results = Sequence[Mapping[str, Any]]
Chunks = Iterable[tuple[Table, Results]]


def write_results(file: IO[bytes], name: Path, chunks: Chunks, example: Mapping[str, Any]) -> None:
    """Write each chunk's rows with their results. `example` has the keys and types of a result."""
    form = format_of(name)
    with ExitStack() as stack:
        target: Any = file
        if is_gzipped(name):
            target = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        if form == "parquet":
            _write_parquet(target, chunks, example)
            return
        # Without the byte order mark, Excel reads a CSV file in the local code page.
        encoding = "utf-8-sig" if form == "csv" else "utf-8"
        text = io.TextIOWrapper(target, encoding, "backslashreplace", newline="")
        stack.callback(text.detach)
        if form == "jsonl":
            _write_json_lines(text, chunks, example)
        else:
            _write_cells(text, form, chunks, example)


def _kept_names(table: Table, ours: Iterable[str]) -> list[str]:
    """The user's column names, changed where one is also ours."""
    ours = set(ours)
    taken, names = ours | set(table.columns), []
    for name in table.columns:
        if name in ours:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
        names.append(name)
    return names


def _rows(table: Table, results: Results) -> Iterable[tuple[Any, Mapping[str, Any]]]:
    return zip(zip(*table.columns.values(), strict=True), results, strict=True)


def _write_json_lines(file: IO[str], chunks: Chunks, example: Mapping[str, Any]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for table, results in chunks:
        names = _kept_names(table, example)
        for cells, result in _rows(table, results):
            valid = (None if isinstance(c, float) and not math.isfinite(c) else c for c in cells)
            file.write(encode({**dict(zip(names, valid, strict=True)), **result}) + "\n")


def _write_cells(file: IO[str], form: Format, chunks: Chunks, example: Mapping[str, Any]) -> None:
    """A result that is a mapping, such as `scores`, gets one column for each of its keys."""
    writer = csv.writer(file, delimiter="," if form == "csv" else "\t")
    guard = escape if form == "csv" else str
    plain = [key for key, value in example.items() if not isinstance(value, Mapping)]
    nested = [(key, inner) for key in example if key not in plain for inner in example[key]]
    ours = [*plain, *(f"{key}.{inner}" for key, inner in nested)]
    for number, (table, results) in enumerate(chunks):
        if number == 0:
            writer.writerow(map(guard, [*_kept_names(table, ours), *ours]))
        for cells, result in _rows(table, results):
            row = [guard(cell_text(cell)) for cell in (*cells, *(result[key] for key in plain))]
            writer.writerow(row + [result[key][inner] for key, inner in nested])


def _write_parquet(file: IO[bytes], chunks: Chunks, example: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def named_keys(value: Any) -> Any:
        return {cell_text(k): v for k, v in value.items()} if isinstance(value, Mapping) else value

    def kept(table: Table, name: str) -> Any:
        cells = table.columns[name]
        if table.schema is not None:
            return pa.array(cells, table.schema.field(name).type)
        return pa.array([None if cell is None else cell_text(cell) for cell in cells], pa.string())

    types = {key: pa.array([named_keys(value)]).type for key, value in example.items()}
    with ExitStack() as stack:
        writer = None
        for table, results in chunks:
            arrays = [kept(table, name) for name in table.columns]
            arrays += [pa.array([named_keys(r[key]) for r in results], types[key]) for key in types]
            chunk = pa.table(arrays, names=[*_kept_names(table, types), *types])
            writer = writer or stack.enter_context(pq.ParquetWriter(file, chunk.schema))
            writer.write_table(chunk)
