"""Writes a folder that transformers loads with its own classes."""

import json
import math
import re
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from headwise.data.tokenizing import TOKENIZER, Tokenizer
from headwise.hub import clip, generating, recasting
from headwise.hub.checkpoint import LOGIT_BIAS
from headwise.hub.families import FAMILIES
from headwise.hub.family import Config, Family, their_activation
from headwise.hub.recasting import Weights, cannot_express
from headwise.hub.sentences import sentence_files
from headwise.hub.vision import PREPARING, PREPROCESSOR
from headwise.models.encoder import Encoder
from headwise.models.weights import tensors_of, write_tensors
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import WEIGHTS, Card
from headwise.spec.model import EncoderSpec, ModelSpec

_PROBLEMS = {
    "classify": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regress": "regression",
}
_SPECIAL_TOKENS = {
    "pad_token": ("[PAD]", "<pad>"),
    "mask_token": ("[MASK]", "<mask>"),
    "eos_token": ("</s>", "<|endoftext|>", "[SEP]"),
}
_COMPARED = [
    "pre_norm",
    *(name for name in EncoderSpec.model_fields if name not in ("pattern", "image")),
]


def _values(family: Family, encoder: EncoderSpec) -> dict[str, Any]:
    sizes = {theirs: getattr(encoder, ours) for ours, theirs in family.fields.items()}
    return sizes | family.written(encoder)


def _config(kind: str, encoder: EncoderSpec) -> dict[str, Any]:
    return {"model_type": kind, **_values(FAMILIES[kind], encoder)}


def _family_for(spec: ModelSpec) -> str:
    """The one whose config, read back, gives this model again."""

    def lost(kind: str) -> list[tuple[str, Any]]:
        family, names = FAMILIES[kind], [*dict.fromkeys([*_COMPARED, "layer_specs"])]
        config, words = _config(kind, spec.encoder) | family.written_whole(spec), spec.words
        try:
            read = Config(kind, config)
            back = family.with_words(read) if words else ModelSpec(encoder=family.encoder(read))
        except ValidationError:  # pruned heads no longer fill the width
            return [("head_width", spec.encoder.head_width)] * len(names)
        sides = [(spec.encoder, back.encoder), (spec.writer, back.writer)][: 1 + bool(spec.decoder)]
        found = [(n, getattr(a, n), getattr(b, n)) for a, b in sides for n in names]
        found += [("words", spec.words, back.words)] * bool(spec.words)
        return [(name, ours) for name, ours, theirs in found if ours != theirs]

    if spec.projection:
        raise cannot_express("projection", spec.projection)
    kinds = [
        kind
        for kind, family in FAMILIES.items()
        if bool(family.decoder) == bool(spec.decoder) and not family.reads_images
    ]
    if image := spec.encoder.image:
        if image.late_norm:
            raise cannot_express("late_norm", True)
        kinds = ["swin" if image.stages else "dinov2" if image.gains else "vit"]
    nearest = min(kinds, key=lambda kind: len(lost(kind)))
    if fields := lost(nearest):
        advice = "Train with --arch gpt2 (causal) or --arch original to have one." * spec.generates
        raise cannot_express(*fields[0], advice, not spec.generates)
    return nearest


def _recast(kind: str, spec: ModelSpec, weights: Weights) -> tuple[dict[str, Any], Weights]:
    """The config, and weights under our names for the head that the family's class has."""
    family, head, config = FAMILIES[kind], spec.head, _config(kind, spec.encoder)
    assert head
    if family.tagger_has_hidden:
        config |= {
            "classifier_pooling": "mean" if spec.pooling == "mean" else "cls",
            "classifier_activation": their_activation(head.activation or "linear"),
            "classifier_bias": head.hidden_bias and head.activation is not None,
        }
    theirs = family.head_spec(Config(kind, config), head.outputs, spec.pooling is None)
    if theirs == {"pooling": spec.pooling, "head": head}:
        return config, weights
    if family.reads_images:
        raise cannot_express("pooling", spec.pooling, f"Train with --pooling {theirs['pooling']}. ")
    if spec.pooling not in ("first", "mean", None):
        raise cannot_express("pooling", spec.pooling, "Train with --pooling mean. ")
    if spec.pooling and not (spec.centre and spec.normalize):
        raise cannot_express("centre", spec.centre, "A model trained afresh from a base has it. ")
    if family.tagger_has_hidden:
        return config, recasting.with_normed_layer(spec, weights)
    encoder, weights = recasting.with_pooling_layer(spec, weights)
    return _config(kind, encoder), recasting.with_hidden_layer(theirs["head"], weights)


def _calibrated(weights: Weights, card: Card) -> Weights:
    gain, shift = 1 / card.calibration.temperature, 0.0
    if card.scale:
        gain, shift = card.scale.deviation, card.scale.mean
    out, bias = weights["head.out.weight"], weights["head.out.bias"]
    bias = gain * bias + shift
    bias[0] -= card.calibration.outside_penalty  # or a tagger would find fewer entities
    return weights | {"head.out.weight": gain * out, "head.out.bias": bias}


def _for_labels(spec: ModelSpec, card: Card, weights: Weights) -> tuple[dict[str, Any], Weights]:
    if spec.pairs == "apart":
        raise cannot_express("pairs", spec.pairs, "Train with --pairs joint. ")
    if spec.encoder.causal:
        raise cannot_express("causal", True)
    if spec.encoder.shared_layers and spec.centre and spec.pooling:
        spec, weights = recasting.unshared(spec, weights)
    kind, labels = _family_for(spec), codec_for(card).outputs
    config, weights = _recast(kind, spec, _calibrated(weights, card))
    job = "Token" if spec.pooling is None else "Image" if spec.encoder.image else "Sequence"
    config |= {
        "architectures": [f"{FAMILIES[kind].classes}For{job}Classification"],
        "problem_type": _PROBLEMS.get(card.task),
        "id2label": dict(enumerate(labels)),
        "label2id": {label: n for n, label in enumerate(labels)},
    }
    if thresholds := card.calibration.thresholds:
        config["task_specific_params"] = {"thresholds": dict(zip(labels, thresholds, strict=True))}
    return config, weights


def _for_text(spec: ModelSpec, card: Card) -> dict[str, Any]:
    """The config of a model with a head for words, or none."""
    family = FAMILIES[kind := _family_for(spec)]
    config = _config(kind, spec.encoder) | family.written_whole(spec)
    if card.generation:
        config |= generating.model_config(card.generation, bool(spec.decoder))
    if not spec.words and spec.pooling == "first_and_mean" and not spec.encoder.image:
        raise cannot_express("pooling", spec.pooling)
    ending = family.words_class if spec.words else "Model"
    return config | {"architectures": [family.classes + ending]}


def _renamed(weights: Weights, family: Family, spec: ModelSpec) -> Weights:
    tensors = {}
    for name, weight in weights.items():
        theirs = family.their_names(name, spec)
        weight = weight.T if re.search(family.transposed, name) else weight
        if re.search(family.squeezed, name):
            weight = weight.squeeze()
        for their_name, part in zip(theirs, weight.chunk(len(theirs)), strict=True):
            outside = name.startswith(
                ("head.", "words.", "pooling.")
            ) and not their_name.startswith("pooler.")
            part = part[None] if their_name == LOGIT_BIAS else part
            tensors[("" if outside else family.prefix) + their_name] = part.clone()
    return tensors


def write_checkpoint(model: Encoder, card: Card, tokenizer: Tokenizer, out: Path) -> None:
    spec, weights = model.spec, {name: t.detach() for name, t in tensors_of(model).items()}
    config, weights = (
        _for_labels(spec, card, weights) if spec.head else (_for_text(spec, card), weights)
    )
    family = FAMILIES[config["model_type"]]
    write_tensors(_renamed(weights, family, spec), out / WEIGHTS, {"format": "pt"})
    if family.reads_images:
        files = {PREPROCESSOR: config.pop(PREPARING), "config.json": config | {"dtype": "float32"}}
    else:
        files = _for_tokens(spec, card, tokenizer, config)
        if not (spec.head or spec.words):
            files |= sentence_files(spec, tokenizer.framing.max_length)
    _write_files(files, tokenizer, out)


def is_clip(specs: list[ModelSpec]) -> bool:
    """Whether these are two towers that CLIP's config, read back, gives again."""
    image = specs[0].encoder.image
    return (
        len(specs) == 2
        and image is not None
        and image.late_norm
        and all(
            spec.projection
            and spec.pooling == family.head(Config("", {}))["pooling"]
            and spec.encoder.model_dump(exclude={"image", "max_length"})
            == family.encoder(
                Config("clip", {"model_type": "clip"} | _values(family, spec.encoder))
            ).model_dump(exclude={"image", "max_length"})
            for spec, family in zip(specs, clip.TOWERS.values(), strict=True)
        )
    )


def write_clip(towers: list[Encoder], card: Card, tokenizer: Tokenizer, out: Path) -> None:
    """`tokenizer` is the second tower's."""
    tensors = {clip.SCALE: torch.tensor(math.log(card.similarity_scale))}
    config: dict[str, Any] = {"model_type": "clip", "architectures": ["CLIPModel"]}
    for tower, (key, family) in zip(towers, clip.TOWERS.items(), strict=True):
        tensors |= _renamed(tensors_of(tower), family, tower.spec)
        config |= {key: _values(family, tower.spec.encoder)}
    (start,), (end,) = tokenizer.around
    config["text_config"] |= {"bos_token_id": start, "eos_token_id": end, "pad_token_id": end}
    config["projection_dim"] = towers[0].spec.projection
    write_tensors(tensors, out / WEIGHTS, {"format": "pt"})
    files = {PREPROCESSOR: config["vision_config"].pop(PREPARING)}
    files |= _for_tokens(towers[1].spec, card, tokenizer, config)
    files["tokenizer_config.json"]["pad_token"] = files["tokenizer_config.json"]["eos_token"]
    _write_files(files, tokenizer, out)


def _write_files(files: dict[str, Any], tokenizer: Tokenizer, out: Path) -> None:
    if not tokenizer.image:
        tokenizer.save(out)
        (out / TOKENIZER).write_text(tokenizer.as_json(), encoding="utf-8")
    for file, values in files.items():
        (out / file).parent.mkdir(exist_ok=True)
        (out / file).write_text(json.dumps(values, indent=1) + "\n", encoding="utf-8")


def _for_tokens(
    spec: ModelSpec, card: Card, tokenizer: Tokenizer, config: dict[str, Any]
) -> dict[str, Any]:
    """The JSON files of a model of text."""
    named = {
        role: next(filter(tokenizer.knows, names), None) for role, names in _SPECIAL_TOKENS.items()
    }
    typed = ["token_type_ids"] * (spec.encoder.token_types > 1)
    pad = {"pad_token_id": tokenizer.id_of(named["pad_token"] or "")}
    files = {
        "config.json": {**pad, **config, "dtype": "float32"},
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *typed, "attention_mask"],
            "model_max_length": tokenizer.framing.max_length,
            "split_special_tokens": True,
            **named,
        },
    }
    if card.generation:
        rules = generating.generation_config(card.generation, bool(spec.decoder))
        files[generating.GENERATION_CONFIG] = pad | rules
    return files
