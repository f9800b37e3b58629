"""A folder of text files or images, or a zip of images, with a subfolder for each class or none."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unicodedata import normalize

from headwise import console
from headwise.data.formats.archive import members
from headwise.data.formats.decoding import guess_encoding, is_utf8, is_wide, undecodable
from headwise.data.formats.source import MAX_CELL_CHARACTERS, Source
from headwise.data.pictures import Picture, is_image_name
from headwise.data.table import Table, in_chunks
from headwise.errors import InputError, listing

_TEXT_SUFFIXES = {"", ".txt", ".text", ".md", ".rst", ".eml", ".htm", ".html", ".log"}
_SYSTEM_NAMES = {"__MACOSX", "Thumbs.db", "desktop.ini"}
_SPLIT_NAMES = {"train", "test", "validation", "valid", "val", "dev"}


def folder_chunks(source: Source) -> Iterator[Table]:
    every, root = sorted(_visible_files(source.path)), source.path.absolute()
    texts = [f for f in every if f.suffix.lower() in _TEXT_SUFFIXES or f.suffix[1:].isdigit()]
    images = [file for file in every if is_image_name(file.name)]
    if images and len(images) >= len(texts):
        found = {f: Picture.of(f.as_posix(), root / f, str(root / f)) for f in images}
        return _image_chunks(source, found, every)
    if not texts:
        raise InputError(
            f"{source.name} is a folder without text files or images. Name a file, or a folder "
            "that has a subfolder of them for each class."
        )
    files, labelled = _in_classes(source, texts, every, "text")
    rows = zip(files, _texts(source, [source.path / file for file in files]), strict=True)
    names = ["file", "text", "label"] if labelled else ["file", "text"]
    return in_chunks(source.name, names, ((f.as_posix(), text, f.parts[0]) for f, text in rows))


def zip_chunks(source: Source) -> Iterator[Table]:
    inside = {Path(name): picture for name, picture in members(source.path).items()}
    every = sorted(file for file in inside if all(_is_visible(p) or p == ".." for p in file.parts))
    safe = [file for file in every if not file.anchor and ".." not in file.parts]
    if not (images := {file: inside[file] for file in safe if is_image_name(file.name)}):
        raise InputError(f"{source.name} holds no images. A zip of anything else must be unpacked.")
    return _image_chunks(source, images, every)


def _image_chunks(source: Source, found: dict[Path, Picture], every: list[Path]) -> Iterator[Table]:
    # A zip often holds the one folder that was packed, and the classes are inside that.
    outer, nested = 0, list(found)
    while len({f.parts[outer] for f in nested}) == 1:
        if not (nested := [f for f in nested if len(f.parts) > outer + 2]):
            break
        outer += 1
    files, labelled = _in_classes(source, list(found), every, "an image", outer)
    rows = ((found[file], normalize("NFC", file.parts[outer])) for file in files)  # for macOS
    return in_chunks(source.name, ["image", "label"] if labelled else ["image"], rows)


def _in_classes(
    source: Source, files: list[Path], every: list[Path], what: str, outer: int = 0
) -> tuple[list[Path], bool]:
    """The files that are rows, and whether their folders, below `outer` others, are classes."""
    in_classes = [file for file in files if len(file.parts) > outer + 1]
    deeper = [file for file in in_classes if len(file.parts) > outer + 2]
    if splits := {file.parts[outer] for file in deeper} & _SPLIT_NAMES:
        one = Path(*deeper[0].parts[:outer], "train" if "train" in splits else min(splits))
        unpacked = "" if source.path.is_dir() else ", after unpacking it"
        folder = source.path if source.path.is_dir() else Path()
        raise InputError(
            f"{source.name} holds splits, not classes. Name one, such as {folder / one}{unpacked}."
        )
    files = in_classes or files
    if others := sorted(file.as_posix() for file in {*every} - {*files}):
        count, where = (
            console.plural(len(others), "file"),
            " in a class's folder" * bool(in_classes),
        )
        source.warn(f"left out {count}, as not {what}{where} ({listing(others, 5)}).")
    return files, bool(in_classes)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_NAMES


def _visible_files(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).resolve()
        inward = (
            n
            for n in filter(_is_visible, subfolders)
            if not here.is_relative_to((here / n).resolve())
        )
        subfolders[:] = inward
        yield from (Path(folder, name).relative_to(root) for name in filter(_is_visible, names))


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
