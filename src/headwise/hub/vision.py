"""The families that read images, and how their checkpoints prepare an image."""

import re
from itertools import accumulate
from typing import Any

from headwise.hub.family import Config, Family, block, their_activation
from headwise.spec.images import ImageSpec
from headwise.spec.model import EncoderSpec

PREPROCESSOR = "preprocessor_config.json"
PREPARING = "preprocessor"  # the key under which a `Config` holds that file
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_REQUIRED = {"num_channels": 3, "qkv_bias": True}
SIZES = {"width": "hidden_size", "layers": "num_hidden_layers", "heads": "num_attention_heads"}


def _square(config: Config, key: str) -> Any:
    size = config[key]
    sides = size if isinstance(size, list) else [size]
    if isinstance(size, dict):
        sides = [size.get("shortest_edge") or size.get(name) for name in ("height", "width")]
    if sides[0] != sides[-1] or not isinstance(sides[0], int):
        raise config.unsupported(key)
    return sides[0]


def _preparing(config: Config) -> dict[str, Any]:
    """Fields of `ImageSpec`. Without the file, what its family's published models do."""
    stated, kind = config.get(PREPARING, {}), config["model_type"]
    steps = Config(f"{config.source}, {PREPROCESSOR}", {"size": config["image_size"]} | stated)
    for key, value in {"do_resize": True, "do_rescale": True}.items():
        if steps.get(key, value) != value:
            raise steps.unsupported(key)
    if abs(steps.get("rescale_factor", 1 / 255) * 255 - 1) > 1e-6:
        raise steps.unsupported("rescale_factor")
    if steps.get("crop_pct"):
        raise steps.unsupported("crop_pct")
    mean, deviation = ((0.5,) * 3,) * 2 if kind == "vit" else _IMAGENET
    mean, deviation = steps.get("image_mean", mean), steps.get("image_std", deviation)
    if not steps.get("do_normalize", True):
        mean, deviation = (0, 0, 0), (1, 1, 1)
    size, shorter = _square(steps, "size"), None
    cropped = steps.get("do_center_crop") and steps.get("crop_size")
    by_edge = isinstance(steps["size"], dict) and "shortest_edge" in steps["size"]
    if cropped and (by_edge or isinstance(steps["size"], int)):
        size, shorter = _square(steps, "crop_size"), size
    elif by_edge or (cropped and _square(steps, "crop_size") != size):
        raise steps.unsupported("size")
    fields = {"size": size, "shorter": shorter, "resample": steps.get("resample", 2), "exact": True}
    return fields | {"mean": mean, "deviation": deviation, "patch": _square(config, "patch_size")}


def preprocessor_config(image: ImageSpec) -> dict[str, Any]:
    square = {"height": image.size, "width": image.size}
    cropping = {"do_center_crop": True, "crop_size": square} if image.shorter else {}
    return {
        "image_processor_type": "BitImageProcessor" if cropping else "ViTImageProcessor",
        "size": {"shortest_edge": image.shorter} if cropping else square,
        "resample": image.resample,
        "image_mean": image.mean,
        "image_std": image.deviation,
        **cropping,
    }


def image_body(config: Config, eps: float, **own: Any) -> dict[str, Any]:
    preparing = _preparing(config)
    if "stages" not in own:
        own["grid"] = _square(config, "image_size") // preparing["patch"]
    image = ImageSpec(**preparing, **own)
    return {
        "vocab_size": 1,
        "max_length": image.tokens,
        "activation": config.activation("hidden_act"),
        "norm_eps": config.get("layer_norm_eps", eps),
        "pre_norm": True,
        "embedding_norm": bool(image.stages),
        "positions": None,
        "image": image,
    }


def image_config(spec: EncoderSpec) -> dict[str, Any]:
    image = spec.image
    assert image
    config = {
        "hidden_act": their_activation(spec.activation),
        "layer_norm_eps": spec.norm_eps,
        "image_size": image.grid * image.patch if image.grid else image.size,
        "patch_size": image.patch,
        PREPARING: preprocessor_config(image),
    }
    ratio = spec.feed_forward / spec.width
    if image.gains:
        config |= {"mlp_ratio": max(int(ratio), 1), "use_mask_token": False}
    if count := len(image.stages):
        config |= {
            "embed_dim": spec.width >> count - 1,
            "depths": image.stages,
            "num_heads": [spec.heads >> n for n in reversed(range(count))],
            "window_size": image.window,
            "mlp_ratio": ratio,
            "drop_path_rate": image.drop_path,
        }
    return config


def _dinov2(config: Config) -> dict[str, Any]:
    hidden = int(config["hidden_size"] * config.get("mlp_ratio", 4))
    return image_body(config, 1e-6, gains=True) | {"feed_forward": hidden}


def _swin(config: Config) -> dict[str, Any]:
    depths, heads = config["depths"], list(config["num_heads"])
    if heads != [heads[0] << n for n in range(len(depths))]:
        raise config.unsupported("num_heads")
    width = config["embed_dim"] << len(depths) - 1
    own = {"window": config["window_size"], "drop_path": config.get("drop_path_rate", 0.1)}
    sizes = {"width": width, "layers": sum(depths), "heads": heads[-1]}
    hidden = int(width * config.get("mlp_ratio", 4))
    return image_body(config, 1e-5, stages=depths, **own) | sizes | {"feed_forward": hidden}


def _by_stage(name: str, spec: EncoderSpec) -> str:
    """Their blocks are numbered within each stage."""
    assert spec.image
    firsts = list(accumulate(spec.image.stages, initial=0))

    def placed(found: re.Match[str]) -> str:
        stage = sum(first <= int(found[1]) for first in firsts) - 1
        return f"layers.{stage}.blocks.{int(found[1]) - firsts[stage]}"

    return re.sub(r"blocks\.(\d+)", placed, name).replace("table.weight", "table")


_COMMON = {
    "embeddings.projection": "embeddings.patch_embeddings.projection",
    "stack.norm": "layernorm",
}
_TOKENS = {
    "embeddings.class_token": "embeddings.cls_token",
    "embeddings.positions": "embeddings.position_embeddings",
}
_LAYER = {
    "attention__out": "attention.output.dense",
    "attention_norm": "layernorm_before",
    "feed_forward__up": "intermediate.dense",
    "feed_forward__down": "output.dense",
    "feed_forward_norm": "layernorm_after",
}
_QKV = "attention.attention.query attention.attention.key attention.attention.value"

VIT = Family(
    classes="ViT",
    prefix="vit.",
    fields=SIZES | {"feed_forward": "intermediate_size"},
    derived=lambda config: image_body(config, 1e-12),
    written=image_config,
    tensors=_TOKENS,
    modules=_COMMON | block("encoder.layer.{n}", attention__qkv=_QKV, **_LAYER),
    head=lambda config: {"pooling": "first"},
    head_modules={"head.out": "classifier"},
    unused=r"pooler\.|embeddings\.mask_token|decoder\.",
    required=_REQUIRED,
    reads_images=True,
)

DINOV2 = Family(
    classes="Dinov2",
    prefix="dinov2.",
    fields=SIZES,
    derived=_dinov2,
    written=image_config,
    tensors=_TOKENS,
    modules=_COMMON
    | block(
        "encoder.layer.{n}",
        attention__qkv=_QKV,
        attention__out="attention.output.dense",
        attention_norm="norm1",
        feed_forward__up="mlp.fc1",
        feed_forward__down="mlp.fc2",
        feed_forward_norm="norm2",
        gains="layer_scale",
    ),
    renamed=lambda name, spec: name.replace("scale.attention", "scale1.lambda1").replace(
        "scale.feed_forward", "scale2.lambda1"
    ),
    head=lambda config: {"pooling": "first_and_mean"},
    head_modules={"head.out": "classifier"},
    unused=r"embeddings\.mask_token",
    required=_REQUIRED | {"use_swiglu_ffn": False},
    reads_images=True,
)

SWIN = Family(
    classes="Swin",
    prefix="swin.",
    fields={},
    derived=_swin,
    written=image_config,
    modules=_COMMON
    | {
        "embeddings.norm": "embeddings.norm",
        "stack.merges.{n}.norm": "encoder.layers.{n}.downsample.norm",
        "stack.merges.{n}.reduction": "encoder.layers.{n}.downsample.reduction",
    }
    | block(
        "encoder.blocks.{n}",
        attention__qkv="attention.self.query attention.self.key attention.self.value",
        attention__positions__table="attention.self.relative_position_bias_table",
        **_LAYER,
    ),
    renamed=_by_stage,
    head=lambda config: {"pooling": "mean"},
    head_modules={"head.out": "classifier"},
    unused=r".*relative_position_index|embeddings\.mask_token|decoder\.",
    required=_REQUIRED | {"use_absolute_embeddings": False, "layer_norm_eps": 1e-5},
    reads_images=True,
)
