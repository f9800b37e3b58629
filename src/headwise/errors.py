"""The errors that users meet."""

from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """Bad input or usage. The message names the cause; the command exits with status 2."""


class GuardError(RuntimeError):
    """No shrunk model kept the score. `report` lists those that were tried."""

    def __init__(self, report: dict[str, Any]) -> None:
        super().__init__(
            f"No candidate stayed within --max-drop {report['max_drop']:g}, so nothing was "
            "written. Allow a larger drop, or keep the original."
        )
        self.report = report


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted and shortened, for a message."""
    shown = [text if len(text := repr(item)) <= 60 else text[:57] + "..." for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def damaged(path: object, cause: object) -> InputError:
    """For a part of a model."""
    return InputError(f"{path} is damaged: {str(cause).rstrip('.')}. Copy the model again.")
