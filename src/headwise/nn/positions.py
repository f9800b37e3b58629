"""Absolute positions are added to the embeddings; relative ones act inside attention."""

import math

import torch
from torch import Tensor, nn

from headwise.nn.embedding import Embedding


def _angles(positions: Tensor, width: int, base: float) -> Tensor:
    """position / base^(2i / width), for each pair i of dimensions."""
    exponents = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32) / width
    return positions.unsqueeze(-1).float() * (1.0 / base**exponents)


class SinusoidalPositions(nn.Module):
    """Sines in the even dimensions and cosines in the odd ones, at any width and length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, positions: Tensor) -> Tensor:
        angles = _angles(positions, self.width, 10_000.0)
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., : self.width]


class LearnedPositions(Embedding):
    def __init__(self, max_length: int, width: int, offset: int = 0) -> None:
        super().__init__(max_length + offset, width)
        self.offset = offset

    def forward(self, input: Tensor) -> Tensor:
        try:
            return super().forward(input + self.offset)
        except IndexError:
            most = self.num_embeddings - self.offset
            raise ValueError(f"A sequence is longer than the {most} positions learned.") from None


class RelativePositions(nn.Module):
    """Turns queries and keys, or biases their scores. This base class does neither."""

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """`x` is `[batch, heads, length, head width]` and `positions` is `[batch, length]`."""
        return x

    def bias(self, length: int) -> Tensor | None:
        """`[1, heads, queries, keys]`."""
        return None


class RotaryPositions(RelativePositions):
    """RoPE, pairing each dimension in the first half of a head with one in the second."""

    def __init__(self, base: float = 10_000.0) -> None:
        super().__init__()
        self.base = base

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        angles = _angles(positions.unsqueeze(1), x.shape[-1], self.base)
        cos, sin = angles.cos(), angles.sin()
        a, b = x.chunk(2, dim=-1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], dim=-1).to(x.dtype)


class BucketedBias(RelativePositions):
    """T5's learned bias: a bucket for each short distance, and wider ones for long distances."""

    def __init__(self, heads: int, buckets: int = 32, max_distance: int = 128) -> None:
        super().__init__()
        self.table = Embedding(buckets, heads)
        self.max_distance = max_distance

    def bias(self, length: int) -> Tensor:
        places = torch.arange(length, device=self.table.weight.device)
        offset = places - places[:, None]  # key minus query
        per_side = self.table.num_embeddings // 2
        exact = per_side // 2
        distance = offset.abs()
        reach = torch.log(distance.clamp(min=exact) / exact) / math.log(self.max_distance / exact)
        far = (exact + (reach * (per_side - exact)).long()).clamp(max=per_side - 1)
        bucket = torch.where(distance < exact, distance, far) + per_side * (offset > 0)
        bias: Tensor = self.table(bucket)
        return bias.permute(2, 0, 1).unsqueeze(0).contiguous()
