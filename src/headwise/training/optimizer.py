"""AdamW, alone or beside Muon, with clipping. It never applies a gradient that is not finite."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from headwise.spec.settings import Settings
from headwise.training.muon import Muon
from headwise.training.replicas import is_divided, placed_like, whole

_ROUTER_PACE = 0.1  # at the full rate, one step can send every token to one expert


class Optimizer:
    def __init__(self, model: torch.nn.Module, settings: Settings, dtype: torch.dtype) -> None:
        self.parameters = {n: p for n, p in model.named_parameters() if p.requires_grad}
        # Tables are not decayed: a row that no text uses then stays as it is, and can be left out.
        tables = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
        matrices = {id(p) for p in self.parameters.values() if p.dim() > 1} - tables
        for_muon = {
            name: p
            for name, p in self.parameters.items()
            if settings.optimizer == "muon" and ".blocks." in name and ".router." not in name
            if id(p) in matrices and p.dim() == 2
        }
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, parameter in self.parameters.items():
            if name not in for_muon:
                kind = id(parameter) in matrices, ".router." in name
                groups.setdefault(kind, []).append(parameter)
        options = [
            {"params": group, "weight_decay": settings.weight_decay * decayed}
            | {"pace": _ROUTER_PACE if routes else 1.0}
            for (decayed, routes), group in groups.items()
        ] or [{"params": []}]
        adamw = torch.optim.AdamW(options, betas=(settings.beta1, settings.beta2), fused=True)
        self._all: list[torch.optim.Optimizer] = [adamw]
        if for_muon:
            exact = dtype if dtype == torch.bfloat16 else torch.float32
            self._all.append(Muon(for_muon.values(), settings.weight_decay, exact))
        self._states = {name: self._all[name in for_muon].state for name in self.parameters}
        self._clip = settings.clip or math.inf

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    def step(self, rate: float, loss_scale: float = 1.0, loss: Tensor | None = None) -> Tensor:
        """1 if the gradient and any `loss` were finite, and so it was applied; otherwise 0."""
        gradients = [p.grad for p in self.parameters.values() if p.grad is not None]
        norm = whole(torch.nn.utils.get_total_norm(gradients)) / loss_scale
        finite = (norm if loss is None else norm + loss).isfinite().float()
        divisor = ((norm + 1e-6) / self._clip).clamp(min=1) * loss_scale
        if self._all[1:] or norm.is_mps or is_divided(gradients[0]):
            if not finite:
                return finite
            if divisor != 1:
                torch._foreach_div_(gradients, float(divisor))
        else:  # the fused kernel divides and skips by itself, so the host need not wait
            vars(self._all[0]).update(grad_scale=divisor.float(), found_inf=1 - finite)
        for optimizer in self._all:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("pace", 1.0)
            optimizer.step()
        return finite

    def forget_moments(self) -> None:
        for optimizer in self._all:
            optimizer.state.clear()

    def moments(self) -> dict[str, Tensor]:
        return {
            f"{name}:{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self._states[name].get(parameter, {}).items()
        }

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        for joined, value in moments.items():
            name, _, key = joined.partition(":")
            parameter = self.parameters[name]
            here = value.to(parameter.device, copy=True)
            self._states[name][parameter][key] = placed_like(here, parameter)
