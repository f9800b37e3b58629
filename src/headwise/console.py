"""Progress and warnings, on stderr."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)
_MUTE = ContextVar("mute", default=False)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 15

# Takes the work done, the total if known, and a note such as the loss.
Advance = Callable[[int, int | None, str], None]


def printable(text: str) -> str:
    """One line in which a user's text cannot move the cursor or forge a message."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}"


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    """Hide progress. Warnings still show."""
    token = _QUIET.set(quiet or _MUTE.get())
    try:
        yield
    finally:
        _QUIET.reset(token)


def mute() -> None:
    """For a process that repeats what another one says."""
    _QUIET.set(True)
    _MUTE.set(True)


def say(message: str) -> None:
    if not _QUIET.get():
        print(printable(message), file=sys.stderr, flush=True)


def end_line() -> None:
    """So that a warning does not run on from text that is being streamed."""
    print(file=sys.stderr)


def warn(message: str) -> None:
    if not _MUTE.get():
        print(printable(f"Warning: {message}"), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, start: int = 0) -> Iterator[Advance]:
    """A bar on a terminal, and a line now and then in a log."""
    began = logged = time.monotonic()

    def status(done: int, total: int | None, note: str) -> str:
        if total is None:
            return f"{done:,} {note}"
        left = (time.monotonic() - began) / max(done - start, 1) * (total - done)
        return "  ".join(filter(None, [f"{done:,}/{total:,}", note, f"{clock(left)} left"]))

    def log(done: int, total: int | None, note: str) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            say(f"{title}: {status(done, total, note)}")

    if _QUIET.get() or not sys.stderr.isatty():
        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(title, total=None, status="")
        yield lambda done, total, note: bar.update(
            task, completed=done, total=total, status=status(done, total, note)
        )
