"""Mixers turn queries, keys and values into outputs. Shapes are as in `kernels.py`; L is length."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from headwise.nn.cache import statically_one
from headwise.nn.kernels import attention_weights, offsets, scaled_dot_product_attention

# What to add to the scores of some queries and keys, given the key at which the queries begin.
Bias = Callable[[Tensor, Tensor, int], Tensor | None]


class Mixer(nn.Module):
    can_be_causal: ClassVar[bool] = False
    takes_bias: ClassVar[bool] = False
    weighs_values: ClassVar[bool] = False  # whether each output is a weighted sum of the values

    def __init__(self, causal: bool = False) -> None:
        super().__init__()
        self.causal = causal

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        """`[B, H, L, D]` in and out. Each row is one sequence and then padding, at which the
        `[B, L]` mask `real` is false."""
        raise NotImplementedError

    def weights(self, q: Tensor, k: Tensor, real: Tensor, bias: Bias) -> Tensor:
        """`[B, H, L, L]`: the share of each value in each output."""
        if not self.weighs_values:
            raise TypeError(f"{type(self).__name__} has no attention weights.")
        one_hot = torch.eye(k.shape[2], dtype=q.dtype, device=q.device)
        return self.forward(q, k, one_hot.expand(*k.shape[:2], -1, -1), real, bias)


class SoftmaxAttention(Mixer):
    """A mixer with a score for each pair of tokens that it lets attend."""

    can_be_causal = takes_bias = weighs_values = True

    def __init__(self, dropout: float = 0.0, causal: bool = False) -> None:
        super().__init__(causal)
        self.dropout = dropout

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        bias: Tensor | None,
        causal: bool = False,
    ) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return scaled_dot_product_attention(q, k, v, mask, bias, dropout, causal)


class FullAttention(SoftmaxAttention):
    def works_by_mask(self, length: int) -> bool:
        """Whether `masked` should serve. It also takes shared lanes, and a cache's few queries."""
        return True

    def mask(self, q: Tensor, k: Tensor, visible: Tensor | None) -> Tensor | None:
        return visible

    def masked(self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, bias: Bias) -> Tensor:
        causal = self.causal and not statically_one(q.shape[2])
        added = bias(q, k, k.shape[2] - q.shape[2])
        return self.attend(q, k, v, self.mask(q, k, visible), added, causal)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        return self.masked(q, k, v, real[:, None, None], bias)

    def weights(self, q: Tensor, k: Tensor, real: Tensor, bias: Bias) -> Tensor:
        if not self.works_by_mask(0):
            return super().weights(q, k, real, bias)
        visible = real[:, None, None] & ((offsets(q, k) <= 0) | (not self.causal))
        return attention_weights(q, k, self.mask(q, k, visible), bias(q, k, 0))
