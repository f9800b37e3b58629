"""Writing that leaves the old file or the new one, never part of either."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from headwise.errors import InputError


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system does not say which file it had no room for."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"Cannot write {path}: {os.strerror(error.errno)}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` once the block ends well."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with naming(path):
            yield partial
            flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_beside(out: Path) -> Iterator[Path]:
    """An empty folder on the same disk, for the holder of the lock on `out`."""
    folder = out.resolve().with_name(f".{out.resolve().name}.partial")
    shutil.rmtree(folder, ignore_errors=True)  # of a killed command
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def refuse_overlap(out: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if source.exists() and out.exists():
            around = [source, *source.resolve().parents]
            if any(out.samefile(place) for place in around):
                raise InputError(
                    f"--out would write to {out}, which is or holds the input {source}."
                )


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Keeps two commands from writing one output. The system frees the lock of a killed one."""
    path = out.with_name(f".{out.name}.lock")
    lock = FileLock(path)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another headwise command is writing {out}.") from None
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None
    try:
        with naming(out):
            yield
    finally:
        with suppress(OSError):  # Windows cannot remove an open file; there, releasing does it
            path.unlink()
        lock.release()
