"""A zip of images. Nothing is unpacked, so no path in it can lead anywhere."""

import zipfile
from pathlib import Path

from headwise.data.formats.decoding import guess_encoding, is_utf8
from headwise.data.pictures import Picture
from headwise.errors import InputError

_NAMES_ARE_UTF8 = 0x800


def members(path: Path) -> dict[str, Picture]:
    """Each file, by its name in the zip."""
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    stored = [
        entry.filename.encode("utf-8" if entry.flag_bits & _NAMES_ARE_UTF8 else "cp437", "replace")
        for entry in entries
    ]
    # Windows writes names in its own code page, and does not say which.
    legacy = [name + b"\n" for name in stored if not is_utf8(name)]
    encoding = guess_encoding(str(path), legacy) if legacy else "utf-8"
    names = [
        name.decode("utf-8" if is_utf8(name) else encoding, "replace").replace("\\", "/")
        for name in stored
    ]
    return {
        name: Picture.of(name, (archive, entry), f"{path.absolute()}/{name}")
        for name, entry in zip(names, entries, strict=True)
    }
