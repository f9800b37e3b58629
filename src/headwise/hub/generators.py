"""The families that write text."""

from dataclasses import replace
from typing import Any

from headwise.errors import InputError
from headwise.hub.family import Config, Family, block, their_activation
from headwise.spec.model import EncoderSpec, WordHeadSpec
from headwise.spec.parts import Buckets, LayerSpec, Learned, Sinusoidal


def _no_head(config: Config) -> dict[str, Any]:
    raise InputError(f"{config.source}: this family loads as a generator, not as a classifier.")


GPT2 = Family(
    classes="GPT2",
    words_class="LMHeadModel",
    prefix="transformer.",
    fields={
        "vocab_size": "vocab_size",
        "max_length": "n_positions",
        "width": "n_embd",
        "layers": "n_layer",
        "heads": "n_head",
    },
    derived=lambda config: {
        "feed_forward": config.get("n_inner", 4 * config["n_embd"]),
        "activation": config.activation("activation_function"),
        "norm_eps": config.get("layer_norm_epsilon", 1e-5),
        "causal": True,
        "pre_norm": True,
        "embedding_norm": False,
    },
    written=lambda spec: {
        "n_inner": spec.feed_forward,
        "activation_function": their_activation(spec.activation),
        "layer_norm_epsilon": spec.norm_eps,
    },
    modules={"embeddings.tokens": "wte", "embeddings.positions": "wpe", "stack.norm": "ln_f"}
    | block(
        "h.{n}",
        attention__qkv="attn.c_attn",
        attention__out="attn.c_proj",
        attention_norm="ln_1",
        feed_forward__up="mlp.c_fc",
        feed_forward__down="mlp.c_proj",
        feed_forward_norm="ln_2",
    ),
    transposed=r"\.(qkv|out|up|down)\.weight$",
    head=_no_head,
    head_modules={},
    unused=r"lm_head\.|h\.\d+\.attn\.(masked_)?bias$",
    required={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    },
)

_T5_LAYERS: dict[str, Any] = {
    "relu": {"activation": "relu", "gated": False},
    "gated-gelu": {"activation": "gelu_tanh", "gated": True},
    "gated-silu": {"activation": "silu", "gated": True},
}


def _t5(config: Config) -> dict[str, Any]:
    buckets = Buckets(
        buckets=config.get("relative_attention_num_buckets", 32),
        max_distance=config.get("relative_attention_max_distance", 128),
    )
    return {
        **config.choice("feed_forward_proj", _T5_LAYERS, "relu"),
        "max_length": config.get("n_positions", 512),
        "head_width": config["d_kv"],
        "bias": False,
        "scaled_scores": False,
        "norm": "rms",
        "pre_norm": True,
        "norm_eps": config.get("layer_norm_epsilon", 1e-6),
        "embedding_norm": False,
        "positions": None,
        "pattern": [LayerSpec(positions=buckets)],
    }


def _t5_config(spec: EncoderSpec) -> dict[str, Any]:
    own, buckets = {"activation": spec.activation, "gated": spec.gated}, spec.pattern[0].positions
    buckets = buckets if isinstance(buckets, Buckets) else Buckets()
    return {
        "feed_forward_proj": next((name for name, how in _T5_LAYERS.items() if how == own), "relu"),
        "n_positions": spec.max_length,
        "d_kv": spec.width_of_head,
        "layer_norm_epsilon": spec.norm_eps,
        "relative_attention_num_buckets": buckets.buckets,
        "relative_attention_max_distance": buckets.max_distance,
    }


def _t5_words(config: Config) -> WordHeadSpec:
    scaled = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    return WordHeadSpec(tied=scaled, scaled=scaled)


def _t5_stack(side: str, stack: str) -> dict[str, str]:
    last = f"layer.{1 + (side == 'decoder')}"
    return {f"{stack}.norm": f"{side}.final_layer_norm"} | block(
        f"{side}.block.{{n}}",
        stack,
        attention__qkv=" ".join(f"layer.0.SelfAttention.{name}" for name in "qkv"),
        attention__out="layer.0.SelfAttention.o",
        attention__positions__table="layer.0.SelfAttention.relative_attention_bias",
        attention_norm="layer.0.layer_norm",
        cross_attention__q="layer.1.EncDecAttention.q",
        cross_attention__kv="layer.1.EncDecAttention.k layer.1.EncDecAttention.v",
        cross_attention__out="layer.1.EncDecAttention.o",
        cross_attention_norm="layer.1.layer_norm",
        feed_forward__up=f"{last}.DenseReluDense.wi",
        feed_forward__up_gated=f"{last}.DenseReluDense.wi_0 {last}.DenseReluDense.wi_1",
        feed_forward__down=f"{last}.DenseReluDense.wo",
        feed_forward_norm=f"{last}.layer_norm",
    )


_TABLE_COPIES = r"lm_head\.|(en|de)coder\.embed_tokens\."

T5 = Family(
    classes="T5",
    words_class="ForConditionalGeneration",
    prefix="",
    fields={
        "vocab_size": "vocab_size",
        "width": "d_model",
        "layers": "num_layers",
        "heads": "num_heads",
        "feed_forward": "d_ff",
    },
    derived=_t5,
    written=_t5_config,
    decoder=lambda config: {"layers": config.get("num_decoder_layers", config["num_layers"])},
    words=_t5_words,
    written_whole=lambda spec: {
        "num_decoder_layers": spec.writer.layers,
        "tie_word_embeddings": bool(spec.words and spec.words.tied),
    },
    modules={"embeddings.tokens": "shared", "words.out": "lm_head"}
    | _t5_stack("encoder", "stack")
    | _t5_stack("decoder", "decoder_stack"),
    head=_no_head,
    head_modules={},
    unused=_TABLE_COPIES + r"|.*EncDecAttention\.relative_attention_bias",
)


def _bart(config: Config) -> dict[str, Any]:
    return {
        "activation": config.activation("activation_function"),
        "scaled_embeddings": config.get("scale_embedding", False),
        "norm_eps": 1e-5,
        "positions": Learned(offset=2),
    }


def _bart_stack(side: str, ours: str) -> dict[str, str]:
    return {
        f"{ours}embeddings.positions": f"{side}.embed_positions",
        f"{ours}embeddings.norm": f"{side}.layernorm_embedding",
    } | block(
        f"{side}.layers.{{n}}",
        f"{ours}stack",
        attention__qkv="self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        attention__out="self_attn.out_proj",
        attention_norm="self_attn_layer_norm",
        cross_attention__q="encoder_attn.q_proj",
        cross_attention__kv="encoder_attn.k_proj encoder_attn.v_proj",
        cross_attention__out="encoder_attn.out_proj",
        cross_attention_norm="encoder_attn_layer_norm",
        feed_forward__up="fc1",
        feed_forward__down="fc2",
        feed_forward_norm="final_layer_norm",
    )


_PER_SIDE = {"layers": "layers", "heads": "attention_heads", "feed_forward": "ffn_dim"}

BART = Family(
    classes="Bart",
    words_class="ForConditionalGeneration",
    prefix="model.",
    fields={"vocab_size": "vocab_size", "max_length": "max_position_embeddings", "width": "d_model"}
    | {ours: f"encoder_{theirs}" for ours, theirs in _PER_SIDE.items()},
    derived=_bart,
    written=lambda spec: {
        "activation_function": their_activation(spec.activation),
        "scale_embedding": spec.scaled_embeddings,
    },
    decoder=lambda config: {ours: config[f"decoder_{key}"] for ours, key in _PER_SIDE.items()},
    words=lambda config: WordHeadSpec(bias=True),
    written_whole=lambda spec: {
        f"decoder_{key}": getattr(spec.writer, ours) for ours, key in _PER_SIDE.items()
    },
    modules={"embeddings.tokens": "shared"}
    | _bart_stack("encoder", "")
    | _bart_stack("decoder", "decoder_"),
    tensors={"words.out.bias": "final_logits_bias"},
    head=_no_head,
    head_modules={},
    unused=_TABLE_COPIES + r"|(en|de)coder\.version$",
    required={"tie_word_embeddings": True},
)

MARIAN = replace(
    BART,
    classes="Marian",
    words_class="MTModel",
    derived=lambda config: (
        _bart(config) | {"positions": Sinusoidal(interleaved=False), "embedding_norm": False}
    ),
    unused=_TABLE_COPIES + r"|(en|de)coder\.embed_positions\.",
    required={**BART.required, "share_encoder_decoder_embeddings": True},
)
