"""The record of which side of the split each text was on. It lives beside the model, not in it."""

import hashlib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from headwise.data.examples import Hashes
from headwise.runtime.files import replacing


def run_folder(model: Path) -> Path:
    model = model.resolve()
    return model.with_name(f"{model.name}.run")


@dataclass(frozen=True)
class SplitRecord:
    train: Hashes
    validation: Hashes
    test: Hashes

    def __add__(self, other: "SplitRecord") -> "SplitRecord":
        sides = ("train", "validation", "test")
        return SplitRecord(*(np.union1d(getattr(self, s), getattr(other, s)) for s in sides))

    @property
    def held(self) -> Hashes:
        return np.concatenate([self.validation, self.test])

    @property
    def seen(self) -> Hashes:
        """Texts that trained the model or chose it."""
        return np.concatenate([self.train, self.validation])

    @property
    def fingerprint(self) -> str:
        sides = (np.unique(side).tobytes() for side in (self.train, self.validation, self.test))
        return hashlib.sha256(b"|".join(sides)).hexdigest()[:16]

    def save(self, run: Path) -> Path:
        # Named after its content, so the model being replaced keeps its own record to the end.
        path = run / f"splits-{self.fingerprint}.npz"
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, train=self.train, validation=self.validation, test=self.test)
        return path


NO_SPLITS = SplitRecord(*[np.empty(0, np.uint64)] * 3)


def find_record(model: Path, fingerprint: str) -> SplitRecord | None:
    try:
        with np.load(run_folder(model) / f"splits-{fingerprint}.npz") as stored:
            return SplitRecord(stored["train"], stored["validation"], stored["test"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None  # the score then says that the record is missing
