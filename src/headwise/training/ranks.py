"""The processes that share a run. Each one follows the same recipe, and the first decides whatever
depends on a clock or a file. Only it writes. Outside `joined`, there is just this one."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from headwise import console
from headwise.data.batching import dealt
from headwise.data.examples import Rows
from headwise.data.tokens import Windows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime import running

Value = TypeVar("Value")
STOPPED = "Another rank has stopped. Once that is mended, add --resume."
_PATIENCE = timedelta(hours=2)  # for a slow rank; a dead one closes its connections at once
_SECONDS_TO_LET_GO = 0.5  # for gloo's threads, before the process ends


@dataclass
class _Group:
    rank: int = 0
    size: int = 1
    neighbours: int = 1  # ranks on this machine
    former: object = None


class _Dismissed(BaseException):
    """This rank has no more to do."""


group = _Group()


def leads() -> bool:
    return group.rank == 0


@contextmanager
def joined() -> Iterator[None]:
    """With the other processes that torchrun has started."""
    with_gpus = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if with_gpus else "gloo", timeout=_PATIENCE)
    group.rank, group.size = dist.get_rank(), dist.get_world_size()
    group.neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if not leads():
        console.mute()
    try:
        yield
    except _Dismissed:
        # A thread of gloo's that frees a tensor while Python shuts down aborts the process.
        sys.stdout.flush()
        os._exit(0)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            time.sleep(_SECONDS_TO_LET_GO)
            raise OSError(STOPPED) from None
        raise


def part_ways() -> None:
    """The rest of the run is the first rank's alone."""
    if group.size > 1:
        agreed(None)
        # Were DDP its last owner, it would wait, holding the GIL, for a thread that needs the GIL.
        group.former = dist.group.WORLD
        dist.destroy_process_group()
        if not leads():
            raise _Dismissed
        group.size = group.neighbours = 1


def own_device(name: str) -> str:
    if group.size == 1 or name == "cpu":
        return name
    if name == "auto" and not torch.cuda.is_available():
        return "cpu"
    if name not in ("auto", "cuda"):
        raise InputError(
            "Several ranks take --device cpu or cuda. CUDA_VISIBLE_DEVICES picks GPUs."
        )
    if (gpus := torch.cuda.device_count()) < group.neighbours:
        raise InputError(
            f"{group.neighbours} ranks need as many GPUs, and this machine has {gpus}."
        )
    torch.cuda.set_device(local := int(os.environ.get("LOCAL_RANK", "0")))
    return f"cuda:{local}"


def agreed(value: Value) -> Value:
    """The first rank's."""
    box = [value if leads() else None]
    if group.size > 1:
        dist.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]  # type: ignore[return-value]


def gathered(value: Value) -> list[Value]:
    """Each rank's, in turn."""
    values: list[Any] = [value] * group.size
    if group.size > 1:
        dist.all_gather_object(values, value)
    return values


def summed(tensor: Tensor) -> Tensor:
    if group.size > 1:
        dist.all_reduce(tensor)
    return tensor


def share(rows: Rows, lengths: Rows) -> Rows:
    """This rank's, which may be none."""
    return dealt(rows, lengths, group.size)[group.rank]


def in_turn(batches: list[Value]) -> list[Value]:
    return batches[group.rank :: group.size]


def run_all(runner: running.Runner, tokens: Windows) -> Floats:
    """Each window runs on one rank, and all get every output."""
    if group.size == 1:
        return running.run_all(runner, tokens)
    own = share(np.arange(len(tokens.lengths)), tokens.lengths)
    found = gathered((own, running.run_all(runner, tokens.windows(own))) if len(own) else None)
    order, outputs = map(np.concatenate, zip(*filter(None, found), strict=True))
    return running.in_order(outputs, order, tokens)
