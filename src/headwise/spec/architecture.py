"""What `--arch` says: presets joined by "+", or a TOML file of the same keys."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from headwise.errors import InputError, listing
from headwise.spec.images import ImageSpec
from headwise.spec.model import EncoderSpec, ModelSpec, WordHeadSpec
from headwise.spec.parts import Custom, Full, LayerSpec, Local
from headwise.spec.registry import required

Changes = dict[str, Any]
Shape = Literal["encoder", "masked", "causal", "encoder-decoder", "image"]

# Width, layers and heads.
SIZES = {"tiny": (128, 2, 4), "small": (256, 4, 4), "base": (768, 12, 12)}
_PAIRED_SIZES = {"tiny": (128, 2, 4), "small": (256, 3, 4), "base": (512, 6, 8)}
_IMAGE_SIZES = {"tiny": (128, 4, 4), "small": (256, 6, 8), "base": (768, 12, 12)}
_FOR_IMAGES: dict[str, Changes] = {"vit": {"stages": []}, "swin": {"stages": None}}
_OF_IMAGES = ("stages", "patch", "window", "size", "drop_path")
_USUAL_SIDE, _SCRATCH_SIDE = 224, 64

_XL: Changes = {"positions": "relative", "max_length": 1024}
VARIANTS: dict[str, Changes] = {
    "learned": {"positions": "learned"},
    "sinusoidal": {"positions": "sinusoidal", "scaled_embeddings": True},
    "buckets": {"positions": "buckets"},
    "relative": {"positions": "relative"},
    "rope": {"positions": "rotary"},
    "alibi": {"positions": "alibi"},
    "local": {"mixer": "local", "max_length": 4096},
    "longformer": {"mixer": {"kind": "local", "global_tokens": 1}, "max_length": 4096},
    "linformer": {"mixer": "linformer"},
    "performer": {"mixer": "performer", "max_length": 4096},
    "xl": _XL | {"mixer": "recurrent"},
    "compressive": _XL | {"mixer": {"kind": "recurrent", "compressed": 32}},
    "hierarchical": {
        "positions": "learned",
        "pattern": [{"mixer": {"kind": "recurrent", "memory": 0}}, {"mixer": "summaries"}],
        "max_length": 4096,
    },
    "post-norm": {"pre_norm": False},
    "rms": {"norm": "rms"},
    "gated": {"gated": True, "activation": "silu"},
    "albert": {"shared_layers": True, "embedding_width": 64},
    "switch": {"ffn": "switch"},
    "gpt2": {"positions": "learned", "embedding_norm": False, "token_types": 0},
    "original": {
        "positions": {"kind": "sinusoidal", "interleaved": False},
        "scaled_embeddings": True,
        "embedding_norm": False,
        "pre_norm": False,
        "activation": "relu",
    },
}
_IN_A_LAYER = tuple(LayerSpec.model_fields)
_KEYS = {*EncoderSpec.model_fields, *_IN_A_LAYER, "decoder_layers"} - {"vocab_size", "image"}


def _presets(names: str, shape: Shape) -> Changes:
    changes: Changes = {}
    sizes = {"encoder-decoder": _PAIRED_SIZES, "image": _IMAGE_SIZES}.get(shape, SIZES)
    for name in names.split("+"):
        if name in sizes:
            more = dict(zip(("width", "layers", "heads"), sizes[name], strict=True))
        elif name in _FOR_IMAGES and shape != "image":
            raise InputError(f"--arch {name} is for images, and the data holds text.")
        elif (more := (VARIANTS | _FOR_IMAGES).get(name)) is None:  # type: ignore[assignment]
            raise InputError(
                f"--arch {name!r} is neither a .toml file nor a preset. The sizes are "
                f"{', '.join(sizes)}; the variants are {', '.join(VARIANTS)}, and for images "
                "vit and swin. Join them with +."
            )
        changes |= more
    return changes


def is_file(arch: str) -> bool:
    return arch.lower().endswith(".toml")


def read_arch(arch: str, shape: Shape = "encoder") -> Changes:
    if not is_file(arch):
        return _presets(arch, shape)
    try:
        stored = tomllib.loads(Path(arch).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the architecture in {arch}: {error}") from None
    changes = _presets(str(stored.pop("preset")), shape) if "preset" in stored else {}
    keys = _KEYS | {*_OF_IMAGES * (shape == "image")}
    if unknown := stored.keys() - keys:
        raise InputError(
            f"{arch} has the unknown key {listing(sorted(unknown))}. "
            f"The keys are preset, {', '.join(sorted(keys))}."
        )
    return changes | stored


def _part(value: Any) -> Any:
    """A name stands for that kind with its defaults."""
    value = "rotary" if value == "rope" else value  # the preset's name
    return None if value == "none" else {"kind": value} if isinstance(value, str) else value


def _changed(start: dict[str, Any], changes: Changes) -> EncoderSpec:
    """A part that is named beside `pattern` goes to each layer that does not name its own."""
    everywhere = {key: _part(changes[key]) for key in _IN_A_LAYER if key in changes}
    fields = start | {k: v for k, v in changes.items() if k not in (*_IN_A_LAYER, "decoder_layers")}
    if "positions" in everywhere:
        kind = (
            everywhere["positions"].get("kind") if isinstance(everywhere["positions"], dict) else 0
        )
        fields["positions"] = None
        if kind in ("learned", "sinusoidal"):
            fields["positions"], everywhere["positions"] = everywhere["positions"], None
    old, new = start["pattern"], changes.get("pattern", [{}] * len(start["pattern"]))
    if not (new and isinstance(new, list)) or not all(isinstance(layer, dict) for layer in new):
        raise InputError("--arch: pattern must be a list of tables, one for each layer in turn.")
    fields["pattern"] = [
        old[n % len(old)] | everywhere | {key: _part(value) for key, value in layer.items()}
        for n, layer in enumerate(new)
    ]
    if "feed_forward" not in fields and isinstance(fields["width"], int):
        fields["feed_forward"] = 4 * fields["width"]
    spec = EncoderSpec.model_validate(fields)
    if "pattern" in changes and len(new) > spec.layers:
        raise InputError(f"--arch: the pattern has {len(new)} layers, and the model {spec.layers}.")
    for layer in spec.pattern:
        for role in ("mixer", "positions", "ffn"):
            if isinstance(part := getattr(layer, role), Custom):
                required(role, part.name)
    return spec


@contextmanager
def _explained(arch: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(key) for key in first["loc"] if key not in ("pattern", 0))
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "union_tag_invalid" and where.endswith("positions"):
            cause += ", and for the whole model 'learned', 'sinusoidal', 'none'"
        raise InputError(f"--arch {arch}: {where}{': ' * bool(where)}{cause}.") from None


def window_of(arch: str | None, max_length: int | None, usual: int) -> int:
    """`--max-length`, or else the architecture's, or else the job's."""
    stated = read_arch(arch).get("max_length", usual) if arch else usual
    if not isinstance(stated, int) or stated < 8:
        raise InputError(f"--arch {arch}: max_length must be a whole number of 8 or more.")
    return max_length or stated


def from_scratch(arch: str, shape: Shape, vocab_size: int, max_length: int) -> ModelSpec:
    changes = read_arch(arch, shape) | {"max_length": max_length}
    start = _presets("tiny", shape) | {"vocab_size": vocab_size, "pre_norm": True, "norm_eps": 1e-5}
    start |= {"pattern": [{}], "token_types": 2 * (shape == "masked")}
    if shape != "encoder":  # they learn a language in far fewer steps than learned positions do
        start |= {"positions": None, "pattern": [{"positions": {"kind": "rotary"}}]}
    if changes.get("causal", shape == "causal") != (shape == "causal") and shape != "encoder":
        raise InputError(f"--arch {arch}: causal follows from the job here; leave it out.")
    if "decoder_layers" in changes and shape != "encoder-decoder":
        raise InputError(f"--arch {arch} has decoder_layers, and this job has no decoder.")
    with _explained(arch):
        encoder = _changed(start | {"causal": shape == "causal"}, changes)
        if shape == "encoder":
            return ModelSpec(encoder=encoder)
        decoder = None
        if shape == "encoder-decoder":
            depth = {"layers": changes.get("decoder_layers", encoder.layers), "causal": True}
            decoder = _changed(start, changes | depth)
        hidden = shape == "masked" or encoder.embedding_width is not None
        words = WordHeadSpec(activation="gelu" if hidden else None, bias=shape != "causal")
        return ModelSpec(encoder=encoder, decoder=decoder, words=words)


def is_for_images(arch: str) -> bool:
    return not {*_OF_IMAGES}.isdisjoint(read_arch(arch, "image"))


def for_images(arch: str, side: int, given: Changes) -> ModelSpec:
    """From scratch, for images whose usual `side` is that. `given` are fields of `ImageSpec`."""
    changes = _presets("tiny", "image") | read_arch(arch, "image")
    image = {key: changes.pop(key) for key in _OF_IMAGES if key in changes} | given
    large, swin = changes["width"] == _IMAGE_SIZES["base"][0], image.get("stages", []) != []
    if "window" in image and not swin:
        raise InputError("Only Swin has windows: add --arch swin.")
    with _explained(arch):
        size = image.setdefault("size", _USUAL_SIDE if large else min(max(side, 16), _SCRATCH_SIDE))
        size = ImageSpec(size=size, patch=1, grid=1).size
        if swin:
            image["stages"] = image["stages"] or ([2, 2, 6, 2] if large else [2, 2, 2])
            usual = {"patch": min(size // 8, 4), "window": 7 if large else 4}
            pixels = ImageSpec.model_validate(usual | image)
            changes["layers"] = sum(pixels.stages)
            changes |= {"heads": 24} if large and changes["heads"] == 12 else {}  # Swin-T's
        else:
            usual = {"patch": 16 if large else size // 8, "grid": 1}
            pixels = ImageSpec.model_validate(usual | image)
            if size % pixels.patch and "size" in given:
                raise InputError(
                    f"Patches of {pixels.patch} pixels do not divide a side of {size}."
                )
            whole = {"grid": pixels.side, "size": pixels.side * pixels.patch}
            pixels = pixels.model_copy(update=whole)
        start = {"vocab_size": 1, "pre_norm": True, "norm_eps": 1e-5, "pattern": [{}]}
        start |= {"positions": None, "embedding_norm": swin, "image": pixels}
        encoder = _changed(start, changes | {"max_length": pixels.tokens})
        return ModelSpec(encoder=encoder, pooling="mean" if swin else "first")


def applied_to(base: ModelSpec, arch: str, max_length: int) -> ModelSpec:
    """A pretrained model's encoder, with those changes that leave its weights valid."""
    old = base.encoder
    with _explained(arch):
        length = {"max_length": max(max_length, old.max_length)}
        new = _changed(old.model_dump(), read_arch(arch) | length)
    differing = [
        name
        for name in EncoderSpec.model_fields
        if name not in ("max_length", "pattern") and getattr(new, name) != getattr(old, name)
    ]
    for before, after in zip(old.layer_specs, new.layer_specs, strict=False):
        differing += [n for n in ("positions", "ffn") if getattr(before, n) != getattr(after, n)]
        plain = all(isinstance(layer.mixer, Full | Local) for layer in (before, after))
        differing += ["mixer"] * (before.mixer != after.mixer and not plain)
    if differing:
        raise InputError(
            f"--arch {arch} changes the base's {differing[0]}, and its weights would no longer "
            "fit. With --base, it can switch between full and local attention and raise "
            "max_length. Leave out --base to train from scratch."
        )
    return base.model_copy(update={"encoder": new})
