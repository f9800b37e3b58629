"""AdamW, alone or beside Muon, with clipping. It never applies a gradient that is not finite.

It calls torch's functions and not its classes, which import the compiler: a second in every run.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from headwise.spec.settings import Settings
from headwise.training.muon import muon
from headwise.training.replicas import is_divided, placed_like, whole

_ROUTER_PACE = 0.1  # at the full rate, one step can send every token to one expert
_EXPERT_PACE = 1.5  # Muon is slow on so many matrices, so half of the experts move at each step


class _Kind(NamedTuple):
    by_muon: bool
    decay: float
    pace: float
    turn: int | None = None  # whether it moves on even or on odd steps, if not on all


class Optimizer:
    def __init__(self, model: torch.nn.Module, settings: Settings, dtype: torch.dtype) -> None:
        self.parameters: dict[str, Tensor] = {
            n: p for n, p in model.named_parameters() if p.requires_grad
        }
        # Tables are not decayed: a row that no text uses then stays as it is, and can be left out.
        tables = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
        self._groups: dict[_Kind, list[str]] = defaultdict(list)
        for name, weight in self.parameters.items():
            matrix, routes = weight.dim() > 1 and id(weight) not in tables, ".router." in name
            in_block = matrix and weight.dim() == 2 and ".blocks." in name and not routes
            by_muon, pace = in_block and settings.optimizer == "muon", _ROUTER_PACE if routes else 1
            kind = _Kind(by_muon, settings.weight_decay * matrix, pace)
            if by_muon and (expert := re.search(r"\.experts\.(\d+)\.", name)):
                kind = kind._replace(pace=_EXPERT_PACE, turn=int(expert[1]) % 2)
            self._groups[kind].append(name)
        self._moments: dict[str, Tensor] = {}
        self._settings, self._clip = settings, settings.clip or math.inf
        self._muon_dtype = dtype if dtype == torch.bfloat16 else torch.float32

    def zero_grad(self) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None

    @torch.no_grad()
    def step(
        self, rate: float, loss_scale: float = 1.0, loss: Tensor | None = None, number: int = 0
    ) -> Tensor:
        """1 if the gradient and any `loss` were finite, and so it was applied; otherwise 0."""
        found = {name: p.grad for name, p in self.parameters.items() if p.grad is not None}
        gradients = [*found.values()]
        norm = whole(torch.nn.utils.get_total_norm(gradients)) / loss_scale
        finite = (norm if loss is None else norm + loss).isfinite().float()
        divisor = ((norm + 1e-6) / self._clip).clamp(min=1) * loss_scale
        # The fused kernel divides and skips by itself, so the host need not wait.
        guards: dict[str, Any] = {"grad_scale": divisor.float(), "found_inf": 1 - finite}
        if any(kind.by_muon for kind in self._groups) or norm.is_mps or is_divided(gradients[0]):
            if not finite:
                return finite
            if divisor != 1:
                torch._foreach_div_(gradients, float(divisor))
            guards = {}
        for kind, group in self._groups.items():
            names = [name for name in group if name in found]
            given = [self.parameters[name] for name in names], [found[name] for name in names]
            if kind.by_muon:
                own = rate * kind.pace * (kind.turn in (None, number % 2))
                muon(*given, self._kept(names, "momentum"), own, kind.decay, self._muon_dtype)
                continue
            adamw(
                *given,
                exp_avgs=self._kept(names, "exp_avg"),
                exp_avg_sqs=self._kept(names, "exp_avg_sq"),
                max_exp_avg_sqs=[],
                state_steps=self._kept(names, "step"),
                fused=True,
                amsgrad=False,
                beta1=self._settings.beta1,
                beta2=self._settings.beta2,
                lr=rate * kind.pace,
                weight_decay=kind.decay,
                eps=1e-8,
                maximize=False,
                **guards,
            )
        return finite

    def _kept(self, names: list[str], key: str) -> list[Tensor]:
        for name in names:
            if f"{name}:{key}" not in self._moments:
                weight = self.parameters[name]
                count = torch.zeros((), device=weight.device)
                self._moments[f"{name}:{key}"] = (
                    count if key == "step" else torch.zeros_like(weight)
                )
        return [self._moments[f"{name}:{key}"] for name in names]

    def forget_moments(self) -> None:
        self._moments.clear()

    def moments(self) -> dict[str, Tensor]:
        return dict(self._moments)

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        for joined, value in moments.items():
            weight = self.parameters[joined.partition(":")[0]]
            self._moments[joined] = placed_like(value.to(weight.device, copy=True), weight)
