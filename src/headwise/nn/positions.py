"""Absolute positions are added to the embeddings; relative ones act inside attention."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from headwise.nn.embedding import Embedding
from headwise.nn.kernels import offsets


def _angles(positions: Tensor, width: int, base: float) -> Tensor:
    """position / base^(2i / width), for each pair i of dimensions."""
    exponents = torch.arange(0, width, 2, device=positions.device, dtype=torch.float32) / width
    return positions.unsqueeze(-1).float() * (1.0 / base**exponents)


class SinusoidalPositions(nn.Module):
    """Sines and cosines, in turn or one half of each, at any width and length."""

    def __init__(self, width: int, interleaved: bool = True) -> None:
        super().__init__()
        self.width, self.interleaved = width, interleaved

    def forward(self, positions: Tensor) -> Tensor:
        angles = _angles(positions, self.width, 10_000.0)
        waves = torch.stack([angles.sin(), angles.cos()], dim=-1 if self.interleaved else -2)
        return waves.flatten(-2)[..., : self.width]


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

    biases: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.biases = cls.bias is not RelativePositions.bias

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """`x` is `[batch, heads, length, head width]` and `positions` is `[batch, length]`."""
        return x

    def bias(self, q: Tensor, k: Tensor, first: int) -> Tensor | None:
        """`[batch or 1, heads, queries, keys]`, by the distances in `offsets(q, k, first)`."""
        return None


class RotaryPositions(RelativePositions):
    """RoPE, pairing each dimension in the first half of a head with one in the second."""

    def __init__(self, base: float = 10_000.0) -> None:
        super().__init__()
        self.base = base

    def rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        angles = _angles(positions.unsqueeze(1), x.shape[-1], self.base)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        a, b = x.chunk(2, dim=-1)
        return x * torch.cat([cos, cos], -1) + torch.cat([b, a], -1) * torch.cat([-sin, sin], -1)


class BucketedBias(RelativePositions):
    """T5's learned bias: a bucket for each short distance, and wider ones for long distances."""

    def __init__(
        self, heads: int, buckets: int = 32, max_distance: int = 128, causal: bool = False
    ) -> None:
        super().__init__()
        self.table, self.max_distance = Embedding(buckets, heads), max_distance
        offset = torch.arange(-max_distance, max_distance + 1, device="cpu")
        per_side = buckets if causal else buckets // 2
        exact, distance = per_side // 2, offset.abs()
        reach = torch.log(distance.clamp(min=exact) / exact) / math.log(max_distance / exact)
        far = (exact + (reach * (per_side - exact)).long()).clamp(max=per_side - 1)
        bucket = torch.where(distance < exact, distance, far)
        self.bucket_of = nn.Buffer(
            bucket + per_side * (offset > 0) * (not causal), persistent=False
        )

    def bias(self, q: Tensor, k: Tensor, first: int) -> Tensor:
        offset = offsets(q, k, first - self.max_distance).clamp(0, 2 * self.max_distance)
        bias: Tensor = self.table(self.bucket_of[offset])
        return bias.permute(2, 0, 1).unsqueeze(0).contiguous()


class AlibiBias(RelativePositions):
    """ALiBi: each head lowers a score in proportion to the distance, at a slope of its own."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        whole = 2 ** int(math.log2(heads))  # further heads take slopes between those
        steps = [*range(1, whole + 1), *(n + 0.5 for n in range(heads - whole))]
        slopes = torch.tensor([2 ** (-8 * step / whole) for step in steps], device="cpu")
        self.slopes = nn.Buffer(slopes, persistent=False)

    def bias(self, q: Tensor, k: Tensor, first: int) -> Tensor:
        return -self.slopes[None, :, None, None] * offsets(q, k, first).abs()


class XLPositions(RelativePositions):
    """Transformer-XL's: the score is (q + u)·k + (q + v)·r, where r projects the sinusoid of the
    distance, and u and v are learned."""

    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.waves = SinusoidalPositions(width, interleaved=False)
        self.project = nn.Linear(width, heads * head_width, bias=False)
        self.u, self.v = Embedding(heads, head_width), Embedding(heads, head_width)

    def bias(self, q: Tensor, k: Tensor, first: int) -> Tensor:
        queries, keys = q.shape[2], k.shape[2]
        distances = first + queries - 1 - torch.arange(queries + keys - 1, device=q.device)
        waves = self.waves(distances).to(self.project.weight.dtype)
        r_HDR = self.project(waves).unflatten(1, self.u.weight.shape).permute(1, 2, 0)
        by_distance = (q + self.v.weight[:, None]) @ r_HDR
        column = offsets(q, k, 1 - queries).expand(*q.shape[:3], keys)
        by_content = (k @ self.u.weight[:, :, None]).mT
        bias: Tensor = (by_distance.gather(3, column) + by_content) * q.shape[3] ** -0.5
        return bias
