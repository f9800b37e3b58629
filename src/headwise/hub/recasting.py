"""Our pooling and linear head, rewritten as weights of transformers' fixed classes.

Those pool the first token and put a hidden layer before the output. A layer whose attention is
uniform takes the mean; its LayerNorm centres and normalises it; and a hidden layer passes its
input on wherever its activation is straight.
"""

import torch
from torch import Tensor

from headwise.errors import InputError
from headwise.spec.model import EncoderSpec, HeadSpec, ModelSpec

Weights = dict[str, Tensor]
_LARGE = 1e3  # squared, it makes a block's residual vanish beside its attention
_SMALL = 1e-3  # tanh is straight near zero


def cannot_express(
    field: str, value: object, advice: str = "", portable: bool = True
) -> InputError:
    return InputError(
        f"transformers has no class that expresses this model's {field} = {value!r}. "
        + advice
        + "--format onnx and pt2 take any model that does not write." * portable
    )


def unshared(spec: ModelSpec, weights: Weights) -> tuple[ModelSpec, Weights]:
    """With a copy of the one block for each layer, so that another can follow them."""
    first, body = "stack.blocks.0.", spec.encoder.model_copy(update={"shared_layers": False})
    copies = {
        name.replace(first, f"stack.blocks.{n}."): weight
        for name, weight in weights.items()
        for n in range(body.layers)
    }
    return spec.model_copy(update={"encoder": body}), copies


def with_pooling_layer(spec: ModelSpec, weights: Weights) -> tuple[EncoderSpec, Weights]:
    """A last block whose first token holds the centred, normalised vector of the text."""
    body, mean = spec.encoder, spec.pooling == "mean"
    if mean and any(layer.positions for layer in body.pattern):  # attention cannot be uniform
        raise cannot_express("pooling", spec.pooling, "Train with --pooling first. ")
    block = {
        name.removeprefix("stack.blocks.0."): torch.zeros_like(weight)
        for name, weight in weights.items()
        if name.startswith("stack.blocks.0.") and ".positions." not in name
    }
    block["attention_norm.weight"] += 1
    block["feed_forward_norm.weight"] += body.width**-0.5
    if mean:
        block["attention.qkv.weight"][-body.width :] = _LARGE * torch.eye(body.width)
        block["attention.out.weight"] = _LARGE * torch.eye(body.width)
    added = {f"stack.blocks.{body.layers}.{name}": weight for name, weight in block.items()}
    return body.model_copy(update={"layers": body.layers + 1}), weights | added


def with_hidden_layer(head: HeadSpec, weights: Weights) -> Weights:
    """For features between -1 and 1."""
    out, bias = weights["head.out.weight"], weights["head.out.bias"]
    gain, shift = {"tanh": (_SMALL, 0.0), "gelu": (1.0, 7.0)}.get(head.activation or "", (1.0, 1.0))
    return weights | {
        "head.hidden.weight": gain * torch.eye(out.shape[1]),
        "head.hidden.bias": torch.full((out.shape[1],), shift),
        "head.out.weight": out / gain,
        "head.out.bias": bias - shift * out.sum(dim=1),
    }


def with_normed_layer(spec: ModelSpec, weights: Weights) -> Weights:
    """For a head with a linear hidden layer and a LayerNorm, after a stack without biases."""
    width, changed = spec.encoder.width, {}
    gain = torch.full((width,), width**-0.5)
    if spec.pooling is None:  # the stack's last norm hands its gain on to the head's
        gain, changed = weights["stack.norm.weight"], {"stack.norm.weight": torch.ones(width)}
    hidden = {"head.hidden.weight": _LARGE * torch.eye(width), "head.norm.weight": gain}
    return weights | changed | hidden
