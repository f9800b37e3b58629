"""A file on its way to being a table: where its bytes are, and what was worked out about it."""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO

from headwise import console
from headwise.errors import InputError, listing

MAX_CELL_CHARACTERS = 10_000_000
# Text packs to about a quarter of its size, and a sheet's XML to about a twentieth.
MAX_UNPACKED_RATIO = 100
ALWAYS_UNPACKED_BYTES = 500_000_000
BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Options:
    """What the user or the model says about a file. What is None is worked out."""

    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    names: tuple[str, ...] = ()  # expected columns: a line that holds them is the header
    lines: bool = False  # whether a text file is just lines, whatever they look like
    silent: bool = False  # for a look at a file that is read again later


@dataclass
class Source:
    name: str  # for messages
    path: Path  # moves to a temporary copy as the file is unpacked and decoded
    options: Options
    cleanup: ExitStack
    notes: list[str] = field(default_factory=list)
    _repairs: dict[str, tuple[int, list[int]]] = field(default_factory=dict)

    def start(self, size: int) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    def open(self) -> IO[str]:
        return self.path.open(encoding="utf-8-sig", newline="")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number, and its text without the line end."""
        with self.open() as file:
            for number, line in enumerate(file, 1):
                yield number, line.rstrip("\r\n")

    def rewrite(self) -> IO[bytes]:
        """A temporary file, which is this source's from now on."""
        folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.path = Path(folder, "copy")
        return self.path.open("wb")

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def check_cell(self, line: int, characters: int) -> None:
        if characters > MAX_CELL_CHARACTERS:
            raise self.error(line, f"a text is over {MAX_CELL_CHARACTERS:,} characters, the limit.")

    def repaired(self, line: int, what: str) -> None:
        """Count a row towards one warning, in which `{}` stands for "3 rows"."""
        count, lines = self._repairs.get(what, (0, []))
        self._repairs[what] = count + 1, [*lines, line][:5]

    def warn(self, message: str) -> None:
        if not self.options.silent:
            console.warn(f"{self.name}: {message}")

    def say_notes(self) -> None:
        if self.notes and not self.options.silent:
            console.say(f"{self.name}: {'; '.join(self.notes)}.")

    def warn_of_repairs(self) -> None:
        for what, (count, lines) in self._repairs.items():
            where = f"line{'s' * (count > 1)} {listing(lines)}{', ...' * (count > len(lines))}"
            self.warn(f"{what.replace('{}', console.plural(count, 'row'), 1)} ({where}).")


@cache  # a stream can be read only once, and a command may look at its input twice
def spooled(stream: IO[bytes] | Path) -> tuple[Path, object]:
    """A copy of standard input or of a pipe, and the folder that must outlive its use."""
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with ExitStack() as stack:
        file = stack.enter_context(stream.open("rb")) if isinstance(stream, Path) else stream
        shutil.copyfileobj(file, stack.enter_context(Path(folder.name, "copy").open("wb")))
    return Path(folder.name, "copy"), folder


def standard_input() -> Path:
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- stands for standard input, but nothing is piped into it.")
    return spooled(sys.stdin.buffer)[0]


def check_unpacked(source: Source, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED_BYTES, packed * MAX_UNPACKED_RATIO):
        raise InputError(
            f"{source.name} unpacks to more than {ALWAYS_UNPACKED_BYTES // 10**6} MB and more than "
            f"{MAX_UNPACKED_RATIO} times its size, which is the limit."
        )


def gunzip(source: Source) -> None:
    """Unpack once, since every reader goes over the file's start or the whole of it twice."""
    size = source.path.stat().st_size
    with gzip.open(source.path) as packed, source.rewrite() as copy:
        while block := packed.read(BLOCK_BYTES):
            copy.write(block)
            check_unpacked(source, size, copy.tell())
