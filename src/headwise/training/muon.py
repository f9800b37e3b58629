"""Muon: momentum whose update to each matrix is made nearly orthogonal.

torch's own always iterates in bf16, which a processor without those instructions only emulates,
and takes one matrix at a time. This one gives the same steps, for all matrices of a shape at once.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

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


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,), alike = self.param_groups, defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                alike[weight.shape].append(weight)
        for shape, weights in alike.items():
            updates = torch.empty(len(weights), *shape, dtype=self._dtype, device=weights[0].device)
            for weight, update in zip(weights, updates, strict=True):
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update.copy_(whole(weight.grad.lerp_(momentum, _MOMENTUM)))
            rate = group["lr"] * _SIZE_OF_ADAMW_STEPS * max(shape) ** 0.5
            for weight, update in zip(weights, _orthogonalised(updates), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(placed_like(update, weight), alpha=-rate)
