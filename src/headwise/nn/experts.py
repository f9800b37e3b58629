"""The Switch Transformer's feed-forward layer."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

_ROW_MULTIPLE = 64  # CPU kernels are compiled for each shape


class Router(nn.Linear):
    """In full precision, since rounding would change which expert is chosen."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype)).softmax(dim=-1)


class SwitchFeedForward(nn.Module):
    """Each token goes to its most probable expert, whose output that probability scales.

    An expert has no capacity. Dropping the overflow would make a text depend on its batch.
    """

    def __init__(self, width: int, experts: Iterable[nn.Module], balance: float = 0.03) -> None:
        super().__init__()
        self.experts = nn.ModuleList(experts)
        self.router = Router(width, len(self.experts), bias=False)
        self.balance = balance
        self.losses: list[Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        tokens, count = x.flatten(0, -2), len(self.experts)
        probabilities = self.router(tokens)
        gate, choice = probabilities.max(dim=1, keepdim=True)
        if torch.compiler.is_exporting():  # a graph's shapes cannot follow the routing
            each = (torch.where(choice == n, e(tokens), 0) for n, e in enumerate(self.experts))
            return torch.mul(gate, sum(each)).view_as(x)
        loads = torch.bincount(choice[:, 0], minlength=count)
        if self.training:
            loss = self.balance * count * (loads / len(tokens) * probabilities.mean(dim=0)).sum()
            if self.losses is not None:
                self.losses.append(loss)
        # Sorted by expert, with each one's rows filled up to a round number.
        sizes = -(-loads // _ROW_MULTIPLE) * _ROW_MULTIPLE
        rank = functional.one_hot(choice[:, 0], count).cumsum(dim=0).gather(1, choice)[:, 0] - 1
        slots = (sizes.cumsum(dim=0) - sizes)[choice[:, 0]] + rank
        order = slots.new_zeros(int(sizes.sum()))
        order[slots] = torch.arange(len(tokens), device=x.device)
        groups = zip(self.experts, tokens.index_select(0, order).split(sizes.tolist()), strict=True)
        outputs = torch.cat([expert(rows) for expert, rows in groups if len(rows)])
        output: Tensor = outputs.index_select(0, slots) * gate.to(outputs.dtype)
        return output.view_as(x)


@contextmanager
def balancing_losses(model: nn.Module) -> Iterator[list[Tensor]]:
    """A list that receives each Switch layer's loss as `model` trains. Add them to your own."""
    losses: list[Tensor] = []
    layers = [layer for layer in model.modules() if isinstance(layer, SwitchFeedForward)]
    for layer in layers:
        layer.losses = losses
    try:
        yield losses
    finally:
        for layer in layers:
            layer.losses = None
