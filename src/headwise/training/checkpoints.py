"""Checkpoints of one stage of a run, which survive a kill in the middle of a save."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from headwise import console
from headwise.models.weights import write_tensors
from headwise.runtime.files import replacing

Sections = Mapping[str, Mapping[str, Tensor]]


class Checkpoints:
    def __init__(
        self, folder: Path, every_seconds: float, after_save: Callable[[], None] = lambda: None
    ) -> None:
        self._folder, self._every_seconds, self._after_save = folder, every_seconds, after_save
        self._last_save = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last_save >= self._every_seconds

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.safetensors"), reverse=True)

    def save(self, step: int, sections: Sections, facts: dict[str, Any]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        tensors = {f"{s}/{name}": t for s, part in sections.items() for name, t in part.items()}
        with replacing(self._folder / f"step-{step:09d}.safetensors") as partial:
            write_tensors(tensors, partial, {"facts": json.dumps(facts)})
        for old in self._newest_first()[2:]:
            old.unlink()
        self._after_save()
        self._last_save = time.monotonic()

    def latest(self) -> tuple[Sections, dict[str, Any]] | None:
        for path in self._newest_first():
            try:
                with safe_open(path, "pt") as file:
                    sections: dict[str, dict[str, Tensor]] = {}
                    for key in file.keys():  # noqa: SIM118 (not a dict)
                        section, _, name = key.partition("/")
                        sections.setdefault(section, {})[name] = file.get_tensor(key)
                    return sections, json.loads(file.metadata()["facts"])
            except (SafetensorError, OSError, ValueError):
                console.warn(f"The checkpoint {path.name} is damaged; using the one before it.")
                path.unlink()
        return None


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C sets the event, so that the step can finish and be saved. A second one stops now."""
    pressed = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(*_: object) -> None:
        if pressed.is_set():
            raise KeyboardInterrupt
        pressed.set()

    previous = signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, previous)
    if pressed.is_set():
        raise KeyboardInterrupt
