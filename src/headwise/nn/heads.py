"""From a sequence's tokens to one vector, and from that vector to outputs."""

from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from headwise.nn.feed_forward import ACTIVATIONS
from headwise.nn.layout import Layout, as_layout
from headwise.spec.settings import PoolingMode


class Pooling(nn.Module):
    """`[batch, width]` from the real tokens of each sequence; zeros if it has none.

    After any `projection`, `centre` takes its own mean from each vector, and `normalize` then
    scales it to length one.
    """

    def __init__(
        self,
        mode: PoolingMode = "mean",
        normalize: bool = False,
        centre: bool = False,
        projection: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if mode not in get_args(PoolingMode):
            raise ValueError(f"Pooling is one of {get_args(PoolingMode)}, not {mode!r}.")
        self.mode, self.normalize, self.centre = mode, normalize, centre
        self.projection = projection or nn.Identity()

    def forward(self, x: Tensor, layout: Layout | Tensor | None = None) -> Tensor:
        layout = as_layout(x, layout)
        if layout.presence is not None and self.mode == "mean":
            shares = layout.presence[:, None]
            pooled = self._pool(*layout.pad(x * shares)) / self._pool(*layout.pad(shares))
        else:
            pooled = self._pool(*layout.pad(x))
        pooled = self.projection(pooled).to(pooled.dtype)
        if self.centre:
            pooled = pooled - pooled.mean(dim=-1, keepdim=True)
        return functional.normalize(pooled, dim=-1) if self.normalize else pooled

    def _pool(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            mask = torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
        real = mask.unsqueeze(-1)
        if self.mode == "max":
            return x.masked_fill(~real, -torch.inf).amax(dim=1).masked_fill(~real.any(dim=1), 0)
        if self.mode == "last":
            seen = real.long().cumsum(dim=1)
            return self._mean(x, real & (seen == seen[:, -1:]))
        if self.mode not in ("first", "first_and_mean"):
            return self._mean(x, real)
        first = real & (real.long().cumsum(dim=1) == 1)
        parts = [first] if self.mode == "first" else [first, real & ~first]
        return torch.cat([self._mean(x, part) for part in parts], dim=-1)

    def _mean(self, x: Tensor, real: Tensor) -> Tensor:
        count = real.long().sum(dim=1).clamp(min=1).to(x.dtype)
        total = x.masked_fill(~real, 0).sum(dim=1)
        return total / (count.sqrt() if self.mode == "mean_sqrt_len" else count)


def compare(first: Tensor, second: Tensor) -> Tensor:
    """What a head needs to judge two texts by their vectors: `3 * width + 1` features."""
    similarity = functional.cosine_similarity(first, second, dim=-1).unsqueeze(-1)
    return torch.cat([similarity, (first - second).abs(), first, second], dim=-1)


class Head(nn.Module):
    """A linear layer, after a hidden one if `activation` is given."""

    def __init__(
        self,
        width: int,
        outputs: int,
        activation: str | None = None,
        norm: nn.Module | None = None,
        hidden_bias: bool = True,
    ) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width, hidden_bias) if activation else nn.Identity()
        self.activation = ACTIVATIONS[activation]() if activation else nn.Identity()
        self.norm = norm or nn.Identity()
        self.out = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # It costs next to nothing, and 16-bit logits would be coarse.
        with torch.autocast(x.device.type, enabled=False):
            x = x.to(self.out.weight.dtype)
            output: Tensor = self.out(self.norm(self.activation(self.hidden(x))))
        return output
