"""A headwise folder, opened. Its files are read only when asked for."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from headwise.data.patching import Patcher
from headwise.data.tokenizing import Framing, Tokenizer
from headwise.errors import InputError, damaged
from headwise.runtime.folder import PROTOTYPES, Manifest, Part, check_part, is_model, read_manifest
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.splits import SplitRecord, find_record, run_folder
from headwise.spec.model import ModelSpec


def framing_for(spec: ModelSpec, max_length: int, truncate: bool) -> Framing:
    """Of a model that headwise trains."""
    tagger, window = spec.pooling is None, min(max_length, spec.encoder.max_length)
    return Framing(window, truncate, spec.pairs == "apart", tagger, by_character=tagger)


@dataclass(frozen=True)
class Saved:
    folder: Path
    manifest: Manifest
    second: bool = False  # whether it stands for a dual encoder's second tower
    _checked: list[bool] = field(default_factory=list, init=False, compare=False)

    @property
    def part(self) -> Part:
        return self.manifest.parts["partner"] if self.second else self.manifest.main

    @property
    def partner(self) -> Self | None:
        has_one = "partner" in self.manifest.parts and not self.second
        return replace(self, second=True) if has_one else None

    @property
    def spec(self) -> ModelSpec:
        return self.part.spec

    @property
    def part_folder(self) -> Path:
        return self.folder / self.part.folder

    def tokenizer(self, framing: Framing | None = None) -> Tokenizer:
        if image := self.spec.encoder.image:
            return Patcher(image)
        own = framing_for(self.spec, self.part.max_length, self.part.truncate)
        if self.manifest.tags:  # another library's tagger, which never saw our cuts
            own = own._replace(by_character=False)
        try:
            return Tokenizer.read(self.part_folder, framing or own)
        except Exception as error:  # tokenizers raises nothing more specific
            raise damaged(self.part_folder, f"its tokenizer cannot be read ({error})") from None

    def check(self) -> None:
        """After reading, so that a file which cannot be read is named on its own. Once."""
        if not self._checked:
            check_part(self.part_folder)
            self._checked.append(True)

    def splits(self) -> SplitRecord | None:
        origin = self.manifest.origin
        return find_record(self.folder, origin.split_fingerprint) if origin else None

    def prototypes(self) -> Prototypes | None:
        path = self.part_folder / PROTOTYPES
        if not path.exists() and self.manifest.abstention.distance_limit is not None:
            raise InputError(f"{self.part_folder} lacks its {PROTOTYPES}.")
        return Prototypes.read(path) if path.exists() else None


def find_saved(name: str) -> Saved | None:
    """None if `name` is not a headwise model."""
    folder = Path(name).expanduser()
    if not folder.exists() and (run_folder(folder) / "unfinished").is_dir():
        raise InputError(f"There is no model {name} yet. `headwise train --resume` finishes it.")
    return Saved(folder, read_manifest(folder)) if is_model(folder) else None
