"""What an unfinished run keeps in `model.run/unfinished`, so that it can go on after a kill."""

import json
import shutil
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from headwise.errors import InputError
from headwise.runtime.files import replacing, write_text
from headwise.spec.config import as_dict, seconds, validated
from headwise.spec.settings import MACHINE, Plan, Settings
from headwise.training import ranks
from headwise.training.checkpoints import Checkpoints

Arrays = dict[str, NDArray[Any]]
_FILE = "journal.json"
_MAY_CHANGE = {f.name for f in fields(Settings) if f.metadata.get("group") == MACHINE}
_MAY_CHANGE |= {"time_limit", "encoding", "sheet", "header"}


def _arrays_in(path: Path) -> Arrays | None:
    try:
        with np.load(path) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


class Journal:
    def __init__(self, run: Path, started: float) -> None:
        self.folder = run / "unfinished"
        self._started = started  # on the monotonic clock
        self._stored: dict[str, Any] | None = None
        self.begun = False

    @property
    def exists(self) -> bool:
        return (self.folder / _FILE).exists()

    @property
    def has_checkpoints(self) -> bool:
        return any(self.folder.glob("*/step-*"))

    @property
    def elapsed(self) -> float:
        """Seconds of work, with those that earlier attempts saved."""
        return time.monotonic() - self._started + (self._stored["elapsed"] if self._stored else 0.0)

    def resumed_settings(self, given: dict[str, Any]) -> Settings:
        """The run's own settings. Only those about the machine and the clock may be changed."""
        try:
            self._stored = stored = json.loads((self.folder / _FILE).read_text(encoding="utf-8"))
        except ValueError:
            raise InputError(
                f"{self.folder / _FILE} is damaged. --overwrite starts again."
            ) from None
        # The first machine's device may not exist on this one.
        earlier = {k: v for k, v in stored["settings"].items() if k != "device"}
        settings, earlier = validated(earlier | given), as_dict(validated(earlier))
        for key, value in as_dict(settings).items():
            if key not in _MAY_CHANGE and value != earlier.get(key):
                was = repr(earlier[key]) if key in earlier else "left to headwise"
                raise InputError(
                    f"Cannot resume with --{key.replace('_', '-')} {value!r}: it was {was}. "
                    "Leave it out, or start again with --overwrite."
                )
        return settings

    def share(self) -> None:
        """The other ranks learn what the first has read."""
        self._stored = ranks.agreed(self._stored)

    def check_data(self, fingerprint: str) -> None:
        if len({*ranks.gathered(fingerprint)}) > 1:
            raise InputError("The ranks have read different data. Give each the same files.")
        if self._stored and self._stored["plan"]["data"] != fingerprint:
            raise InputError(
                "Cannot resume: the data, with --validation and --test, is not what the run "
                "began with. Give the same files, or start again with --overwrite."
            )

    def begin(self, settings: Settings, fingerprint: str, bases: list[list[str | None]]) -> None:
        if self._stored is None:
            self.discard()
            self.plan = Plan(fingerprint)
        elif self._stored["bases"] != bases:
            raise InputError(
                f"Cannot resume: the run began from {self._stored['bases']}, and here that is "
                f"{bases}. Start again with --overwrite."
            )
        else:
            self.plan = TypeAdapter(Plan).validate_python(self._stored["plan"])
        self._settings, self._bases, self.begun = settings, bases, True
        self._write()

    def deadline(self) -> float | None:
        if self._settings.time_limit is None:
            return None
        return time.monotonic() + seconds(self._settings.time_limit) - self.elapsed

    def remember(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """The result of a stage, which is computed only if no earlier attempt finished it."""
        path = self.folder / f"{name}.npz"
        if (earlier := ranks.agreed(_arrays_in(path) if ranks.leads() else None)) is not None:
            return earlier
        arrays: dict[str, Any] = ranks.agreed(compute())
        if not ranks.leads():
            return arrays
        self._write()
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)
        shutil.rmtree(self.folder / name, ignore_errors=True)  # its checkpoints
        return arrays

    def checkpoints(self, stage: str) -> Checkpoints:
        return Checkpoints(self.folder / stage, self._settings.checkpoint_seconds, self._write)

    def discard(self) -> None:
        if not ranks.leads():
            return
        (self.folder / _FILE).unlink(missing_ok=True)  # first, so half a folder is not resumed
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()  # only if it is empty

    def _write(self) -> None:
        if not ranks.leads():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        state = {
            "settings": as_dict(self._settings),
            "bases": self._bases,
            "plan": asdict(self.plan),
            "elapsed": self.elapsed,
        }
        write_text(self.folder / _FILE, json.dumps(state))
