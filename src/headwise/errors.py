"""The error for anything that the user can put right."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or usage. The message names the cause; the command exits with status 2."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted and shortened, for a message."""
    shown = [text if len(text := repr(item)) <= 60 else text[:57] + "..." for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
