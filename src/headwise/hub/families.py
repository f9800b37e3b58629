"""The families that load, by `model_type`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from headwise.hub import clip
from headwise.hub.family import Config, Family, block, their_activation
from headwise.hub.generators import BART, GPT2, MARIAN, T5
from headwise.hub.vision import DINOV2, SWIN, VIT
from headwise.spec.model import EncoderSpec, WordHeadSpec
from headwise.spec.parts import Buckets, Full, LayerSpec, Learned, Local, Rotary

_SIZES = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
}
_EMBEDDINGS = {
    "embeddings.tokens": "embeddings.word_embeddings",
    "embeddings.positions": "embeddings.position_embeddings",
    "embeddings.types": "embeddings.token_type_embeddings",
    "embeddings.norm": "embeddings.LayerNorm",
}


def _masked(hidden: str, norm: str) -> dict[str, str]:
    """Table rows for the head that fills in masked tokens."""
    return {"words.transform.hidden": hidden, "words.transform.norm": norm}


def _words(key: str) -> Callable[[Config], WordHeadSpec]:
    return lambda config: WordHeadSpec(bias=True, activation=config.activation(key))


def _bert(config: Config, offset: int = 0) -> dict[str, Any]:
    return {
        "activation": config.activation("hidden_act"),
        "norm_eps": config.get("layer_norm_eps", 1e-12),
        "token_types": config.get("type_vocab_size", 2),
        "positions": Learned(offset=offset),
        "max_length": config["max_position_embeddings"] - offset,
    }


def _bert_config(spec: EncoderSpec) -> dict[str, Any]:
    offset = spec.positions.offset if isinstance(spec.positions, Learned) else 0
    return {
        "hidden_act": their_activation(spec.activation),
        "layer_norm_eps": spec.norm_eps,
        "type_vocab_size": max(spec.token_types, 1),
        "max_position_embeddings": spec.max_length + offset,
        "pad_token_id": max(offset - 1, 0),
    }


BERT = Family(
    classes="Bert",
    prefix="bert.",
    fields=_SIZES,
    derived=_bert,
    written=_bert_config,
    words=_words("hidden_act"),
    tensors={"words.out.bias": "cls.predictions.bias"},
    modules=_EMBEDDINGS
    | _masked("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm")
    | block(
        "encoder.layer.{n}",
        attention__qkv="attention.self.query attention.self.key attention.self.value",
        attention__out="attention.output.dense",
        attention_norm="attention.output.LayerNorm",
        feed_forward__up="intermediate.dense",
        feed_forward__down="output.dense",
        feed_forward_norm="output.LayerNorm",
    ),
    head=lambda config: {"pooling": "first", "activation": "tanh"},
    head_modules={"head.hidden": "pooler.dense", "head.out": "classifier"},
    unused=r"cls\.|lm_head\.|pooler\.|embeddings\.(position|token_type)_ids$",
    required={"position_embedding_type": "absolute"},
)

ROBERTA = replace(
    BERT,
    classes="Roberta",
    prefix="roberta.",
    derived=lambda config: _bert(config, offset=config.get("pad_token_id", 1) + 1),
    head_modules={"head.hidden": "classifier.dense", "head.out": "classifier.out_proj"},
    words=lambda config: WordHeadSpec(bias=True, activation="gelu"),
    tensors={"words.out.bias": "lm_head.bias"},
    modules={**BERT.modules, **_masked("lm_head.dense", "lm_head.layer_norm")},
)


def _narrow_config(spec: EncoderSpec) -> dict[str, Any]:
    return _bert_config(spec) | {"embedding_size": spec.width_of_tables}


def _electra(config: Config) -> dict[str, Any]:
    width = config["embedding_size"]
    return _bert(config) | {"embedding_width": None if width == config["hidden_size"] else width}


ELECTRA = replace(
    ROBERTA,
    classes="Electra",
    prefix="electra.",
    derived=_electra,
    written=_narrow_config,
    head=lambda config: {"pooling": "first", "activation": "gelu"},
    tensors={"words.out.bias": "generator_lm_head.bias"},
    modules={
        **BERT.modules,
        **_masked("generator_predictions.dense", "generator_predictions.LayerNorm"),
        "embeddings.projection": "embeddings_project",
    },
    unused=r"(discriminator|generator)_|embeddings_project\.|embeddings\.\w+_ids$",
)

ALBERT = replace(
    BERT,
    classes="Albert",
    prefix="albert.",
    derived=lambda config: (
        _bert(config) | {"embedding_width": config["embedding_size"], "shared_layers": True}
    ),
    written=_narrow_config,
    tensors={"words.out.bias": "predictions.bias"},
    modules=_EMBEDDINGS
    | {"embeddings.projection": "encoder.embedding_hidden_mapping_in"}
    | _masked("predictions.dense", "predictions.LayerNorm")
    | block(
        "encoder.albert_layer_groups.0.albert_layers.0",
        attention__qkv="attention.query attention.key attention.value",
        attention__out="attention.dense",
        attention_norm="attention.LayerNorm",
        feed_forward__up="ffn",
        feed_forward__down="ffn_output",
        feed_forward_norm="full_layer_layer_norm",
    ),
    head_modules={"head.hidden": "pooler", "head.out": "classifier"},
    unused=r"predictions\.|sop_classifier\.|pooler\.|embeddings\.\w+_ids$",
    required={**BERT.required, "num_hidden_groups": 1, "inner_group_num": 1},
)

MPNET = replace(
    ROBERTA,
    classes="MPNet",
    prefix="mpnet.",
    derived=lambda config: (
        _bert(config, offset=2) | {"token_types": 0, "pattern": [LayerSpec(positions=Buckets())]}
    ),
    modules={
        **ROBERTA.modules,
        **block(
            "encoder.layer.{n}",
            attention__qkv="attention.attn.q attention.attn.k attention.attn.v",
            attention__out="attention.attn.o",
            attention_norm="attention.LayerNorm",
        ),
        "stack.blocks.{n}.attention.positions.table": "encoder.relative_attention_bias",
    },
    required={"relative_attention_num_buckets": 32},
)

DISTILBERT = Family(
    classes="DistilBert",
    prefix="distilbert.",
    fields={
        "vocab_size": "vocab_size",
        "max_length": "max_position_embeddings",
        "width": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "feed_forward": "hidden_dim",
    },
    derived=lambda config: {"activation": config.activation("activation")},
    written=lambda spec: {"activation": their_activation(spec.activation)},
    words=_words("activation"),
    tensors={"words.out.bias": "vocab_projector.bias"},
    modules=_EMBEDDINGS
    | _masked("vocab_transform", "vocab_layer_norm")
    | block(
        "transformer.layer.{n}",
        attention__qkv="attention.q_lin attention.k_lin attention.v_lin",
        attention__out="attention.out_lin",
        attention_norm="sa_layer_norm",
        feed_forward__up="ffn.lin1",
        feed_forward__down="ffn.lin2",
        feed_forward_norm="output_layer_norm",
    ),
    head=lambda config: {"pooling": "first", "activation": "relu"},
    head_modules={"head.hidden": "pre_classifier", "head.out": "classifier"},
    unused=r"vocab_(transform|layer_norm|projector)\.|embeddings\.position_ids$",
)


def _modernbert_layer(config: Config, kind: str) -> LayerSpec:
    if kind not in ("full_attention", "sliding_attention"):
        raise config.unsupported("layer_types")
    rope = config.get("rope_parameters", {}).get(kind) or {}
    if rope.get("rope_type", "default") != "default":
        raise config.unsupported("rope_parameters")
    if kind == "full_attention":
        base = rope.get("rope_theta", config.get("global_rope_theta", 160_000))
        return LayerSpec(mixer=Full(), positions=Rotary(base=base))
    base = rope.get("rope_theta", config.get("local_rope_theta", 10_000))
    radius = config.get("local_attention", 128) // 2
    return LayerSpec(mixer=Local(radius=radius), positions=Rotary(base=base))


def _modernbert(config: Config) -> dict[str, Any]:
    local_layers = config.get("global_attn_every_n_layers", 3) - 1
    kinds = config.get("layer_types", ["full_attention"] + ["sliding_attention"] * local_layers)
    return {
        "activation": config.activation("hidden_activation"),
        "gated": True,
        "bias": False,
        "pre_norm": True,
        "first_norm": False,
        "norm_eps": config.get("norm_eps", 1e-5),
        "positions": None,
        "pattern": [_modernbert_layer(config, kind) for kind in kinds],
    }


def _modernbert_config(spec: EncoderSpec) -> dict[str, Any]:
    config: dict[str, Any] = {"layer_types": [], "rope_parameters": {}}
    for layer in spec.layer_specs:
        kind = "full_attention"
        if isinstance(layer.mixer, Local):
            kind, config["local_attention"] = "sliding_attention", 2 * layer.mixer.radius
        config["layer_types"].append(kind)
        if isinstance(layer.positions, Rotary):
            rope = {"rope_type": "default", "rope_theta": layer.positions.base}
            config["rope_parameters"][kind] = rope
    activation = their_activation(spec.activation)
    return config | {"hidden_activation": activation, "norm_eps": spec.norm_eps}


MODERNBERT = Family(
    classes="ModernBert",
    prefix="model.",
    fields=_SIZES | {"max_length": "max_position_embeddings"},
    derived=_modernbert,
    written=_modernbert_config,
    modules={
        "embeddings.tokens": "embeddings.tok_embeddings",
        "embeddings.norm": "embeddings.norm",
        "stack.norm": "final_norm",
    }
    | _masked("head.dense", "head.norm")
    | block(
        "layers.{n}",
        attention__qkv="attn.Wqkv",
        attention__out="attn.Wo",
        attention_norm="attn_norm",
        feed_forward__up="mlp.Wi",
        feed_forward__down="mlp.Wo",
        feed_forward_norm="mlp_norm",
    ),
    head=lambda config: {
        "pooling": config.choice("classifier_pooling", {"cls": "first", "mean": "mean"}, "cls"),
        "activation": config.activation("classifier_activation"),
        "hidden_bias": config.get("classifier_bias", False),
        "norm": True,
    },
    head_modules={"head.hidden": "head.dense", "head.norm": "head.norm", "head.out": "classifier"},
    unused=r"decoder\.|head\.",
    required={"attention_bias": False, "mlp_bias": False, "norm_bias": False, "rope_scaling": None},
    tagger_has_hidden=True,
    words=_words("classifier_activation"),
    tensors={"words.out.bias": "decoder.bias"},
)

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": replace(ROBERTA, classes="XLMRoberta"),
    "mpnet": MPNET,
    "modernbert": MODERNBERT,
    "electra": ELECTRA,
    "albert": ALBERT,
    "gpt2": GPT2,
    "t5": T5,
    "bart": BART,
    "marian": MARIAN,
    "vit": VIT,
    "dinov2": DINOV2,
    "swin": SWIN,
    "clip": clip.VISION,
}
