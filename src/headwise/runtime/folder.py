"""The model folder: `headwise.json`, and a subfolder for each part that it lists.

A part's subfolder is named after its content and the manifest is written last, in one step.
So a folder holds one whole model at every moment, also while it is being replaced.
"""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, ValidationError

from headwise.data.examples import LabelType
from headwise.errors import InputError
from headwise.runtime.files import flush_to_disk, write_text
from headwise.spec.config import describe
from headwise.spec.model import ModelSpec, Spec

FORMAT_VERSION = 1
MANIFEST = "headwise.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
_PART = r"^classifier-[0-9a-f]{12}$"


class Part(Spec):
    folder: Annotated[str, Field(pattern=_PART)]  # so it cannot lead elsewhere
    spec: ModelSpec
    max_length: int


class Columns(Spec):
    text: list[str]
    label: str


class Calibration(Spec):
    temperature: PositiveFloat = 1.0
    fitted_on: Literal["validation", "cross_validation", "nothing"] = "nothing"


class Origin(Spec):
    base: str | None  # a hub name or a folder's last name; None from scratch
    revision: str | None
    seed: int
    data_fingerprint: str
    split_fingerprint: str


class Card(Spec):
    """What is known of a model besides its weights. Of the data it holds aggregates only."""

    task: Literal["classify"] = "classify"
    labels: list[str]
    label_type: LabelType = "text"
    class_rows: list[int] | None = None
    columns: Columns | None = None
    calibration: Calibration = Calibration()
    origin: Origin | None = None


class Manifest(Card):
    format_version: int
    parts: dict[str, Part]


def is_model(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if isinstance(stored, dict) and stored.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format version {stored['format_version']}, and this headwise "
                f"reads up to {FORMAT_VERSION}. Upgrade headwise."
            )
        return Manifest.model_validate(stored)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {describe(error)}") from None
    except (OSError, json.JSONDecodeError, UnicodeError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def seal_part(staged: Path, name: str) -> str:
    """Rename the folder `staged / name` after its content, and return the new name."""
    digest = hashlib.sha256()
    for path in sorted((staged / name).iterdir()):
        flush_to_disk(path)
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return (staged / name).rename(staged / f"{name}-{digest.hexdigest()[:12]}").name


def publish(staged: Path, manifest: Manifest, out: Path) -> None:
    """Move the sealed parts in `staged` to `out`. Files that headwise did not write stay."""
    text = manifest.model_dump_json(indent=1) + "\n"
    if not out.exists():
        write_text(staged / MANIFEST, text)
        staged.rename(out)
        return
    new = {part.folder for part in manifest.parts.values()}
    for folder in new:
        (out / folder).mkdir(exist_ok=True)
        for path in (staged / folder).iterdir():
            shutil.move(path, out / folder / path.name)  # `out` may be a mount of its own
    write_text(out / MANIFEST, text)
    # Also the parts of a run that was killed here, which no manifest lists.
    for folder in {path.name for path in out.iterdir() if re.fullmatch(_PART, path.name)} - new:
        with suppress(OSError):  # on Windows, a server may still have them open
            for name in (WEIGHTS, TOKENIZER):
                (out / folder / name).unlink(missing_ok=True)
            (out / folder).rmdir()
