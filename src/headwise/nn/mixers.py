"""Mixers turn queries, keys and values into outputs. Shapes are as in `kernels.py`."""

import torch
from torch import Tensor, nn

from headwise.nn.kernels import attention_weights, scaled_dot_product_attention


class Mixer(nn.Module):
    """`visible` broadcasts to `[B, H, Q, K]`, and is false at padding and at other sequences."""

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        raise NotImplementedError

    def weights(self, q: Tensor, k: Tensor, visible: Tensor | None, bias: Tensor | None) -> Tensor:
        raise TypeError(f"{type(self).__name__} has no attention weights.")


class FullAttention(Mixer):
    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout

    def mask(self, k: Tensor, visible: Tensor | None) -> Tensor | None:
        return visible

    def forward(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        return scaled_dot_product_attention(q, k, v, self.mask(k, visible), bias, dropout)

    def weights(self, q: Tensor, k: Tensor, visible: Tensor | None, bias: Tensor | None) -> Tensor:
        return attention_weights(q, k, self.mask(k, visible), bias)


class LocalAttention(FullAttention):
    """Each token attends `radius` places to either side. A mask does this, so it costs as much
    as full attention."""

    def __init__(self, radius: int, dropout: float = 0.0) -> None:
        super().__init__(dropout)
        self.radius = radius

    def mask(self, k: Tensor, visible: Tensor | None) -> Tensor | None:
        places = torch.arange(k.shape[-2], device=k.device)
        near = (places[:, None] - places).abs() <= self.radius
        return near if visible is None else near & visible
