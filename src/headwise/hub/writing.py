"""Writes a folder that transformers loads with its own classes."""

import json
from pathlib import Path
from typing import Any

from headwise.data.tokenizing import Tokenizer
from headwise.hub import recasting
from headwise.hub.families import FAMILIES
from headwise.hub.family import Config, their_activation
from headwise.hub.recasting import Weights, cannot_express
from headwise.models.encoder import Encoder
from headwise.models.weights import write_tensors
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import TOKENIZER, WEIGHTS, Card
from headwise.spec.model import EncoderSpec, ModelSpec

_PROBLEMS = {
    "classify": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regress": "regression",
}
_COMPARED = ["pre_norm", *(name for name in EncoderSpec.model_fields if name != "pattern")]


def _config(kind: str, encoder: EncoderSpec) -> dict[str, Any]:
    family = FAMILIES[kind]
    sizes = {theirs: getattr(encoder, ours) for ours, theirs in family.fields.items()}
    return {"model_type": kind, **sizes, **family.written(encoder)}


def _family_for(encoder: EncoderSpec) -> str:
    """The one whose config, read back, gives this encoder again."""
    if encoder.head_width is not None:
        raise cannot_express("head_width", encoder.head_width)

    def lost(kind: str) -> list[str]:
        back = FAMILIES[kind].encoder(Config(kind, _config(kind, encoder)))
        names = dict.fromkeys([*_COMPARED, "layer_specs"])
        return [name for name in names if getattr(back, name) != getattr(encoder, name)]

    nearest = min(FAMILIES, key=lambda kind: len(lost(kind)))
    if fields := lost(nearest):
        raise cannot_express(fields[0], getattr(encoder, fields[0]))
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


def write_checkpoint(model: Encoder, card: Card, tokenizer: Tokenizer, out: Path) -> None:
    spec, tagger = model.spec, model.spec.pooling is None
    if spec.pairs == "apart":
        raise cannot_express("pairs", spec.pairs, "Train with --pairs joint. ")
    kind = _family_for(spec.encoder)
    ours = _calibrated({name: weight.detach() for name, weight in model.named_parameters()}, card)
    config, ours = _recast(kind, spec, ours)
    family, tensors = FAMILIES[kind], {}
    for name, weight in ours.items():
        theirs = family.their_names(name, tagger)
        for their_name, part in zip(theirs, weight.chunk(len(theirs)), strict=True):
            outside = name.startswith("head.") and not their_name.startswith("pooler.")
            tensors[("" if outside else family.prefix) + their_name] = part.clone()
    write_tensors(tensors, out / WEIGHTS, {"format": "pt"})

    pad = next((token for token in ("[PAD]", "<pad>") if tokenizer.knows(token)), None)
    labels = codec_for(card).outputs
    config = {"pad_token_id": tokenizer.id_of(pad or ""), **config} | {
        "architectures": [f"{family.classes}For{'Token' if tagger else 'Sequence'}Classification"],
        "dtype": "float32",
        "problem_type": _PROBLEMS.get(card.task),
        "id2label": dict(enumerate(labels)),
        "label2id": {label: n for n, label in enumerate(labels)},
    }
    if thresholds := card.calibration.thresholds:
        config["task_specific_params"] = {"thresholds": dict(zip(labels, thresholds, strict=True))}
    typed = ["token_type_ids"] * (spec.encoder.token_types > 1)
    tokenizing = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *typed, "attention_mask"],
        "model_max_length": tokenizer.framing.max_length,
        "pad_token": pad,
        "split_special_tokens": True,
    }
    (out / TOKENIZER).write_text(tokenizer.as_json(), encoding="utf-8")
    for file, values in (("config.json", config), ("tokenizer_config.json", tokenizing)):
        (out / file).write_text(json.dumps(values, indent=1) + "\n", encoding="utf-8")
