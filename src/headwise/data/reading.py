"""Any file, folder or standard input as runs of rows: picks the reader in `formats`."""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from headwise.data.formats.conll import conll_chunks, looks_like_conll
from headwise.data.formats.decoding import check_encoding, decode
from headwise.data.formats.delimited import delimited_chunks, line_chunks
from headwise.data.formats.folder import folder_chunks, zip_chunks
from headwise.data.formats.json_rows import json_chunks, looks_like_json
from headwise.data.formats.parquet import parquet_chunks
from headwise.data.formats.source import Options, Source, gunzip, spooled, standard_input
from headwise.data.formats.workbook import workbook_chunks
from headwise.data.pictures import Picture, is_image_name
from headwise.data.table import CHUNK_ROWS, Table, from_object, joined
from headwise.errors import InputError

__all__ = [
    "CHUNK_ROWS",
    "Options",
    "is_of_a_language",
    "is_plain",
    "known_format",
    "paths_in",
    "read_chunks",
    "read_tables",
]

Format = Literal["csv", "tsv", "xlsx", "json", "jsonl", "parquet", "conll", "text"]
FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xlsx",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".conll": "conll",
    ".bio": "conll",
    ".iob": "conll",
    ".txt": "text",
}
_SIGNATURES: dict[bytes, Format] = {
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0\xa1": "xlsx",
    b"PAR1\x15": "parquet",
}
_NO_OPTIONS = Options()


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def suffix_of(path: Path) -> str:
    """The extension that names the format: `.csv` for `a.CSV.gz`."""
    return Path(path.stem if is_gzipped(path) else path.name).suffix.lower()


def known_format(path: Path) -> Format | None:
    return FORMATS.get(suffix_of(path))


def is_plain(path: Path) -> bool:
    """Whether it is named like running text. Aligned files end in a language: `train.de`."""
    return known_format(path) in (None, "text") and not path.is_dir()


def is_of_a_language(path: Path) -> bool:
    """Whether it ends as one side of aligned text does, in a language's two letters."""
    return bool(re.fullmatch(r"\.(?!xz|db|gz)[a-z]{2}", suffix_of(path))) and not path.is_dir()


def paths_in(data: Any) -> list[Path]:
    """The files that `data` names: none if it is a table itself."""
    items = data if isinstance(data, list | tuple) else [data]
    named = all(isinstance(item, str | os.PathLike) for item in items)
    return [Path(item) for item in items] if named else []


def read_tables(data: Any, options: Options = _NO_OPTIONS) -> list[Table]:
    """One whole table for each file in `data`, or for the object that it is."""
    if isinstance(data, list) and data and isinstance(data[0], Table):
        return data
    tables = [joined(_read(path, options, whole=True)) for path in paths_in(data)]
    return tables or [from_object(data, options.names)]


def read_lines(data: Any, options: Options) -> list[Table]:
    """A text in each line, whatever its commas; unless every line has a tab, as in a table."""
    tables = read_tables(data, replace(options, lines=True))
    tabbed = all("\t" in line.strip() for t in tables for line in t.cells("text") if line.strip())
    return read_tables(data, options) if tabbed else tables


def read_chunks(path: Path, options: Options = _NO_OPTIONS) -> Iterator[Table]:
    """At least one run of rows, all with the same columns.

    Memory does not grow with the file, unless it is a workbook or one JSON document.
    """
    return _read(path, options, whole=False)


def _read(path: Path, options: Options, whole: bool) -> Iterator[Table]:
    check_encoding(options.encoding)
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with ExitStack() as cleanup:
            source = Source(name, _readable(path), options, cleanup)
            chunks = folder_chunks(source) if source.path.is_dir() else _chunks(source, path, whole)
            first = next(chunks)
            source.say_notes()
            yield first
            yield from chunks
            source.warn_of_repairs()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {name}: {error}") from None


def _readable(path: Path) -> Path:
    if str(path) == "-":
        return standard_input()
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    return spooled(path)[0] if path.is_fifo() else path


def _chunks(source: Source, path: Path, whole: bool) -> Iterator[Table]:
    if is_image_name(path.name):
        return iter([Table(source.name, {"image": [Picture.of(source.name, source.path)]})])
    if path.suffix.lower() == ".zip":
        return zip_chunks(source)
    if source.start(2) == b"\x1f\x8b":
        gunzip(source)
    if not (start := source.start(8)):
        raise InputError(f"{source.name} is empty.")
    lines = is_of_a_language(path) or (source.options.lines and is_plain(path))
    form = "text" if lines else known_format(path)
    if form is None and suffix_of(path):
        raise InputError(
            f"Cannot tell the format of {path}: its name must end in one of "
            f"{' '.join(FORMATS)}, with or without .gz; or, for images, in .zip."
        )
    form = next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), form)
    if form == "xlsx":
        return workbook_chunks(source)
    if form == "parquet":
        return parquet_chunks(source)
    decode(source)
    if lines and form == "text":
        return line_chunks(source)
    unsure = form in (None, "text")
    if form in ("json", "jsonl") or (unsure and looks_like_json(source)):
        return json_chunks(source, named_lines=form == "jsonl")
    if form == "conll" or ((unsure or form == "tsv") and looks_like_conll(source)):
        return conll_chunks(source)
    return delimited_chunks(source, None if unsure else "," if form == "csv" else "\t", whole)
