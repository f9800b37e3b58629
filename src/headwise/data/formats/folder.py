"""A folder of text files, with a subfolder for each class or none."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from headwise import console
from headwise.data.formats.decoding import guess_encoding, is_utf8, is_wide, undecodable
from headwise.data.formats.source import MAX_CELL_CHARACTERS, Source
from headwise.data.table import Table, in_chunks
from headwise.errors import InputError, listing

_TEXT_SUFFIXES = {"", ".txt", ".text", ".md", ".rst", ".eml", ".htm", ".html", ".log"}
_SYSTEM_NAMES = {"__MACOSX", "Thumbs.db", "desktop.ini"}
_SPLIT_NAMES = {"train", "test", "validation", "valid", "val", "dev"}


def folder_chunks(source: Source) -> Iterator[Table]:
    every = sorted(_visible_files(source.path))
    files = [f for f in every if f.suffix.lower() in _TEXT_SUFFIXES or f.suffix[1:].isdigit()]
    if not files:
        raise InputError(
            f"{source.name} is a folder without text files. Name a file, or a folder that has a "
            "subfolder of .txt files for each class."
        )
    in_classes = [file for file in files if len(file.parts) > 1]
    if splits := {f.parts[0] for f in in_classes if len(f.parts) > 2} & _SPLIT_NAMES:
        raise InputError(
            f"{source.name} holds splits, not classes. Name one, such as "
            f"{source.path / ('train' if 'train' in splits else min(splits))}."
        )
    files = in_classes or files
    if others := sorted(file.as_posix() for file in {*every} - {*files}):
        what = "text in a class's folder" if in_classes else "text"
        count = console.plural(len(others), "file")
        source.warn(f"left out {count}, as not {what} ({listing(others, 5)}).")
    names = ["file", "text", "label"] if in_classes else ["file", "text"]
    texts = zip(files, _texts(source, [source.path / file for file in files]), strict=True)
    return in_chunks(source.name, names, ((f.as_posix(), text, f.parts[0]) for f, text in texts))


def _visible_files(root: Path) -> Iterator[Path]:
    def visible(names: list[str]) -> list[str]:
        return [name for name in names if not name.startswith(".") and name not in _SYSTEM_NAMES]

    def refuse(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()
        inward = (n for n in visible(subfolders) if not here.is_relative_to((here / n).resolve()))
        subfolders[:] = inward
        yield from (Path(folder, name).relative_to(root) for name in visible(names))


def _texts(source: Source, paths: list[Path]) -> Iterator[str]:
    def content(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.read(4 * MAX_CELL_CHARACTERS + 4)

    @cache
    def code_page() -> str:
        """One guess from all the files, since a short text says little by itself."""
        others = (data for data in map(content, paths) if not is_utf8(data) and not is_wide(data))
        encoding = guess_encoding(source.name, others)
        source.notes.append(f"files that are not Unicode are encoded as {encoding}")
        return encoding

    for path in paths:
        data, encoding = content(path), source.options.encoding
        if not encoding and is_wide(data):
            encoding = guess_encoding(str(path), [data])
        encoding = encoding or ("utf-8" if is_utf8(data) else code_page())
        try:
            text = data.decode(encoding)
        except UnicodeError as error:
            raise undecodable(str(path), encoding, error) from None
        if len(text) > MAX_CELL_CHARACTERS:
            raise InputError(f"{path} is over {MAX_CELL_CHARACTERS:,} characters, the limit.")
        yield text.removeprefix("\ufeff").rstrip("\r\n")
