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
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from headwise.data.labels import LabelType
from headwise.data.tokenizing import TARGET_TOKENIZER, TOKENIZER
from headwise.errors import InputError, damaged
from headwise.runtime.files import flush_to_disk, write_text
from headwise.spec.config import describe
from headwise.spec.model import ModelSpec
from headwise.spec.parts import Spec
from headwise.spec.search import Search
from headwise.spec.settings import TaskName

FORMAT_VERSION = 4
MANIFEST = "headwise.json"
WEIGHTS = "model.safetensors"
PROTOTYPES = "prototypes.safetensors"
GRAPH = "model.onnx"
ENCODER_GRAPH = "encoder.onnx"
PROBES = "probes.safetensors"
_GRAPHS = [graph + ending for graph in (GRAPH, ENCODER_GRAPH) for ending in ("", ".data")]
_FILES = (WEIGHTS, TOKENIZER, TARGET_TOKENIZER, PROTOTYPES, PROBES, *_GRAPHS)
_PART = r"^(classifier|fallback|language_model|embedder|partner)-[0-9a-f]{12}$"


class Part(Spec):
    folder: Annotated[str, Field(pattern=_PART)]  # so it cannot lead elsewhere
    spec: ModelSpec
    max_length: int
    truncate: bool = False
    weights: Literal["fp32", "int8"] = "fp32"
    sure_gap: NonNegativeFloat | None = None  # between its top logits; below it, the fallback runs


class Columns(Spec):
    text: list[str]
    label: str | list[str]

    @classmethod
    def of(cls, text: list[str], label: list[str]) -> Self:
        return cls(text=text, label=label[0] if len(label) == 1 else label)

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label


class Scale(Spec):
    """Of the numbers that a regressor learned from."""

    mean: float
    deviation: PositiveFloat
    low: float
    high: float


class Calibration(Spec):
    temperature: PositiveFloat = 1.0
    fitted_on: Literal["validation", "cross_validation", "nothing"] = "nothing"
    thresholds: list[float] | None = None  # the probability at which each label is given
    margin: float | None = None  # within which nine of ten predicted numbers lie
    outside_penalty: float = 0.0  # taken from the logit of a tagger's O


class Abstention(Spec):
    distance_limit: PositiveFloat | None = None  # from the prototypes; further is unfamiliar
    precision: float | None = None  # that answers at `least_confidence` or more are sure to have
    least_confidence: float | None = None


class Histogram(Spec):
    edges: list[float]  # between the bins; none where the bins are labels
    counts: list[int]


class Reference(Spec):
    """How held-out texts and their answers were spread, for a server to tell drift by."""

    rows: int
    histograms: dict[str, Histogram]
    mean: list[float] | None = None  # of the texts' vectors
    variance: float | None = None  # of those, summed


class Origin(Spec):
    base: str | None  # a hub name or a folder's last name; None from scratch
    revision: str | None
    seed: int
    data_fingerprint: str
    split_fingerprint: str
    ancestors_recorded: bool = True  # False if it continues a model whose splits were unknown
    from_scratch: bool = False  # whether no published model is among its ancestors


class Generation(Spec):
    """How a model begins, ends and searches for what it writes."""

    start: NonNegativeInt  # a decoder's first input, or a causal model's after a blank prompt
    first: NonNegativeInt | None = None  # a token that is always written first
    end: NonNegativeInt
    banned: tuple[NonNegativeInt, ...] = ()
    stops_early: bool = False  # once as many outputs have ended as there are beams
    usual_tokens: PositiveInt = 128  # the limit on an output, unless its source is long
    by_sentence: bool = False  # whether it learned from single sentences, so must be given those
    prefixes: tuple[str, ...] = ()  # that name a job, and go before each piece of a long source
    search: Search = Search()


class Card(Spec):
    """What is known of a model besides its weights. Of the data it holds aggregates only."""

    task: TaskName = "classify"
    labels: list[str]  # classes, labels or entity types
    label_type: LabelType = "text"
    class_rows: list[int] | None = None
    tags: list[str] | None = None  # a tagger's outputs, if not O and then B and I of each label
    never_empty: bool = False  # whether every training row had one of several labels
    scale: Scale | None = None
    window_sharpness: NonNegativeFloat = 2.0  # 0 takes the mean of windows, and more their maximum
    columns: Columns | None = None
    calibration: Calibration = Calibration()
    abstention: Abstention = Abstention()
    origin: Origin | None = None
    reference: Reference | None = None
    generation: Generation | None = None
    scripts: list[str] | None = None  # that it can read; None leaves that to its vocabulary
    keeps_alignment: bool = False  # whether its training guarded the alignment of languages
    similarity_scale: PositiveFloat = 20.0  # turns the cosine of two vectors into a logit
    sides: tuple[str, str] | None = None  # the columns that two towers learned from
    keywords: list[list[str]] | None = None  # of each topic, where the labels are topics

    @property
    def only_embeds(self) -> bool:
        """Whether it has no head."""
        return self.task == "classify" and not self.labels


Role = Literal["classifier", "fallback", "language_model", "embedder", "partner"]
_MAIN: tuple[Role, ...] = ("classifier", "language_model", "embedder")


class Manifest(Card):
    format_version: int
    parts: dict[Role, Part]

    @property
    def main(self) -> Part:
        return next(self.parts[role] for role in _MAIN if role in self.parts)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.parts.keys().isdisjoint(_MAIN) or (self.main.sure_gap is None) == (
            "fallback" in self.parts
        ):
            raise ValueError("it needs a classifier, with a sure_gap if there is a fallback")
        if self.keywords is not None and len(self.keywords) != len(self.labels):
            raise ValueError("it needs keywords for each topic")
        if self.main.spec.generates != (self.generation is not None):
            raise ValueError("a model that writes needs rules for generation, and no other does")
        return self


def is_model(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def version_of(folder: Path) -> str | None:
    """Changes with the model in a folder; None if there is none. A manifest names its parts by
    their content, and a Hugging Face folder is told by its files' sizes and times."""
    try:
        if is_model(folder):
            stamp = (folder / MANIFEST).read_bytes()
        elif (folder / "config.json").is_file():
            files = ((path.name, path.stat()) for path in sorted(folder.iterdir()))
            stamp = repr([(name, s.st_size, s.st_mtime_ns) for name, s in files]).encode()
        else:
            return None
    except OSError:
        return None
    return hashlib.sha256(stamp).hexdigest()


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


def _files_of(part: Path) -> list[Path]:
    return [part / name for name in sorted(_FILES) if (part / name).exists()]


def _digest(part: Path, undo_crlf: bool = False) -> str:
    digest = hashlib.sha256()
    for path in _files_of(part):
        with path.open("rb") as file:
            if undo_crlf and path.suffix == ".json":
                digest.update(hashlib.sha256(file.read().replace(b"\r\n", b"\n")).digest())
            else:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def seal_part(staged: Path, name: str) -> str:
    """Rename the folder `staged / name` after its content, and return the new name."""
    for path in _files_of(staged / name):
        flush_to_disk(path)
    return (staged / name).rename(staged / f"{name}-{_digest(staged / name)}").name


def check_part(part: Path, origin: Path | None = None) -> None:
    """A changed weight would only make answers wrong. git on Windows changes line ends."""
    if not any(part.name.endswith(_digest(part, undo)) for undo in (False, True)):
        names = ", ".join(path.name for path in _files_of(part))
        raise damaged(origin or part, f"one of its files ({names}) has changed since it was saved")


def copy_part(source: Path, staged: Path) -> None:
    """Refuses one whose content is not what its name says."""
    (copy := staged / source.name).mkdir(parents=True)
    for path in _files_of(source):
        flush_to_disk(shutil.copyfile(path, copy / path.name))
    check_part(copy, source)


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
            for name in _FILES:
                (out / folder / name).unlink(missing_ok=True)
            (out / folder).rmdir()
