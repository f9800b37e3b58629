"""Weights into and out of a model."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from headwise.errors import InputError, listing
from headwise.models.encoder import NO_DROPOUT, Dropouts, Encoder
from headwise.spec.model import ModelSpec


def skeleton(spec: ModelSpec, dropouts: Dropouts = NO_DROPOUT) -> Encoder:
    """A model with shapes but no weights, which costs neither memory nor random numbers."""
    with torch.device("meta"):
        return Encoder(spec, dropouts)


def fill(model: Encoder, weights: Mapping[str, Tensor], source: object) -> Encoder:
    """Give a skeleton exactly the weights that it needs, without copying them."""
    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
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
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, torch.nn.Parameter(weights[name].float()))
    return model.eval()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Mapped from the file, so that rows of a large table that no text uses are never read."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read the weights in {path}: {error}") from None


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
