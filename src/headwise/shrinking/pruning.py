"""Removes layers, attention heads and feed-forward units, so that the products get smaller."""

from typing import Any

import torch
from torch import Tensor

from headwise.data.batching import evenly
from headwise.data.tokens import Windows
from headwise.models.ablation import usages_of
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner
from headwise.models.weights import fill, skeleton
from headwise.runtime.running import run_all
from headwise.spec.model import EncoderSpec
from headwise.spec.parts import Buckets

_LAYERS_KEPT, _WIDTH_KEPT = 2 / 3, 3 / 4  # together, half of the work


def halved(spec: EncoderSpec) -> EncoderSpec:
    """The sizes of the next smaller model."""
    unit = 64 if spec.feed_forward > 512 else 8
    sizes = {
        "layers": max(round(_LAYERS_KEPT * spec.layers), 1),
        "heads": max(round(_WIDTH_KEPT * spec.heads), 1),
        "head_width": spec.width_of_head,
        "feed_forward": max(int(_WIDTH_KEPT * spec.feed_forward) // unit * unit, 1),
    }
    return spec.model_copy(update=sizes)


def pruned(model: Encoder, sample: Windows, dtype: torch.dtype) -> Encoder:
    """A model of `halved` sizes whose outputs on `sample` stay as near as they can."""
    target = halved(model.spec.encoder)
    few = sample.windows(evenly(sample.lengths, len(sample.ids))[0][::4])
    return _narrowed(_shallower(model, target.layers, few, dtype), target, sample, dtype)


def _rebuilt(model: Encoder, body: EncoderSpec, weights: dict[str, Tensor]) -> Encoder:
    return fill(skeleton(model.spec.model_copy(update={"encoder": body})), weights, "the student")


def _with_layers(model: Encoder, kept: list[int]) -> Encoder:
    body, weights = model.spec.encoder, dict(model.state_dict())
    pattern = tuple(body.layer_specs[n] for n in kept)
    for new, old in enumerate(kept):
        weights |= model.stack.blocks[old].state_dict(prefix=f"stack.blocks.{new}.")
    body = body.model_copy(update={"layers": len(kept), "pattern": pattern})
    needed = skeleton(model.spec.model_copy(update={"encoder": body})).named_parameters()
    return _rebuilt(model, body, {name: weights[name] for name, _ in needed})


def _shallower(model: Encoder, layers: int, sample: Windows, dtype: torch.dtype) -> Encoder:
    """Drops, one at a time, the layer that the logits miss least. The first always stays."""

    def logits(kept: list[int]) -> Any:
        return run_all(TorchRunner(_with_layers(model, kept), dtype), sample)

    kept = list(range(model.spec.encoder.layers))
    whole = logits(kept)
    while len(kept) > layers:
        choices = [[n for n in kept if n != dropped] for dropped in kept[1:]]
        kept = min(choices, key=lambda choice: float(((logits(choice) - whole) ** 2).mean()))
    return _with_layers(model, kept)


def _narrowed(model: Encoder, target: EncoderSpec, sample: Windows, dtype: torch.dtype) -> Encoder:
    body, usages = model.spec.encoder, usages_of(model, sample, dtype)
    weights = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    # Layers that share a bias for each head must keep the same heads.
    shared = any(isinstance(layer.positions, Buckets) for layer in body.pattern)
    overall = torch.stack([h.importance / h.importance.sum() for h, _ in usages]).sum(dim=0)
    for n, (heads, units) in enumerate(usages):
        block = f"stack.blocks.{n}."
        kept_heads = (overall if shared else heads.importance).topk(target.heads).indices
        kept_units = units.importance.topk(target.feed_forward).indices
        for first, last, usage, kept, parts in (
            ("attention.qkv", "attention.out", heads, kept_heads, 3),
            ("feed_forward.up", "feed_forward.down", units, kept_units, 1 + body.gated),
        ):
            columns = usage.columns(kept)
            for name in [name for name in weights if name.startswith(f"{block}{first}.")]:
                weights[name] = weights[name].unflatten(0, (parts, -1))[:, columns].flatten(0, 1)
            refitted = usage.refitted(model.get_submodule(block + last), columns)
            weights |= {f"{block}{last}.{kind}": weight for kind, weight in refitted.items()}
        if (table := f"{block}attention.positions.table.weight") in weights:
            weights[table] = weights[table][:, kept_heads]
    return _rebuilt(model, target.model_copy(update={"pattern": body.pattern}), weights)
