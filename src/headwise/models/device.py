"""Where a model runs, and in which number format."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits

from headwise import console
from headwise.errors import InputError
from headwise.runtime.machine import keep_freed_memory, usable_cores
from headwise.spec.model import EncoderSpec
from headwise.spec.settings import MixedPrecision


def choose_device(name: str = "auto", threads: int | None = None) -> torch.device:
    """Also sets the CPU threads: torch counts the host's cores, not a container's quota."""
    torch.set_num_threads(threads or min(torch.get_num_threads(), usable_cores()))
    keep_freed_memory()
    # oneDNN keeps a compiled kernel for each shape; its default of 1,024 can take a gigabyte.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "256")
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if name != "cpu" and torch.cuda.is_available():
        present[:0] = ["cuda", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]
    if name != "auto" and name not in present:
        raise InputError(
            f"--device {name!r} is not available; this machine has {', '.join(present)}."
        )
    return torch.device(present[0] if name == "auto" else name)


@contextmanager
def borrowed_torch(name: str, threads: int | None) -> Iterator[torch.device]:
    """Sets torch up for training, and gives the caller's threads and random state back after."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        device = choose_device(name, threads)
        stack.enter_context(threadpool_limits(torch.get_num_threads(), "blas"))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())
        yield device


def training_dtype(
    device: torch.device, choice: MixedPrecision = "auto", spec: EncoderSpec | None = None
) -> torch.dtype:
    dtype = _fastest_dtype(device, choice)
    if dtype == torch.float16 and spec and spec.overflows_fp16:
        console.warn("This model's activations overflow fp16, so it runs in fp32.")
        return torch.float32
    return dtype


def _fastest_dtype(device: torch.device, choice: MixedPrecision) -> torch.dtype:
    """16 bits where the hardware has instructions for them; emulated, they are slower than 32."""
    if choice != "auto":
        return {"bf16": torch.bfloat16, "fp16": torch.float16, "off": torch.float32}[choice]
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return (
            torch.bfloat16
            if generation >= 8
            else torch.float16
            if generation == 7
            else torch.float32
        )
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        if features.get("avx512_bf16") or features.get("amx_bf16"):
            return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled)
