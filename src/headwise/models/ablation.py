"""What a model would lose with each attention head or feed-forward unit."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headwise import console
from headwise.data.batching import evenly
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.models.device import autocast
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner, run_windows
from headwise.runtime.running import run_all

_RIDGE = 0.01


class Usage:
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

    @property
    def mean(self) -> Tensor:
        return self.gram[-1, :-1] / self.gram[-1, -1]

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


def usages_of(model: Encoder, sample: Windows, dtype: torch.dtype) -> list[tuple[Usage, Usage]]:
    body, device = model.spec.encoder, model.device
    blocks: Any = model.requires_grad_(False).stack.blocks
    usages = [
        (Usage(body.heads, body.width_of_head, device), Usage(body.feed_forward, 1, device))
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


def head_importance(model: Encoder, sample: Windows) -> tuple[Floats, Floats]:
    """As `Insides` describes it. It hooks into `model`, which nothing else may be running."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        usages = [heads for heads, _ in usages_of(model, sample, torch.float32)]
    runner, blocks = TorchRunner(model), list[Any](model.stack.blocks)
    whole, moved = run_all(runner, sample), np.zeros((len(usages), model.spec.encoder.heads))

    def held(columns: Tensor, mean: Tensor, _: object, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0].index_copy(1, columns, mean[columns].expand(len(inputs[0]), -1))

    with console.progress("Ablating heads") as advance:
        for done, (layer, head) in enumerate(np.ndindex(moved.shape)):
            columns = usages[layer].columns(torch.tensor([head], device=model.device))
            hook = partial(held, columns, usages[layer].mean)
            with blocks[layer].attention.out.register_forward_pre_hook(hook):
                moved[layer, head] = np.square(run_all(runner, sample) - whole).sum(axis=1).mean()
            advance(done + 1, moved.size, "")
    estimate = torch.stack([usage.importance for usage in usages]).cpu().numpy() / len(whole)
    return np.sqrt(moved), np.sqrt(estimate)
