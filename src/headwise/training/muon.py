"""Muon: momentum whose update to each matrix is made nearly orthogonal.

torch's own always iterates in bf16, which a processor without those instructions only emulates,
and takes one matrix at a time. This one gives the same steps, for all matrices of a shape at once.
"""

from collections import defaultdict

import torch
from torch import Tensor

from headwise.training.replicas import placed_like, whole

_MOMENTUM = 0.95
_ITERATIONS = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_SIZE_OF_ADAMW_STEPS = 0.2  # their root mean square, so that one rate serves both


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps, which move every singular value towards one."""
    a, b, c = _COEFFICIENTS
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


@torch.no_grad()
def muon(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    rate: float,
    decay: float,
    dtype: torch.dtype,
) -> None:
    """One step, in place. At a rate of zero, only the momenta change."""
    alike = defaultdict(list)
    for n, weight in enumerate(weights):
        momenta[n].lerp_(gradients[n], 1 - _MOMENTUM)
        if rate:
            alike[weight.shape].append(n)
    for shape, members in alike.items():
        updates = torch.empty(len(members), *shape, dtype=dtype, device=weights[0].device)
        for n, update in zip(members, updates, strict=True):
            update.copy_(whole(gradients[n].lerp_(momenta[n], _MOMENTUM)))
        size = rate * _SIZE_OF_ADAMW_STEPS * max(shape) ** 0.5
        for n, update in zip(members, _orthogonalised(updates), strict=True):
            weights[n].mul_(1 - rate * decay).add_(placed_like(update, weights[n]), alpha=-size)
