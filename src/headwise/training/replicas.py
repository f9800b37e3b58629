"""A task's weights in training: on one device, copied to each rank (DDP), or divided (FSDP)."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy, deepcopy
from typing import Any

import torch
from torch import Tensor

from headwise import nn
from headwise.data.batching import by_length
from headwise.data.examples import Rows
from headwise.errors import InputError
from headwise.training import ranks
from headwise.training.task import Task

_UNDIVIDED = 1 << 40


def is_divided(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")  # importing DTensor would cost every run a second


def whole(tensor: Any) -> Tensor:
    """Every rank must ask for it."""
    result: Tensor = tensor.full_tensor() if is_divided(tensor) else tensor
    return result


def placed_like(tensor: Tensor, model: Any) -> Tensor:
    """This rank's part of a whole `tensor`, if `model` is divided."""
    if not is_divided(model) or is_divided(tensor) or not tensor.dim():
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)


class _Loss(torch.nn.Module):
    """The wrappers need one `forward` around all that a task does with its model."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model, self.task = task.model, task
        self.has_experts = any(isinstance(m, nn.SwitchFeedForward) for m in self.model.modules())

    def forward(self, rows: Rows, budget: int) -> tuple[Tensor, list[Tensor]]:
        """And the experts' balancing losses."""
        if not self.has_experts:
            return self.task.loss_sum(rows, budget), []
        with nn.balancing_losses(self.model) as balancing:
            return self.task.loss_sum(rows, budget), balancing


class Replica:
    """`task` is the one that trains."""

    def __init__(self, task: Task) -> None:
        self.task, self.device = task, next(task.model.parameters()).device
        self.loss: Any = _Loss(task)

    def parts(self, rows: Rows, budget: int, most_rows: int | None) -> list[tuple[Rows, float]]:
        """This rank's micro-batches of `rows`, each with 1, or with 0 if it only fills a turn."""
        if getattr(self.task, "whole_batches", False):
            return [(rows, 1.0)]
        own = by_length(ranks.share(rows, self.task.lengths), self.task.lengths, budget, most_rows)
        return [(part, 1.0) for part in own] or [(rows[:1], 0.0)]

    def accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        return nullcontext()

    def readable(self) -> AbstractContextManager[Any]:
        """Inside, the original task's model has the present weights."""
        return nullcontext()

    def finish(self) -> None:
        """Leaves it with them."""


class Replicated(Replica):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        # Where every weight gets a gradient, torch warns against looking for those without.
        unused = self.loss.has_experts or getattr(task, "may_skip_weights", False)
        self.loss = torch.nn.parallel.DistributedDataParallel(
            self.loss, find_unused_parameters=unused
        )

    def accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        return nullcontext() if is_last else self.loss.no_sync()


class Sharded(Replica):
    """A divided copy trains. The original waits in the host's memory, and validates."""

    def __init__(self, task: Task) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        device, self._original = next(task.model.parameters()).device, task.model
        self._original.cpu()
        trainee, copies = copy(task), dict[int, Any]()
        for name, value in vars(task).items():
            if isinstance(value, torch.nn.Module):
                setattr(trainee, name, deepcopy(value, copies))
        super().__init__(trainee)
        if self.loss.has_experts:
            raise InputError("FSDP cannot divide Switch experts, since ranks use different ones.")
        self.device, mesh = device, init_device_mesh(device.type, (ranks.group.size,))
        # Not whole blocks: those may share a table of biases, and a decoder calls into them.
        for owner in list(trainee.model.modules()):
            if isinstance(owner, nn.MultiHeadAttention | nn.CrossAttention):
                for layer in owner.children():
                    if isinstance(layer, torch.nn.Linear):
                        fully_shard(layer, mesh=mesh)
            elif isinstance(owner, nn.FeedForward):
                fully_shard(owner, mesh=mesh)
        fully_shard(self.loss, mesh=mesh)
        # Every rank must call each part equally often, so no row is read in several goes.
        self.loss.register_forward_pre_hook(lambda _, given: (given[0], _UNDIVIDED))

    def parts(self, rows: Rows, budget: int, most_rows: int | None) -> list[tuple[Rows, float]]:
        own = super().parts(rows, budget, most_rows)
        return own + [(rows[:1], 0.0)] * (max(ranks.gathered(len(own))) - len(own))

    @contextmanager
    def readable(self) -> Iterator[None]:
        self.finish()
        yield
        self._original.cpu()

    @torch.no_grad()
    def finish(self) -> None:
        trained = dict(self.task.model.named_parameters())
        for name, weight in self._original.to(self.device).named_parameters():
            if weight.requires_grad:
                weight.copy_(whole(trained[name]))


def replica_of(task: Task, sharded: bool) -> Replica:
    return (Replica if ranks.group.size == 1 else Sharded if sharded else Replicated)(task)
