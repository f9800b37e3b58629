"""A folder or a hub name, to a Predictor."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from headwise.data.spans import parse_tag
from headwise.data.tokenizing import Framing, Tokenizer
from headwise.errors import InputError
from headwise.hub import Checkpoint, open_checkpoint
from headwise.hub.tokenizer import read_tokenizer
from headwise.models.device import choose_device
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner
from headwise.models.weights import fill, read_tensors, skeleton
from headwise.runtime.folder import PROTOTYPES, WEIGHTS, Card, Manifest, is_model, read_manifest
from headwise.runtime.predictor import Predictor
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.splits import SplitRecord, find_record, run_folder
from headwise.spec.model import ModelSpec

# Taggers learn from sentences, and lose names that stand hundreds of tokens into a window.
TAGGER_WINDOW = 128


def framing_for(spec: ModelSpec, max_length: int, truncate: bool) -> Framing:
    """Of a model that headwise trains."""
    tagger, window = spec.pooling is None, min(max_length, spec.encoder.max_length)
    return Framing(window, truncate, spec.pairs == "apart", tagger, by_character=tagger)


@dataclass(frozen=True)
class SavedModel:
    """A headwise folder. Its files are read only when asked for."""

    folder: Path
    manifest: Manifest

    @property
    def spec(self) -> ModelSpec:
        return self.manifest.parts["classifier"].spec

    @property
    def part_folder(self) -> Path:
        return self.folder / self.manifest.parts["classifier"].folder

    def model(self) -> Encoder:
        path = self.part_folder / WEIGHTS
        return fill(skeleton(self.spec), read_tensors(path), path)

    def weights(self, spec: ModelSpec) -> dict[str, Tensor]:
        """For `self.spec`, or for that spec without its head."""
        named = self.model().named_parameters()
        return {name: p.data for name, p in named if spec.head or not name.startswith("head.")}

    def tokenizer(self, framing: Framing | None = None) -> Tokenizer:
        part = self.manifest.parts["classifier"]
        own = framing_for(part.spec, part.max_length, part.truncate)
        return read_tokenizer(self.part_folder, framing or own)

    def splits(self) -> SplitRecord | None:
        origin = self.manifest.origin
        return find_record(self.folder, origin.split_fingerprint) if origin else None

    def prototypes(self) -> Prototypes | None:
        path = self.part_folder / PROTOTYPES
        return Prototypes.read(path) if path.exists() else None


def open_saved(name: str) -> SavedModel | None:
    """None if `name` is not a headwise model."""
    folder = Path(name).expanduser()
    if not folder.exists() and run_folder(folder).is_dir():
        raise InputError(f"There is no model {name} yet. `headwise train --resume` finishes it.")
    return SavedModel(folder, read_manifest(folder)) if is_model(folder) else None


def predictor_of(
    model: Encoder,
    card: Card,
    tokenizer: Tokenizer,
    splits: SplitRecord | None,
    prototypes: Prototypes | None,
) -> Predictor:
    if card.abstention.distance_limit is None:
        return Predictor(card, tokenizer, TorchRunner(model), splits)
    if prototypes is None:
        raise InputError(f"The model lacks its {PROTOTYPES}.")
    return Predictor(card, tokenizer, TorchRunner(model, outputs="both"), splits, prototypes)


def load_predictor(name: str, device: str, threads: int | None) -> Predictor:
    target = choose_device(device, threads)
    if saved := open_saved(name):
        model = saved.model().to(target)
        return predictor_of(
            model, saved.manifest, saved.tokenizer(), saved.splits(), saved.prototypes()
        )
    checkpoint = open_checkpoint(name)
    card = _card_of(checkpoint)
    window = min(TAGGER_WINDOW, checkpoint.spec.encoder.max_length)
    tokenizer = checkpoint.tokenizer(Framing(window, for_tagging=True) if card.tags else None)
    return Predictor(card, tokenizer, TorchRunner(checkpoint.model().to(target)))


def _card_of(checkpoint: Checkpoint) -> Card:
    name, labels, config = checkpoint.name, checkpoint.labels, checkpoint.config
    if not labels:
        raise InputError(
            f"{name} has no head for texts or tokens. Give it one: "
            f"headwise train DATA --base {name} --out DIR"
        )
    if len({*labels}) < len(labels):
        raise config.unsupported("id2label")
    if checkpoint.spec.pooling is None:
        kinds = [kind for kind in dict.fromkeys(parse_tag(tag)[1] for tag in labels) if kind]
        return Card(task="tag", labels=kinds, tags=labels)
    tasks: dict[str, Any] = {
        "single_label_classification": "classify",
        "multi_label_classification": "multilabel",
    }
    if len(labels) == 1 and config.get("problem_type") != "multi_label_classification":
        return Card(task="regress", labels=[], window_sharpness=0)
    return Card(
        task=config.choice("problem_type", tasks, "single_label_classification"), labels=labels
    )
