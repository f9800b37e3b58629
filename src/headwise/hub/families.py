"""The families that load, by `model_type`."""

from dataclasses import replace
from typing import Any

from headwise.hub.family import Config, Family, their_activation
from headwise.spec.model import Buckets, EncoderSpec, Full, LayerSpec, Learned, Local, Rotary


def _block(layer: str, **modules: str) -> dict[str, str]:
    """Table rows for one block. In a keyword, "__" stands for a dot."""
    return {
        "stack.blocks.{n}." + ours.replace("__", "."): " ".join(
            f"{layer}.{{n}}.{name}" for name in theirs.split()
        )
        for ours, theirs in modules.items()
    }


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
    modules=_EMBEDDINGS
    | _block(
        "encoder.layer",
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
)

MPNET = replace(
    ROBERTA,
    classes="MPNet",
    prefix="mpnet.",
    derived=lambda config: (
        _bert(config, offset=2) | {"token_types": 0, "pattern": [LayerSpec(positions=Buckets())]}
    ),
    modules={
        **BERT.modules,
        **_block(
            "encoder.layer",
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
    modules=_EMBEDDINGS
    | _block(
        "transformer.layer",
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
    | _block(
        "layers",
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
)

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": replace(ROBERTA, classes="XLMRoberta"),
    "mpnet": MPNET,
    "modernbert": MODERNBERT,
}
