"""What each part of a model costs, measured by running it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from headwise import nn
from headwise.models.encoder import Encoder
from headwise.models.language import LanguageModel
from headwise.spec.parts import Learned

PARTS = ("embeddings", "attention", "feed_forward", "head", "other")
_SECONDS, _MOST_RUNS = 0.3, 20
_PLOTTED = 128


def _modules(model: Encoder) -> dict[torch.nn.Module, str]:
    found: dict[torch.nn.Module, str] = {}
    for module in model.modules():
        if isinstance(module, nn.Embeddings | nn.PatchEmbeddings):
            found[module] = "embeddings"
        elif isinstance(module, nn.MultiHeadAttention | nn.CrossAttention):
            found[module] = "attention"
        elif isinstance(module, nn.Block):
            found[module.feed_forward] = "feed_forward"
        elif isinstance(module, nn.Head | nn.WordHead):
            found[module] = "head"
    return found


def parameters_by_part(model: Encoder) -> dict[str, int]:
    """A tied weight counts once, where it is first used."""
    parts = {id(p): part for m, part in reversed(_modules(model).items()) for p in m.parameters()}
    counts: Counter[str] = Counter()
    for parameter in model.parameters():
        counts[parts.get(id(parameter), "other")] += parameter.numel()
    return {part: counts[part] for part in PARTS}


@contextmanager
def _by_part(model: Encoder, meter: Callable[[], float]) -> Iterator[dict[str, float]]:
    """How far `meter` moves within each part."""
    spent = dict.fromkeys(PARTS, 0.0)

    def adder(part: str, sign: int) -> Callable[..., None]:
        return lambda *_: spent.update({part: spent[part] + sign * meter()})

    with ExitStack() as hooks:
        for module, part in _modules(model).items():
            hooks.enter_context(module.register_forward_pre_hook(adder(part, -1)))
            hooks.enter_context(module.register_forward_hook(adder(part, 1)))
        began = meter()
        yield spent
        spent["other"] = meter() - began - sum(spent.values())


def _run(model: Encoder, ids: Tensor) -> Any:
    """A decoder is given as many tokens as its source has."""
    if image := model.spec.encoder.image:
        return model(torch.zeros(1, 3, image.size, image.size, device=ids.device))
    layout = nn.Packed([len(ids)], ids.device)
    if isinstance(model, LanguageModel):
        sources = model.read(ids, layout) if model.spec.decoder else None
        return model.words(model.written(ids, layout, sources))
    return model.head(
        model.token_vectors(ids, layout)
        if model.spec.pooling is None
        else _pooled(model, ids, layout)
    )


def _pooled(model: Encoder, ids: Tensor, layout: nn.Packed) -> Tensor:
    vector = model.text_vectors(ids, layout)
    return nn.compare(vector, vector) if model.spec.pairs == "apart" else vector


def costs(model: Encoder, length: int) -> dict[str, dict[str, float]]:
    """Of one sequence in fp32: the forward pass's operations and seconds, and the bytes of the
    activations that training keeps for the backward pass."""
    device, kept = model.device, dict[int, int]()
    draws = torch.Generator().manual_seed(0)
    ids = torch.randint(model.spec.encoder.vocab_size, (length,), generator=draws).to(device)
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def keep(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    def clock() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    rule = {fused: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)}
    counter = FlopCounterMode(display=False, custom_mapping=rule)
    with torch.no_grad(), counter, _by_part(model.eval(), counter.get_total_flops) as operations:
        _run(model, ids)
    saving = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
    with (
        torch.enable_grad(),
        saving,
        _by_part(model.requires_grad_(), lambda: sum(kept.values())) as memory,
    ):
        _run(model, ids)
    runs: list[dict[str, float]] = []
    while len(runs) < 2 or (
        len(runs) < _MOST_RUNS and sum(sum(r.values()) for r in runs) < _SECONDS
    ):
        with torch.inference_mode(), _by_part(model, clock) as seconds:
            _run(model, ids)
        runs.append(seconds)
    fastest = min(runs, key=lambda run: sum(run.values()))
    return {"flops": operations, "seconds": fastest, "activation_bytes": memory}


@torch.inference_mode()
def position_picture(model: Encoder) -> dict[str, Any] | None:
    """Absolute positions as their vectors. Relative ones as each head's score for a query and a
    key of ones, by their distance. None if the model has neither."""
    if model.spec.encoder.image:
        table = getattr(model.embeddings, "positions", None)
        axes = {"x": "patch, by row", "y": "dimension", "first": 0}
        return None if table is None else axes | {"values": table[0, 1:][:_PLOTTED].T.tolist()}
    spec, device, absolute = model.spec.encoder, model.device, model.embeddings.positions
    count = min(_PLOTTED, spec.max_length) if isinstance(spec.positions, Learned) else _PLOTTED
    places = torch.arange(count, device=device)
    if absolute is not None:
        return {
            "x": "position",
            "y": "dimension",
            "first": 0,
            "values": absolute(places).T.tolist(),
        }
    attentions = (m for m in model.stack.modules() if isinstance(m, nn.MultiHeadAttention))
    every = (attention.positions for attention in attentions)
    if not (positions := next((p for p in every if type(p) is not nn.RelativePositions), None)):
        return None
    middle = count - 1 if spec.causal else count // 2
    k = positions.rotate(
        torch.ones(1, spec.heads, count, spec.width_of_head, device=device), places[None]
    )
    q = k[:, :, middle : middle + 1]
    scores, bias = q @ k.mT / spec.width_of_head**0.5, positions.bias(q, k, middle)
    scores = (scores if bias is None else bias)[0, :, 0]
    return {
        "x": "key's place less the query's",
        "y": "head",
        "first": -middle,
        "values": scores.tolist(),
    }
