"""How many tokens fit in a micro-batch. A CPU process that takes too much is killed without
warning, so this is worked out before training."""

import torch

from headwise import console, nn
from headwise.errors import InputError
from headwise.models.encoder import Encoder
from headwise.models.runner import best_token_budget
from headwise.runtime.machine import free_bytes, resident_bytes
from headwise.spec.config import size_in_bytes
from headwise.spec.model import ModelSpec
from headwise.spec.settings import Settings
from headwise.training import ranks

_KERNEL_CACHES = 300 << 20
_FRAGMENTATION = 1.5
_MOST_FOR_WEIGHTS = 0.6  # of the free memory, before they are divided among ranks


def _room(device: torch.device, limit: str | None) -> int:
    if device.type == "cuda":
        used = torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - used
    else:
        used, free = resident_bytes(), free_bytes() // ranks.group.neighbours
    return min(ranks.gathered(free if limit is None else min(free, size_in_bytes(limit) - used)))


def _training_bytes(model: torch.nn.Module) -> int:
    """Of the weights that train, with their gradients, two moments and the best copy."""
    return 4 * 5 * sum(p.numel() for p in model.parameters() if p.requires_grad)


def needs_sharding(model: torch.nn.Module, settings: Settings) -> bool:
    if ranks.group.size == 1 or settings.fsdp is not None:
        return ranks.group.size > 1 and bool(settings.fsdp)
    room = _room(next(model.parameters()).device, settings.memory_limit)
    return _training_bytes(model) > _MOST_FOR_WEIGHTS * room


def bytes_per_token(model: ModelSpec, longest: int, itemsize: int) -> dict[bool, float]:
    """In training, by whether activations are recomputed."""
    spec = model.encoder
    # What a block keeps for its backward pass, for one token.
    values = 10 * spec.width + 4 * spec.feed_forward + 2 * spec.heads * spec.span(longest)
    layers = max(spec.layers, model.writer.layers)  # a token is on one side or the other
    per_block = _FRAGMENTATION * (itemsize * values + 4 * 2 * spec.width)
    return {
        False: per_block * (layers + 1),
        True: per_block * 2 + 4 * spec.width * layers,
    }


def fit_to_memory(model: Encoder, settings: Settings, longest: int, dtype: torch.dtype) -> int:
    """The token budget. Turns on gradient checkpointing if the longest row needs it."""
    device, parts = model.device, ranks.group.size if needs_sharding(model, settings) else 1
    fixed = _KERNEL_CACHES + _training_bytes(model) // parts
    per_token = bytes_per_token(model.spec, longest, dtype.itemsize)
    room = _room(device, settings.memory_limit) - fixed
    recompute = settings.gradient_checkpointing or room < per_token[False] * longest
    fitting = int(room / per_token[recompute])
    if fitting < longest:
        short = (per_token[True] * longest - room) / 2**20
        raise InputError(
            f"Fine-tuning needs about {short:,.0f} MB more memory than it may use. Free some, or "
            "try --effort quick, --lora-rank 8, --freeze-layers or a smaller --max-length."
        )
    if recompute and not settings.gradient_checkpointing:
        console.say("Memory is short, so activations are recomputed in the backward pass.")
    for part in model.children():
        if isinstance(part, nn.Stack):
            part.gradient_checkpointing = recompute
    # A power of two, so that small changes in free memory do not change the result.
    fitting = 1 << (fitting.bit_length() - 1)
    return min(settings.token_budget or best_token_budget(device), fitting)
