"""AdamW with clipping, which never applies a gradient that is not finite."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from headwise.spec.settings import Settings


class Optimizer:
    def __init__(self, model: torch.nn.Module, settings: Settings) -> None:
        self.parameters = {n: p for n, p in model.named_parameters() if p.requires_grad}
        # Tables are not decayed: a row that no text uses then stays as it is, and can be left out.
        tables = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
        matrices = {id(p) for p in self.parameters.values() if p.dim() > 1} - tables
        groups = [
            {
                "params": [p for p in self.parameters.values() if (id(p) in matrices) == decayed],
                "weight_decay": settings.weight_decay * decayed,
            }
            for decayed in (True, False)
        ]
        self._adamw = torch.optim.AdamW(groups, betas=(settings.beta1, settings.beta2), fused=True)
        self._clip = settings.clip or math.inf

    def zero_grad(self) -> None:
        self._adamw.zero_grad()

    def step(self, rate: float, loss_scale: float = 1.0) -> bool:
        """Whether the gradient was finite, and so applied."""
        gradients = [p.grad for p in self.parameters.values() if p.grad is not None]
        norm = float(torch.nn.utils.get_total_norm(gradients)) / loss_scale
        if not math.isfinite(norm):
            return False
        factor = min(1.0, self._clip / (norm + 1e-6)) / loss_scale
        if factor != 1:
            torch._foreach_mul_(gradients, factor)
        for group in self._adamw.param_groups:
            group["lr"] = rate
        self._adamw.step()
        return True

    def forget_moments(self) -> None:
        self._adamw.state.clear()

    def moments(self) -> dict[str, Tensor]:
        return {
            f"{name}:{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self._adamw.state.get(parameter, {}).items()
        }

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        for joined, value in moments.items():
            name, _, key = joined.partition(":")
            parameter = self.parameters[name]
            self._adamw.state[parameter][key] = value.to(parameter.device, copy=True)
