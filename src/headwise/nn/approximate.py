"""Attention with no score for each pair of tokens. Shapes are as in `windowed.py`."""

import torch
from torch import Tensor, nn

from headwise.nn.embedding import Embedding
from headwise.nn.kernels import scaled_dot_product_attention
from headwise.nn.mixers import Bias, Mixer
from headwise.nn.windowed import block_places, gathered, ungathered

_CHUNK = 64
_LARGEST_EXPONENT = 30.0


class LinformerAttention(Mixer):
    """softmax(q (E k)ᵀ / √D) F v, where E and F project the length down to `rank`."""

    weighs_values = True

    def __init__(self, max_length: int, rank: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.keys, self.values = Embedding(max_length, rank), Embedding(max_length, rank)
        self.dropout = dropout

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        most = self.keys.num_embeddings
        if not torch.compiler.is_exporting() and real[:, most:].any():
            raise ValueError(f"A sequence is longer than the {most} places that are projected.")
        places = torch.arange(real.shape[1], device=q.device).clamp(max=most - 1)

        def projected(x: Tensor, table: Embedding) -> Tensor:
            rows = (x.transpose(1, 2) * real[:, :, None, None]).flatten(2)
            short: Tensor = table(places).T.to(x.dtype) @ rows
            return torch.unflatten(short, 2, (x.shape[1], -1)).transpose(1, 2)

        k, v = projected(k, self.keys), projected(v, self.values)
        return scaled_dot_product_attention(q, k, v, dropout=self.dropout * self.training)


class PerformerAttention(Mixer):
    """FAVOR+: exp(q·k / √D) is estimated by φ(q)·φ(k), so φ(k)ᵀ v can be summed first."""

    can_be_causal = weighs_values = True

    def __init__(self, head_width: int, features: int, causal: bool = False) -> None:
        super().__init__(causal)
        # Never trained, but stored with the weights, which are fitted to this draw.
        self.directions = nn.Parameter(torch.empty(features, head_width), requires_grad=False)
        if not self.directions.is_meta:
            self.redraw()

    @torch.no_grad()
    def redraw(self) -> None:
        """Gaussian directions, in blocks that are orthogonal, which lowers the variance."""
        features, width = self.directions.shape
        q, r = torch.linalg.qr(torch.randn(-(-features // width), width, width))
        uniform = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]
        lengths = torch.randn(features, width).norm(dim=1, keepdim=True)
        self.directions.copy_(uniform.flatten(0, 1)[:features] * lengths)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, real: Tensor, bias: Bias) -> Tensor:
        with torch.autocast(q.device.type, enabled=False):  # 16 bits cannot hold the sums
            directions, scale = self.directions.detach().T, q.shape[-1] ** -0.25
            q, k, values = (x.to(directions.dtype) for x in (q * scale, k * scale, v))
            # φ(x) = exp(w·x - |x|² / 2). Whatever scales a whole query cancels in the division.
            q = (q @ directions).softmax(dim=-1)
            exponents = k @ directions - k.square().sum(dim=-1, keepdim=True) / 2
            k = exponents.clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp()
            # The last column sums the weights.
            values = torch.cat([values, torch.ones_like(values[..., :1])], dim=-1)
            values = values * real[:, None, :, None]
            sums = _prefix_sums(q, k, values, real) if self.causal else q @ (k.mT @ values)
            return (sums[..., :-1] / sums[..., -1:].clamp(min=1e-20)).to(v.dtype)


def _prefix_sums(q: Tensor, k: Tensor, v: Tensor, real: Tensor) -> Tensor:
    """Σ (q·k) v over earlier tokens: pair by pair within a chunk, and by a running sum before."""
    places = block_places(real, _CHUNK)
    q, k, v = (gathered(x, places) for x in (q, k, v))
    chunks = (k.mT @ v).unflatten(0, (real.shape[0], -1))
    # Shifted, and not the sum less its last term, whose rounding would leak the future.
    earlier = torch.cat([torch.zeros_like(chunks[:, :1]), chunks[:, :-1]], dim=1)
    return ungathered((q @ k.mT).tril() @ v + q @ earlier.cumsum(dim=1).flatten(0, 1), real)
