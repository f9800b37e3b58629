"""Models with fp32 weights, which torch runs: a headwise folder or a Hugging Face checkpoint."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from headwise.data.spans import parse_tag
from headwise.data.tokenizing import Framing, Tokenizer
from headwise.errors import InputError
from headwise.hub import Checkpoint, open_checkpoint
from headwise.hub.generating import read_generation
from headwise.models.attribution import TorchInsides
from headwise.models.decoding import TorchDecoder
from headwise.models.encoder import Encoder
from headwise.models.language import LanguageModel
from headwise.models.runner import TorchRunner
from headwise.models.weights import fill, read_tensors, skeleton, tensors_of
from headwise.runtime.folder import WEIGHTS, Card
from headwise.runtime.generator import Generator
from headwise.runtime.insides import Insides
from headwise.runtime.predictor import Predictor
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.running import outputs_for
from headwise.runtime.saved import Saved, find_saved
from headwise.runtime.splits import SplitRecord
from headwise.spec.model import ModelSpec

# Taggers learn from sentences, and lose names that stand hundreds of tokens into a window.
TAGGER_WINDOW = 128


class SavedModel(Saved):
    def model(self) -> Encoder:
        path = self.part_folder / WEIGHTS
        model = fill(skeleton(self.spec), read_tensors(path), path)
        self.check()
        return model

    def weights(self, spec: ModelSpec) -> dict[str, Tensor]:
        """For `self.spec`, or for a part of it."""
        wanted = tensors_of(skeleton(spec))
        return {name: t.data for name, t in tensors_of(self.model()).items() if name in wanted}

    def with_words(self) -> ModelSpec | None:
        return self.spec if self.spec.words else None


def open_saved(name: str) -> SavedModel | None:
    """None if `name` is not a headwise model."""
    saved = find_saved(name)
    if saved and saved.part.weights == "int8":
        raise InputError(
            f"{name} is a shrunk model and holds only int8 weights. Give the one it was made from."
        )
    return SavedModel(saved.folder, saved.manifest) if saved else None


class Source(NamedTuple):
    """A model, and all that goes with it."""

    model: Encoder
    card: Card
    tokenizer: Tokenizer
    splits: SplitRecord | None = None
    prototypes: Prototypes | None = None
    revision: str | None = None
    partner: "Source | None" = None  # the second tower of a dual encoder

    @property
    def towers(self) -> list["Source"]:
        return [self, self.partner] if self.partner else [self]

    def generator(self) -> Generator:
        assert isinstance(self.model, LanguageModel)
        generator = Generator(self.card, self.tokenizer, TorchDecoder(self.model), self.splits)
        generator.revision, generator.insides = self.revision, self._insides()
        return generator

    def predictor(self, dtype: torch.dtype = torch.float32) -> Predictor:
        runner = TorchRunner(self.model, dtype, outputs_for(self.card))
        predictor = Predictor(self.card, self.tokenizer, runner, self.splits, self.prototypes)
        predictor.revision, predictor.insides = self.revision, self._insides()
        predictor.partner = self.partner.predictor(dtype) if self.partner else None
        return predictor

    def _insides(self) -> Callable[[], Insides]:
        return partial(
            TorchInsides, self.model, self.card, self.tokenizer.special("[PAD]", "<pad>")
        )


def open_source(name: str) -> Source:
    return _source_of(open_saved(name) or open_checkpoint(name))


def _source_of(stored: SavedModel | Checkpoint) -> Source:
    card, partner = card_of(stored), _source_of(stored.partner) if stored.partner else None
    if isinstance(stored, SavedModel):
        parts = stored.tokenizer(), stored.splits(), stored.prototypes()
        return Source(stored.model(), card, *parts, partner=partner)
    window = min(TAGGER_WINDOW, stored.spec.encoder.max_length)
    tokenizer = stored.tokenizer(Framing(window, for_tagging=True) if card.tags else None)
    return Source(stored.model(), card, tokenizer, revision=stored.revision, partner=partner)


def card_of(checkpoint: Checkpoint | SavedModel) -> Card:
    if isinstance(checkpoint, SavedModel):
        return checkpoint.manifest
    labels, config, spec = checkpoint.labels, checkpoint.config, checkpoint.spec
    if spec.generates:
        rules = read_generation(checkpoint.folder, config, spec.decoder is not None)
        return Card(task="translate" if spec.decoder else "generate", labels=[], generation=rules)
    if checkpoint.partner:
        return Card(labels=[], similarity_scale=checkpoint.similarity_scale())
    if not labels:
        return Card(labels=[])
    counts = Counter(labels)  # ImageNet has two kinds of crane
    labels = [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(labels)]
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
