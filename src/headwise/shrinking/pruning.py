"""Removes layers, attention heads and feed-forward units, so that the products get smaller."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from headwise.data.batching import evenly
from headwise.data.tokens import Windows
from headwise.models.device import autocast
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner, run_windows
from headwise.models.weights import fill, skeleton
from headwise.runtime.running import run_all
from headwise.spec.model import EncoderSpec
from headwise.spec.parts import Buckets

_LAYERS_KEPT, _WIDTH_KEPT = 2 / 3, 3 / 4  # together, half of the work
_RIDGE = 0.01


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


class _Usage:
    """What the last linear layer of an attention or feed-forward module is given."""

    def __init__(self, units: int, size: int, device: torch.device) -> None:
        self.importance = torch.zeros(units, device=device)
        self.gram = torch.zeros(units * size + 1, units * size + 1, device=device)
        self._size = size

    def note(self, _: object, inputs: tuple[Tensor]) -> None:
        x = inputs[0].detach().float()
        with torch.autocast(x.device.type, enabled=False):
            with_ones = torch.nn.functional.pad(x, (0, 1), value=1.0)
            self.gram.addmm_(with_ones.T, with_ones)
        inputs[0].register_hook(partial(self._note_gradient, x - x.mean(dim=0)))

    def _note_gradient(self, x: Tensor, gradient: Tensor) -> None:
        """To first order, how far the outputs move if a unit is held at its mean."""
        self.importance += (x * gradient).unflatten(1, (-1, self._size)).sum(2).square().sum(0)

    def columns(self, units: Tensor) -> Tensor:
        within = torch.arange(self._size, device=units.device)
        return (units[:, None] * self._size + within).flatten()

    def refitted(self, layer: Any, columns: Tensor) -> dict[str, Tensor]:
        """By least squares, the kept inputs also stand in for those that go."""
        full = layer.weight.detach()
        if layer.bias is not None:
            full = torch.cat([full, layer.bias.detach()[:, None]], dim=1)
            columns = torch.cat([columns, columns.new_tensor([layer.in_features])])
        gram = self.gram[columns][:, : full.shape[1]]
        own, ridge = gram[:, columns], _RIDGE * self.gram.diagonal()[:-1].mean() + 1e-9
        missed = gram @ full.T - own @ full[:, columns].T
        own.diagonal().add_(ridge)
        weight = full[:, columns] + torch.linalg.solve(own, missed).T
        if layer.bias is None:
            return {"weight": weight.contiguous()}
        return {"weight": weight[:, :-1].contiguous(), "bias": weight[:, -1].contiguous()}


def _usages(model: Encoder, sample: Windows, dtype: torch.dtype) -> list[tuple[_Usage, _Usage]]:
    body, device = model.spec.encoder, model.device
    blocks: Any = model.requires_grad_(False).stack.blocks
    usages = [
        (_Usage(body.heads, body.width_of_head, device), _Usage(body.feed_forward, 1, device))
        for _ in blocks
    ]
    with ExitStack() as hooks:
        start = model.embeddings.register_forward_hook(lambda _, __, x: x.requires_grad_())
        hooks.enter_context(start)
        for block, (heads, units) in zip(blocks, usages, strict=True):
            hooks.enter_context(block.attention.out.register_forward_pre_hook(heads.note))
            hooks.enter_context(block.feed_forward.down.register_forward_pre_hook(units.note))
        for rows in evenly(sample.lengths, 1024):
            with autocast(device, dtype):
                logits = run_windows(model, sample.windows(rows))
            (logits * torch.randn_like(logits)).sum().backward()
    return usages


def _narrowed(model: Encoder, target: EncoderSpec, sample: Windows, dtype: torch.dtype) -> Encoder:
    body, usages = model.spec.encoder, _usages(model, sample, dtype)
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
