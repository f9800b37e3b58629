"""Bytes in any usual encoding to UTF-8, which is all that the readers see."""

import codecs
import struct
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from os import cpu_count
from pathlib import Path

from headwise.data.formats.source import BLOCK_BYTES, Source
from headwise.errors import InputError

_SAMPLE_BYTES = 100_000


def check_encoding(name: str | None) -> None:
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise InputError(f"--encoding {name!r} is not a known encoding.") from None


def is_wide(start: bytes) -> bool:
    """UTF-16 and UTF-32 have a byte order mark, or else a zero byte by the first line's end."""
    marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    line, _, rest = start.partition(b"\n")
    has_zero = b"\0" in line or (rest.startswith(b"\0") and not line.isascii())
    return marked or (has_zero and start.count(0) > len(start) / 100)


def is_utf8(data: bytes | memoryview) -> bool:
    try:
        if len(data) < BLOCK_BYTES // 2:
            str(data, "utf-8")
        else:  # Arrow checks several times faster, but is slow to import
            import pyarrow as pa

            buffers = [None, pa.py_buffer(struct.pack("ii", 0, len(data))), pa.py_buffer(data)]
            pa.Array.from_buffers(pa.string(), 1, buffers).validate(full=True)
    except ValueError:
        return False
    return True


def guess_encoding(name: str, pieces: Iterable[bytes]) -> str:
    """The encoding of lines or whole files. Only those that are not ASCII say anything."""
    import chardet

    sample, size = [], 0
    for piece in pieces:
        if not piece.isascii() or is_wide(piece):
            sample.append(piece)
            if (size := size + len(piece)) > _SAMPLE_BYTES:
                break
    if 2 * sum(is_utf8(piece) and not is_wide(piece) for piece in sample) > len(sample):
        return "utf-8"  # with some damage, which a code page would spread to every line
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(b"".join(sample), encoding_era=era, prefer_superset=True)["encoding"]
    if found is None:
        raise InputError(f"{name} does not hold text. If it does, name its --encoding.")
    return codecs.lookup(found).name


def undecodable(name: str, encoding: str, error: UnicodeError, lines_before: int = 0) -> InputError:
    if isinstance(error, UnicodeDecodeError):
        before = error.object[: error.start].decode(error.encoding, "replace")
        lines_before += before.count("\n")
    return InputError(
        f"{name}, line {lines_before + 1}: not {encoding} text. Mend that line, or name the file's "
        "encoding with --encoding, such as gbk, shift_jis, cp1252 or utf-16."
    )


def decode(source: Source) -> None:
    """Leave `source` as valid UTF-8."""
    encoding, start = source.options.encoding, source.start(_SAMPLE_BYTES)
    if start.startswith(codecs.BOM_UTF8):  # one --encoding serves all of a command's files
        encoding = "utf-8"
    elif not encoding and is_wide(start):
        encoding = guess_encoding(source.name, [start])
    if codecs.lookup(encoding or "utf-8").name == "utf-8" and _holds_utf8(source.path):
        return
    if not encoding:
        with source.path.open("rb") as file:
            encoding = guess_encoding(source.name, file)
    _transcode(source, encoding)
    if not source.options.encoding:
        source.notes.append(f"encoded as {encoding}")


def _holds_utf8(path: Path) -> bool:
    def is_valid(start: int) -> bool:
        with path.open("rb") as file:
            file.seek(start)
            block = memoryview(file.read(BLOCK_BYTES + 3))
        # A character belongs to the block that it starts in.
        first, last = (_next_character(block, at) for at in (0, BLOCK_BYTES))
        return is_utf8(block[first if start else 0 : last])

    with ThreadPoolExecutor(cpu_count()) as pool:
        return all(pool.map(is_valid, range(0, path.stat().st_size, BLOCK_BYTES)))


def _next_character(block: memoryview, at: int) -> int:
    return at + len(list(takewhile(lambda byte: 0x80 <= byte < 0xC0, block[at : at + 3])))


def _transcode(source: Source, encoding: str) -> None:
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 0
    with source.path.open("rb") as file, source.rewrite() as copy:
        try:
            while block := file.read(BLOCK_BYTES):
                text = decoder.decode(block, final=not file.peek(1))
                copy.write(text.encode())
                lines += text.count("\n")
        except UnicodeError as error:
            raise undecodable(source.name, encoding, error, lines) from None
