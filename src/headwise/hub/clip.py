"""CLIP: one checkpoint that holds two towers, each of which is a family of its own."""

from dataclasses import replace
from typing import Any

from headwise.hub.family import Config, Family, block, their_activation
from headwise.hub.vision import PREPARING, SIZES, image_body, image_config

SCALE = "logit_scale"
_COMMON = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5, "num_hidden_layers": 12}
# transformers leaves out of a tower's config what equals these.
_USUAL: dict[str, dict[str, Any]] = {
    "vision_config": {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    | {"image_size": 224, "patch_size": 32},
    "text_config": {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    | {"vocab_size": 49408, "max_position_embeddings": 77},
}
_PREPARING = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
    "resample": 3,
    "do_center_crop": True,
}
_BLOCK = block(
    "encoder.layers.{n}",
    attention__qkv="self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    attention__out="self_attn.out_proj",
    attention_norm="layer_norm1",
    feed_forward__up="mlp.fc1",
    feed_forward__down="mlp.fc2",
    feed_forward_norm="layer_norm2",
)
_SHARED = rf"{SCALE}|(visual|text)_projection\.|embeddings\.position_ids"

VISION = Family(
    classes="CLIP",
    prefix="vision_model.",
    fields=SIZES | {"feed_forward": "intermediate_size"},
    derived=lambda config: image_body(config, 1e-5, late_norm=True) | {"embedding_norm": True},
    written=image_config,
    tensors={
        "embeddings.class_token": "embeddings.class_embedding",
        "embeddings.positions": "embeddings.position_embedding.weight",
    },
    squeezed=r"embeddings\.(class_token|positions)$",
    modules=_BLOCK
    | {
        "embeddings.projection": "embeddings.patch_embedding",
        "embeddings.norm": "pre_layrnorm",  # their spelling
        "stack.norm": "post_layernorm",
        "pooling.projection": "visual_projection",
    },
    head=lambda config: {"pooling": "first"},
    head_modules={},
    unused=rf"text_model\.|{_SHARED}",
    required={"num_channels": 3},
    reads_images=True,
)

TEXT = replace(
    VISION,
    prefix="text_model.",
    fields={**VISION.fields, "vocab_size": "vocab_size", "max_length": "max_position_embeddings"},
    derived=lambda config: {
        "activation": config.activation("hidden_act"),
        "norm_eps": config["layer_norm_eps"],
        "causal": True,
        "pre_norm": True,
        "embedding_norm": False,
    },
    written=lambda spec: {
        "hidden_act": their_activation(spec.activation),
        "layer_norm_eps": spec.norm_eps,
    },
    tensors={},
    modules=_BLOCK
    | {
        "embeddings.tokens": "embeddings.token_embedding",
        "embeddings.positions": "embeddings.position_embedding",
        "stack.norm": "final_layer_norm",
        "pooling.projection": "text_projection",
    },
    # Old and new configs name the end of a text differently. It is always our last token.
    head=lambda config: {"pooling": "last"},
    unused=rf"vision_model\.|{_SHARED}",
    reads_images=False,
)

TOWERS = {"vision_config": VISION, "text_config": TEXT}


def tower_config(whole: Config, key: str) -> Config:
    own = _COMMON | _USUAL[key] | whole.get(key, {}) | whole.get(f"{key}_dict", {})
    preparing = {"crop_size": own.get("image_size")} | _PREPARING | whole.get(PREPARING, {})
    shared = {"projection_dim": whole.get("projection_dim", 512), "model_type": "clip"}
    return Config(whole.source, own | shared | {PREPARING: preparing})
