"""Reads any family's checkpoint into our spec and blocks."""

import pickle
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from headwise.data.patching import Patcher
from headwise.data.tokenizing import Framing, Tokenizer
from headwise.errors import InputError, listing
from headwise.hub import clip
from headwise.hub.families import FAMILIES
from headwise.hub.family import Config, Family
from headwise.hub.fetch import ALIASES, fetch, read_json, weight_files
from headwise.hub.sentences import sentence_pooling, stated_length
from headwise.hub.tokenizer import read_tokenizer
from headwise.hub.vision import PREPARING, PREPROCESSOR
from headwise.models.encoder import Encoder
from headwise.models.weights import fill, read_tensors, skeleton, tensors_of
from headwise.spec.config import describe
from headwise.spec.model import ModelSpec

# In any family, these would change the arithmetic without changing a tensor's name.
_REQUIRED: dict[str, Any] = {
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": None,
}
_TASK_HEADS = r"classifier\.|qa_outputs\."
LOGIT_BIAS = "final_logits_bias"  # absent where it is all zeros
_COPIES = (
    "shared.weight",
    "encoder.embed_tokens.weight",
    "decoder.embed_tokens.weight",
    "lm_head.weight",
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None
    config: Config
    family: Family
    spec: ModelSpec
    labels: list[str]  # of its head for texts or for tokens, if it has one
    partner: "Checkpoint | None" = None  # the second tower of a dual encoder

    def model(self) -> Encoder:
        """As published: with its head for labels or for writing, or else its pooling."""
        return fill(skeleton(self.spec), self.weights(self.spec), self.name)

    def tokenizer(self, framing: Framing | None = None) -> Tokenizer:
        if image := self.spec.encoder.image:
            return Patcher(image)
        own = Framing(self.spec.encoder.max_length, for_tagging=self.spec.pooling is None)
        if not (self.spec.head or self.spec.words):
            own = Framing(stated_length(self.folder, own.max_length), truncate=True)
        tokenizer = read_tokenizer(self.folder, framing or own)
        if tokenizer.vocab_size > self.spec.encoder.vocab_size:
            raise InputError(
                f"{self.name}: the tokenizer has {tokenizer.vocab_size:,} tokens "
                f"and the model only {self.spec.encoder.vocab_size:,}."
            )
        return tokenizer

    def similarity_scale(self) -> float:
        """Of a dual encoder."""
        if clip.SCALE not in (stored := self._stored_tensors()):
            raise InputError(f"{self.name} lacks the tensor {clip.SCALE!r}.")
        return float(stored[clip.SCALE].exp())

    def with_words(self) -> ModelSpec | None:
        """The model with its head for the vocabulary, if that was published."""
        if self.spec.words:
            return self.spec
        stored, spec = self._stored_tensors(), self.family.with_words(self.config)
        names = [name for name in tensors_of(skeleton(spec)) if name.startswith("words.")]
        whole = all(
            theirs in stored for ours in names for theirs in self.family.their_names(ours, spec)
        )
        return spec if whole and self.config.get("tie_word_embeddings", True) else None

    def weights(self, spec: ModelSpec) -> dict[str, Tensor]:
        """Under our names, for `self.spec` or for its encoder alone."""
        stored, family, weights = self._stored_tensors(), self.family, {}
        for ours, like in tensors_of(skeleton(spec)).items():
            theirs = family.their_names(ours, spec)
            if theirs == [LOGIT_BIAS]:
                stored[LOGIT_BIAS] = stored.get(LOGIT_BIAS, torch.zeros(like.shape)).flatten()
            if theirs[0] not in stored and (copy := next((n for n in _COPIES if n in stored), "")):
                # Of tensors that are tied, any one may be the one that was saved.
                stored |= {name: stored[copy] for name in theirs if name in _COPIES}
            if missing := [name for name in theirs if name not in stored]:
                raise InputError(f"{self.name} lacks the tensor {listing(missing)}.")
            parts = [stored[name] if name in _COPIES else stored.pop(name) for name in theirs]
            weights[ours] = torch.cat(parts) if len(parts) > 1 else parts[0]
            if re.search(family.transposed, ours):
                weights[ours] = weights[ours].T.contiguous()
            if re.search(family.squeezed, ours) and weights[ours].numel() == like.numel():
                weights[ours] = weights[ours].reshape(like.shape)
        passed_over = [family.unused, r"shared\.weight"]
        if spec.head is None:
            passed_over += [_TASK_HEADS, *(rf"{name}\." for name in family.head_modules.values())]
        if family.decoder and spec.decoder is None:
            passed_over += [r"decoder\.", LOGIT_BIAS]
        if unknown := [name for name in stored if not re.match("|".join(passed_over), name)]:
            raise InputError(f"{self.name} has unknown tensors: {listing(sorted(unknown))}.")
        return weights

    def _stored_tensors(self) -> dict[str, Tensor]:
        files = weight_files(self.folder)
        if not files:
            raise InputError(f"{self.name} has no model.safetensors or pytorch_model.bin.")
        tensors = {}
        for path in files:
            stored = _read_pickled(path) if path.suffix == ".bin" else read_tensors(path)
            for name, tensor in stored.items():
                name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
                tensors[name.removeprefix(self.family.prefix)] = tensor
        return tensors


def _read_pickled(path: Path) -> dict[str, Tensor]:
    try:
        tensors: dict[str, Tensor] = torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
        raise InputError(f"{path} is damaged, or holds more than plain tensors.") from None
    return tensors


def open_checkpoint(name: str | Path) -> Checkpoint:
    """A folder or a hub name. Weights and tokenizer are read only when asked for."""
    name = str(name) if Path(name).is_dir() else ALIASES.get(str(name), str(name))
    folder, revision = fetch(name)
    if not (folder / "config.json").exists():
        raise InputError(f"{name} is not a model: it has neither headwise.json nor config.json.")
    config = Config(name, read_json(folder / "config.json"))
    family = FAMILIES.get(config["model_type"])
    if family is None:
        raise InputError(
            f"{name} is of the family {config['model_type']!r}; headwise loads "
            f"{', '.join(FAMILIES)}."
        )
    for key, value in {**_REQUIRED, **family.required}.items():
        if config.get(key, value) != value:
            raise config.unsupported(key)
    if family.reads_images and (folder / PREPROCESSOR).exists():
        config = Config(name, {**config.values, PREPARING: read_json(folder / PREPROCESSOR)})
    labels = _labels(config)
    try:
        if family is clip.VISION:
            first, second = (_tower(config, key, folder, revision) for key in clip.TOWERS)
            return replace(first, partner=second)
        encoder = family.encoder(config)
        if labels:
            tagger = _is_for(config, "TokenClassification")
            spec = ModelSpec(encoder=encoder, **family.head_spec(config, len(labels), tagger))
        elif family.reads_images:
            spec = ModelSpec(encoder=encoder, **family.head(config))
        elif encoder.causal or family.decoder:
            spec = family.with_words(config)
        else:
            spec = ModelSpec(encoder=encoder, **sentence_pooling(name, folder))
    except ValidationError as error:
        raise InputError(f"{name}: config.json is not valid: {describe(error)}") from None
    return Checkpoint(name, folder, revision, config, family, spec, labels)


def _tower(whole: Config, key: str, folder: Path, revision: str | None) -> Checkpoint:
    if _labels(whole):
        raise InputError(f"{whole.source}: CLIP loads as a dual encoder, not as a classifier.")
    family, config = clip.TOWERS[key], clip.tower_config(whole, key)
    pooled = {"projection": config["projection_dim"], "normalize": True, **family.head(config)}
    spec = ModelSpec(encoder=family.encoder(config), **pooled)
    return Checkpoint(whole.source, folder, revision, config, family, spec, [])


def _is_for(config: Config, job: str) -> bool:
    return any(name.endswith(f"For{job}") for name in config.get("architectures", []))


def _labels(config: Config) -> list[str]:
    if not any(_is_for(config, f"{unit}Classification") for unit in ("Sequence", "Token", "Image")):
        return []
    names = config.get("id2label", {})
    count = len(names) or config.get("num_labels", 2)
    return [str(names.get(str(n), f"LABEL_{n}")) for n in range(count)]
