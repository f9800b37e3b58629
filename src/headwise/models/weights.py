"""Weights into and out of a model."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from headwise.errors import InputError, damaged, listing
from headwise.models.building import NO_DROPOUT, Dropouts
from headwise.models.encoder import Encoder
from headwise.models.language import build
from headwise.nn.vision import resampled
from headwise.spec.model import EncoderSpec, ModelSpec
from headwise.spec.parts import Learned


def skeleton(spec: ModelSpec, dropouts: Dropouts = NO_DROPOUT) -> Encoder:
    """A model with shapes but no weights, which costs neither memory nor random numbers."""
    with torch.device("meta"):
        return build(spec, dropouts)


def tensors_of(model: torch.nn.Module) -> dict[str, Tensor]:
    """What is stored: each parameter once, and any buffers that a user's module keeps."""
    tensors = {id(t): (name, t) for name, t in reversed(model.state_dict(keep_vars=True).items())}
    return dict(reversed(tensors.values()))


def fill(model: Encoder, weights: Mapping[str, Tensor], source: object) -> Encoder:
    """Give a skeleton exactly the weights that it needs, without copying them."""
    needed, filled = tensors_of(model), {}
    shapes = {name: tensor.shape for name, tensor in needed.items()}
    if missing := shapes.keys() - weights.keys():
        raise InputError(f"{source} lacks the tensors {listing(sorted(missing))}.")
    if unknown := weights.keys() - shapes.keys():
        raise InputError(f"{source} has unknown tensors: {listing(sorted(unknown))}.")
    for name, shape in shapes.items():
        if weights[name].shape != shape:
            raise InputError(
                f"{source}: the tensor {name!r} is {list(weights[name].shape)}, "
                f"but the configuration calls for {list(shape)}."
            )
        trained = isinstance(needed[name], torch.nn.Parameter)
        tensor = weights[name].to(needed[name].dtype)
        filled[id(needed[name])] = torch.nn.Parameter(tensor) if trained else tensor
    for name, empty in model.state_dict(keep_vars=True).items():  # so that ties hold
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, filled[id(empty)])
    return model.eval()


def lengthened(weights: dict[str, Tensor], spec: EncoderSpec) -> dict[str, Tensor]:
    """Learned positions are repeated up to the spec's length, as Longformer's were. Near tokens
    then relate as before, except across each seam. A ViT's are resampled."""
    if spec.image and (side := spec.image.grid):
        name = "embeddings.positions"
        return weights | {name: resampled(weights[name], side, side)}
    if not isinstance(spec.positions, Learned):
        return weights
    name, offset = "embeddings.positions.weight", spec.positions.offset
    table, learned = weights[name], len(weights[name]) - offset
    if learned == spec.max_length:
        return weights
    repeated = table[offset + torch.arange(spec.max_length) % learned]
    return weights | {name: torch.cat([table[:offset], repeated])}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Mapped from the file, so that rows of a large table that no text uses are never read."""
    try:
        return load_file(path)
    except OSError as error:
        raise InputError(f"Cannot read the weights in {path}: {error}") from None
    except SafetensorError as error:
        raise damaged(path, error) from None


def write_tensors(
    tensors: Mapping[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    try:
        save_file(
            {name: t.detach().cpu().contiguous() for name, t in tensors.items()}, path, metadata
        )
    except SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None
    # safetensors makes the file private, and a server often runs as another user.
    path.chmod(path.parent.stat().st_mode & 0o666)
