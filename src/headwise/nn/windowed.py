"""Attention within blocks of tokens, whose cost grows in step with the length.

Shapes are as in `mixers.py`. N counts the blocks, and W is the number of places that each takes.
"""

import torch
from torch import Tensor
from torch.nn import functional

from headwise.nn.kernels import offsets
from headwise.nn.mixers import Bias, FullAttention, SoftmaxAttention

_SMALLEST_BLOCK = 16


def block_places(real: Tensor, size: int, before: int = 0, after: int = 0) -> Tensor:
    """`[N, before + size + after]`: the places in and around each block. Some lie outside."""
    length = real.shape[1]
    # Traced with one block, a graph would hold for no other number of them.
    blocks = length // size + 2 if torch.compiler.is_exporting() else -(-length // size)
    starts = torch.arange(blocks, device=real.device)[:, None] * size
    return starts + torch.arange(-before, size + after, device=real.device)


def gathered(x: Tensor, places: Tensor) -> Tensor:
    """`[B * N, H, W, D]`, so that each block is a row of a batch."""
    rows = x.transpose(1, 2).index_select(1, places.flatten().clamp(0, x.shape[2] - 1))
    return torch.unflatten(rows, 1, places.shape).flatten(0, 1).transpose(1, 2)


def real_at(real: Tensor, places: Tensor) -> Tensor:
    """`[B, N, W]`"""
    inside = places.clamp(0, real.shape[1] - 1)
    found = torch.unflatten(real.index_select(1, inside.flatten()), 1, places.shape)
    return found & (inside == places)


def ungathered(blocks: Tensor, real: Tensor) -> Tensor:
    """`[B, H, L, D]` again."""
    rows = torch.unflatten(blocks.transpose(1, 2), 0, (real.shape[0], -1)).flatten(1, 2)
    return rows.index_select(1, torch.arange(real.shape[1], device=real.device)).transpose(1, 2)


def _means(x: Tensor, real: Tensor, size: int) -> Tensor:
    """`[B, H, N, D]`: of each block's real tokens."""
    places = block_places(real, size)
    counted = real_at(real, places).flatten(0, 1)[:, None, :, None].to(x.dtype)
    means = (gathered(x, places) * counted).sum(dim=2) / counted.sum(dim=2).clamp(min=1)
    return torch.unflatten(means, 0, (real.shape[0], -1)).transpose(1, 2)


class LocalAttention(FullAttention):
    """Longformer's: each token attends `radius` places to either side. The first `global_tokens`
    attend to all and are attended by all, with no bias for distance."""

    def __init__(
        self, radius: int, dropout: float = 0.0, causal: bool = False, global_tokens: int = 0
    ) -> None:
        super().__init__(dropout, causal)
        self.radius, self.global_tokens = radius, global_tokens

    def works_by_mask(self, length: int) -> bool:
        return not self.global_tokens and length <= 4 * self.radius

    def mask(self, q: Tensor, k: Tensor, visible: Tensor | None) -> Tensor | None:
        near = offsets(q, k).abs() <= self.radius
        return near if visible is None else near & visible

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        reach, count = self.radius, self.global_tokens
        if not torch.compiler.is_exporting():
            reach = min(reach, real.shape[1])
        size = max(reach, _SMALLEST_BLOCK)
        queries = block_places(real, size)
        keys = block_places(real, size, reach, 0 if self.causal else reach)
        firsts = torch.arange(count, device=q.device)
        distance = queries[:, :, None] - keys[:, None]
        allowed = (distance.abs() <= reach) & (keys[:, None] >= count)
        allowed = torch.cat([allowed.new_ones(*queries.shape, count), allowed], dim=2)
        keys = torch.cat([firsts.expand(keys.shape[0], count), keys], dim=1)
        if self.causal:
            allowed = allowed & (keys[:, None] <= queries[:, :, None])
        mask = (allowed & real_at(real, keys)[:, :, None]).flatten(0, 1).unsqueeze(1)
        q_blocks, k_blocks = gathered(q, queries), gathered(k, keys)
        if (added := bias(q_blocks, k_blocks[:, :, count:], reach)) is not None:
            added = functional.pad(added, (count, 0))
        local = ungathered(self.attend(q_blocks, k_blocks, gathered(v, keys), mask, added), real)
        if not count:
            return local
        places, mask = torch.arange(real.shape[1], device=q.device), real[:, None, None]
        if self.causal:
            mask = mask & (places <= firsts[:, None])
        whole = self.attend(gathered(q, firsts[None]), k, v, mask, None)
        spread = whole.index_select(2, places.clamp(max=count - 1))
        return torch.where(places[:, None] < count, spread, local)


class RecurrentAttention(SoftmaxAttention):
    """Transformer-XL's: a segment attends to itself and to the `memory` tokens before it. The
    Compressive Transformer adds `compressed` slots, each the mean of `rate` still older tokens.

    A layer's memory is its own input, so all segments can run at once. Gradients then flow
    through the memory too, which the papers could not afford.
    """

    def __init__(
        self,
        segment: int,
        memory: int,
        compressed: int = 0,
        rate: int = 4,
        dropout: float = 0.0,
        causal: bool = False,
    ) -> None:
        super().__init__(dropout, causal)
        self.segment, self.memory, self.compressed, self.rate = segment, memory, compressed, rate

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        size, memory, compressed = self.segment, self.memory, self.compressed
        if not torch.compiler.is_exporting() and real.shape[1] <= size:  # nothing to remember
            size, memory, compressed = real.shape[1], 0, 0
        places = block_places(real, size, memory)
        seen, keys, values = real_at(real, places), gathered(k, places), gathered(v, places)
        if compressed:
            slots = places[:, :1] // self.rate + torch.arange(-compressed, 0, device=q.device)
            seen = torch.cat([real_at(real, slots * self.rate), seen], dim=2)
            keys = torch.cat([gathered(_means(k, real, self.rate), slots), keys], dim=2)
            values = torch.cat([gathered(_means(v, real, self.rate), slots), values], dim=2)
        queries, mask = gathered(q, places[:, memory:]), seen.flatten(0, 1)[:, None, None]
        added = bias(queries, keys, compressed + memory)
        return ungathered(self.attend(queries, keys, values, mask, added, self.causal), real)


class SummaryAttention(SoftmaxAttention):
    """The upper level of a hierarchical encoder: the means of segments attend to each other, and
    each token receives its segment's result."""

    can_be_causal = False

    def __init__(self, segment: int, dropout: float = 0.0) -> None:
        super().__init__(dropout)
        self.segment = segment

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        q, k, v = (_means(x, real, self.segment) for x in (q, k, v))
        filled = real_at(real, block_places(real, self.segment))[:, None, None, :, 0]
        summaries = self.attend(q, k, v, filled, bias(q, k, 0))
        places = torch.arange(real.shape[1], device=q.device)
        return summaries.index_select(2, places // self.segment)
