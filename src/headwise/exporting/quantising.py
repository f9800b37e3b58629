"""Layers in int8, and how their inputs are scaled.

A scale is fixed or else each token's own, so no answer depends on the rest of its batch.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.onnx.ops import symbolic

_LEVELS_BELOW_ZERO = 16  # for what an activation such as GELU gives
_EVENING = 0.6  # the power of a feature's size that moves into the weights
_HEADROOM = 1.15  # above the largest input seen
_COARSEST = 2.5  # a fixed step, over what a usual token would take without evening
_ROWS_KEPT = 256


class Range(NamedTuple):
    """An input is divided by `factors`, and the weights multiplied, so that a few large features
    do not round the rest away (SmoothQuant). A fixed `step` then saves several passes."""

    factors: Tensor
    step: float | None = None


def ranges_of(model: torch.nn.Module, rehearse: Callable[[], object]) -> dict[str, Range]:
    """For each layer that reads a norm's output, from what it is given in `rehearse`. The inputs
    of other layers vary too much for one step."""
    seen: dict[str, list[tuple[Tensor, Tensor]]] = {}

    def note(name: str, layer: Any, given: tuple[Tensor]) -> None:
        sizes = given[0].flatten(0, -2).abs().cpu()
        some = sizes[:: -(-len(sizes) // _ROWS_KEPT)].clone()
        seen.setdefault(name, []).append((sizes.amax(dim=0, keepdim=True), some))

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if name.endswith(("attention.qkv", "attention.q", "attention.kv", "feed_forward.up")):
                hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        rehearse()
    return {name: _range(*map(torch.cat, zip(*each, strict=True))) for name, each in seen.items()}


def _range(tops: Tensor, sample: Tensor) -> Range:
    largest = tops.amax(dim=0)
    factors = (largest / largest.median().clamp(min=1e-9)).clamp(min=1) ** _EVENING
    limit = _HEADROOM * float((largest / factors).max())
    usual = float(sample.amax(dim=1).median())
    return Range(factors, limit / 127 if 0 < limit <= _COARSEST * usual else None)


def _quantised(weight: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each row, at which its `largest` is 127."""
    scale = largest.clamp(min=1e-12) / 127
    return (weight / scale[:, None]).round_().to(torch.int8), scale


def _largest_sums(weight: Tensor) -> Tensor:
    """Without VNNI, a processor adds each pair of neighbouring products in 16 bits. That holds
    255 * 128, so two weights of one sign may have 128 between them, after rounding."""
    pairs = torch.nn.functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
    sums = pairs[:, :, 0] + pairs[:, :, 1]
    return torch.maximum(sums.abs().amax(dim=1), weight.abs().amax(dim=1))


class Int8Linear(torch.nn.Module):
    """`lowest` is the least that the input can be, if that is near zero: it gains a bit."""

    def __init__(
        self, linear: torch.nn.Linear, lowest: float | None, known: Range | None = None
    ) -> None:
        super().__init__()
        factors, self._fixed = (
            known and known.factors * (known.step or 1),
            bool(known and known.step),
        )
        self.evening = None if factors is None else torch.nn.Buffer(1 / factors)
        weight = linear.weight.detach() * (1 if factors is None else factors)
        weight, scale = _quantised(weight, _largest_sums(weight))
        self.weight, self.scale = torch.nn.Buffer(weight.T.contiguous()), torch.nn.Buffer(scale)
        self.bias, self._lowest = linear.bias, lowest
        self._zero = 128 if lowest is None else _LEVELS_BELOW_ZERO

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.evening is None else x * self.evening
        one, zero = torch.tensor(1.0), torch.tensor(self._zero, dtype=torch.uint8)

        def product(step: Tensor, zeros: Tensor, bias: Tensor | None) -> Tensor:
            levels = symbolic(
                "QuantizeLinear", (x, step, zeros), {"axis": 0}, dtype=torch.uint8, shape=x.shape
            )
            added = () if bias is None else (torch.tensor(0, dtype=torch.int8), bias)
            return symbolic(
                "com.microsoft::MatMulIntegerToFloat",
                (levels, self.weight, one, self.scale, zero, *added),
                dtype=x.dtype,
                shape=(x.shape[0], len(self.scale)),
                version=1,
            )

        if self._fixed:
            return product(one, zero, self.bias)
        if self._lowest is None:
            step = x.abs().amax(dim=1).clamp(min=1e-9) / 127
        else:
            step = (x.amax(dim=1) / (255 - self._zero)).clamp(min=-self._lowest / self._zero)
        scaled = product(step, zero.expand(x.shape[0]), None) * step[:, None]
        return scaled if self.bias is None else scaled + self.bias


class Int8Table(torch.nn.Module):
    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.rows, self.scale = map(torch.nn.Buffer, _quantised(table, table.abs().amax(dim=1)))

    def forward(self, ids: Tensor) -> Tensor:
        return self.rows.index_select(0, ids).float() * self.scale.index_select(0, ids)[:, None]
