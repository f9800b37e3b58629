"""CSV, TSV, JSON Lines and Parquet files, gzipped or not, as runs of rows."""

import csv
import gzip
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal

from headwise.data.csv_cells import unescape
from headwise.data.table import Table, from_object, from_rows, unique_names
from headwise.errors import InputError

Format = Literal["csv", "tsv", "jsonl", "parquet"]
FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
MAX_CELL_CHARACTERS = 10_000_000
CHUNK_ROWS = 4096


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def known_format(path: Path) -> Format | None:
    return FORMATS.get(Path(path.stem if is_gzipped(path) else path.name).suffix.lower())


def format_of(path: Path) -> Format:
    if (found := known_format(path)) is None:
        raise InputError(
            f"Cannot tell the format of {path}: its name must end in .csv, .tsv, .jsonl "
            "or .parquet, with or without .gz."
        )
    return found


def paths_in(data: Any) -> list[Path]:
    """The files that `data` names: none if it is a table itself."""
    items = data if isinstance(data, list | tuple) else [data]
    named = all(isinstance(item, str | os.PathLike) for item in items)
    return [Path(item) for item in items] if named else []


def read_tables(data: Any, encoding: str | None = None) -> list[Table]:
    """One whole table for each file in `data`, or for the object that it is."""
    tables = []
    for path in paths_in(data):
        chunks = read_chunks(path, encoding)
        tables.append(table := next(chunks))
        for chunk in chunks:
            for name, cells in chunk.columns.items():
                table.columns[name].extend(cells)
    return tables or [from_object(data)]


def read_chunks(path: Path, encoding: str | None = None) -> Iterator[Table]:
    """At least one run of rows, all with the same columns. Memory does not grow with the file."""
    if not path.is_file():
        raise InputError(f"{path} is a folder." if path.is_dir() else f"There is no file {path}.")
    form = format_of(path)
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known encoding.") from None
    try:
        if form == "parquet":
            yield from _parquet_chunks(path)
            return
        rows = _json_rows(path, encoding) if form == "jsonl" else _cell_rows(path, encoding, form)
        names = next(rows, None)
        if not names:
            raise InputError(f"{path} is empty.")
        done = 0
        while (chunk := list(islice(rows, CHUNK_ROWS))) or not done:
            table = from_rows(str(path), names, chunk, done)
            yield replace(table, names_from_first_line=form != "jsonl")
            done += CHUNK_ROWS
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}). Name "
            "its encoding with --encoding, such as gbk, shift_jis, cp1252 or utf-16."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def _open_text(path: Path, encoding: str | None) -> IO[str]:
    opener: Any = gzip.open if is_gzipped(path) else open
    if encoding is None or encoding.lower().replace("-", "") == "utf8":
        encoding = "utf-8-sig"
    file: IO[str] = opener(path, "rt", encoding=encoding, newline="")
    return file


def _is_quoted_tsv(path: Path, encoding: str | None) -> bool:
    """Spreadsheets quote TSV cells and scripts do not; in theirs a quote is just a character."""
    with _open_text(path, encoding) as file:
        try:
            rows = csv.reader(file, delimiter="\t", strict=True)
            # A cell with both a tab and a line break is rows swallowed between two stray quotes.
            return not any(
                "\t" in cell and ("\n" in cell or "\r" in cell) for row in rows for cell in row
            )
        except csv.Error:
            return False


def _cell_rows(path: Path, encoding: str | None, form: Format) -> Iterator[list[str]]:
    """The header, then each row."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    quoted = form == "csv" or _is_quoted_tsv(path, encoding)
    with _open_text(path, encoding) as file:
        reader = csv.reader(
            file,
            delimiter="," if form == "csv" else "\t",
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            strict=True,
        )
        width, line = 0, 1
        try:
            for row in reader:
                if form == "csv":
                    row = [unescape(cell) if cell[:1] == "'" else cell for cell in row]
                if not width:
                    if "".join(row).strip():
                        width = len(row)
                        _check_separator(path, row, form)
                        yield unique_names(str(path), row)
                elif len(row) == width or (width == 1 and not row):
                    yield row or [""]
                elif "".join(row).strip():
                    raise InputError(
                        f"{path}, line {line}: {len(row)} cells where the header has {width}. "
                        f"The first line must name the columns, {_separator_advice(form)}"
                    )
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: {error}. Every opening quote needs a closing one, "
                f"{_separator_advice(form)}"
            ) from None


def _check_separator(path: Path, header: list[str], form: Format) -> None:
    for mark, name in ((";", "semicolons"), ("\t", "tabs"), ("|", "bars"), (",", "commas")):
        if len(header) == 1 and mark in header[0] and ", " not in header[0]:
            raise InputError(f"{path} is separated by {name}, but {_separator_advice(form)}")


def _separator_advice(form: Format) -> str:
    separator = "comma" if form == "csv" else "tab"
    return f"{separator}s must separate the cells, and a text with a {separator} needs quotes."


def _json_objects(path: Path, encoding: str | None) -> Iterator[dict[str, Any]]:
    with _open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{path}, line {number}: not valid JSON ({cause}).") from None
            if not isinstance(record, dict):
                raise InputError(f"{path}, line {number}: each line must be a JSON object.")
            yield record


def _json_rows(path: Path, encoding: str | None) -> Iterator[list[Any]]:
    # A first pass finds every key, since one may appear only on the last line.
    names = list(dict.fromkeys(key for record in _json_objects(path, encoding) for key in record))
    yield names
    for record in _json_objects(path, encoding):
        yield [record.get(name) for name in names]


def _parquet_chunks(path: Path) -> Iterator[Table]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if is_gzipped(path):  # Parquet is read from its end, which gzip cannot seek cheaply
            packed, file = (
                gzip.GzipFile(fileobj=file),
                stack.enter_context(tempfile.TemporaryFile()),
            )
            shutil.copyfileobj(packed, file)
        try:
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema, done = parquet.schema_arrow, 0
            unique_names(str(path), schema.names)
            for batch in parquet.iter_batches(CHUNK_ROWS, use_threads=False):
                yield Table(str(path), batch.to_pydict(), done, schema)
                done += len(batch)
            if not done:
                yield Table(str(path), {name: [] for name in schema.names}, 0, schema)
        except pa.ArrowException as error:
            raise InputError(f"Cannot read {path} as Parquet: {error}") from None
