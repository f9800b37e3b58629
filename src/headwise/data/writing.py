"""Results beside the user's own columns, streamed to a file in the format of its name."""

import csv
import gzip
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from headwise.data import excel_cells
from headwise.data.csv_cells import escape
from headwise.data.reading import FORMATS, Format, Options, is_gzipped, read_chunks, suffix_of
from headwise.data.table import Table, cell_text
from headwise.errors import InputError

Results = Sequence[Mapping[str, Any]]
Chunks = Iterable[tuple[Table, Results]]

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")


def output_format(out: Path) -> Format:
    if suffix_of(out) not in _SUFFIXES:
        raise InputError(
            f"Cannot tell the format of {out}: its name must end in one of "
            f"{' '.join(_SUFFIXES)}, with or without .gz."
        )
    return FORMATS[suffix_of(out)]


def check_output(out: Path, source: Path | Table, options: Options) -> None:
    """Refuse, before any work, an output that could not be written after it."""
    if output_format(out) != "xlsx":
        return
    quiet = replace(options, silent=True)
    for table in [source] if isinstance(source, Table) else read_chunks(source, quiet):
        excel_cells.check_size(out, table.first_row + len(table), len(table.columns) + 1)
        for name in table.columns:
            for row, cell in enumerate(table.cells(name), table.first_row + 1):
                excel_cells.check_length(out, row, name, cell_text(cell))


def write_results(file: IO[bytes], name: Path, chunks: Chunks, example: Mapping[str, Any]) -> None:
    """Write each chunk's rows with their results. `example` has the keys and types of a result."""
    form = output_format(name)
    with ExitStack() as stack:
        target: Any = file
        if is_gzipped(name):
            target = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        if form == "parquet":
            _write_parquet(target, chunks, example)
            return
        if form == "xlsx":
            excel_cells.write_sheet(target, name, _flat_rows(chunks, example, numbers=True))
            return
        # Without the byte order mark, Excel reads a CSV file in the local code page.
        encoding = "utf-8-sig" if form == "csv" else "utf-8"
        text = io.TextIOWrapper(target, encoding, "backslashreplace", newline="")
        stack.callback(text.detach)
        if form == "jsonl":
            text.writelines(f"{line}\n" for line in _json_objects(chunks, example))
        elif form == "json":
            text.write("[")
            for number, line in enumerate(_json_objects(chunks, example)):
                text.write(f"{',' if number else ''}\n{line}")
            text.write("\n]\n")
        else:
            writer = csv.writer(text, delimiter="," if form == "csv" else "\t")
            guard = escape if form == "csv" else str
            rows = _flat_rows(chunks, example)
            writer.writerows([guard(cell_text(cell)) for cell in row] for row in rows)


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
    return zip(zip(*map(table.cells, table.columns), strict=True), results, strict=True)


def _json_objects(chunks: Chunks, example: Mapping[str, Any]) -> Iterator[str]:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for table, results in chunks:
        names = _kept_names(table, example)
        for cells, result in _rows(table, results):
            valid = (None if isinstance(c, float) and not math.isfinite(c) else c for c in cells)
            yield encode({**dict(zip(names, valid, strict=True)), **result})


def _flat_rows(
    chunks: Chunks, example: Mapping[str, Any], numbers: bool = False
) -> Iterator[list[Any]]:
    """The header, then each row. A mapping, such as `scores`, gets a column for each key.

    With `numbers`, the cells of a CSV file that spell a number become one.
    """
    plain = [key for key, value in example.items() if not isinstance(value, Mapping)]
    nested = [(key, inner) for key in example if key not in plain for inner in example[key]]
    ours = [*plain, *(f"{key}.{inner}" for key, inner in nested)]
    for number, (table, results) in enumerate(chunks):
        if number == 0:
            yield [*_kept_names(table, ours), *ours]
        for cells, result in _rows(table, results):
            yield [
                *(map(excel_cells.typed, cells) if numbers and table.from_csv else cells),
                *(result[key] for key in plain),
                *(result[key][inner] for key, inner in nested),
            ]


def _write_parquet(file: IO[bytes], chunks: Chunks, example: Mapping[str, Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def named_keys(value: Any) -> Any:
        return {cell_text(k): v for k, v in value.items()} if isinstance(value, Mapping) else value

    def kept(table: Table, name: str) -> Any:
        if not table.from_csv and not isinstance(table.columns[name], list):
            return table.columns[name]
        cells = table.cells(name)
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
