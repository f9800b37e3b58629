"""The graph of a shrunk model: our own blocks on packed tokens, with int8 products.

Each token's activations get their own scale, so no answer depends on the rest of its batch.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding
from torch.onnx.ops import symbolic

from headwise import nn
from headwise.data.tokens import Windows
from headwise.exporting.tracing import Inputs, write_onnx
from headwise.models.encoder import Encoder
from headwise.models.weights import fill, skeleton, tensors_of
from headwise.nn.feed_forward import FeedForward
from headwise.nn.layout import Lanes
from headwise.runtime.graph import AXES, OUTPUTS, feed
from headwise.spec.model import ModelSpec

# Without VNNI, a processor adds two products in 16 bits. 2 * 255 * 64 fits, so none saturates.
_WEIGHT_LEVELS = 64
_LOWEST = {"gelu": -0.17, "gelu_tanh": -0.171, "silu": -0.279, "relu": -1e-6}
_LEVELS_BELOW_ZERO = 16  # for what such an activation gives


def _quantised(weight: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """Whole numbers, and a scale for each row."""
    scale = weight.detach().abs().amax(dim=1).clamp(min=1e-12) / levels
    return (weight.detach() / scale[:, None]).round_().to(torch.int8), scale


class Int8Linear(torch.nn.Module):
    """`lowest` is the least that the input can be, if that is near zero: it gains a bit. The input
    is divided by any `factors`, and the weights multiplied, so that a few large features do not
    round the rest away (SmoothQuant)."""

    def __init__(
        self, linear: torch.nn.Linear, lowest: float | None, factors: Tensor | None = None
    ) -> None:
        super().__init__()
        self.evening = None if factors is None else torch.nn.Buffer(1 / factors)
        evened = linear.weight if factors is None else linear.weight * factors
        weight, scale = _quantised(evened, _WEIGHT_LEVELS)
        self.weight, self.scale = torch.nn.Buffer(weight.T.contiguous()), torch.nn.Buffer(scale)
        self.bias, self._lowest = linear.bias, lowest
        self._zero = 128 if lowest is None else _LEVELS_BELOW_ZERO

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.evening is None else x * self.evening
        if self._lowest is None:
            step = x.abs().amax(dim=1).clamp(min=1e-9) / 127
        else:
            step = (x.amax(dim=1) / (255 - self._zero)).clamp(min=-self._lowest / self._zero)
        zero = torch.tensor(self._zero, dtype=torch.uint8)
        levels = symbolic(
            "QuantizeLinear",
            (x, step, zero.expand(x.shape[0])),
            {"axis": 0},
            dtype=torch.uint8,
            shape=x.shape,
        )
        product: Tensor = symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (levels, self.weight, torch.tensor(1.0), self.scale, zero),
            dtype=x.dtype,
            shape=(x.shape[0], len(self.scale)),
            version=1,
        )
        product = product * step[:, None]
        return product if self.bias is None else product + self.bias


class Int8Table(torch.nn.Module):
    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.rows, self.scale = map(torch.nn.Buffer, _quantised(table, 127))

    def forward(self, ids: Tensor) -> Tensor:
        return self.rows.index_select(0, ids).float() * self.scale.index_select(0, ids)[:, None]


class Indexed(nn.Layout):
    """Packed tokens, placed by the graph's inputs. Each sequence starts a lane of its own, so
    its sums are taken in one order in any batch, and round to the same levels."""

    def __init__(
        self, positions: Tensor, slots: Tensor, tokens: Tensor, mask: Tensor, longest: int
    ) -> None:
        self.positions, self.starts, self.longest = positions, tokens[:, 0], longest
        self._slot_of_token, self._token_of_slot, self._mask = slots, tokens, mask

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return embedding(self._token_of_slot, x), self._mask

    def split_heads(self, x: Tensor, parts: int, heads: int, shared: bool) -> list[Lanes]:
        """One gather each pads, splits and transposes, in place of three passes."""
        rows = x.reshape(-1, x.shape[1] // (parts * heads))
        first = parts * heads * self._token_of_slot[:, None] + torch.arange(heads)[:, None]
        split = [embedding(first + part * heads, rows) for part in range(parts)]
        places = torch.arange(self._mask.shape[1]).unsqueeze(0)
        return [Lanes(split, self._mask[:, None, None], places)]

    def join_heads(self, outputs: Sequence[Tensor], shared: bool) -> Tensor:
        _, heads, length, _ = outputs[0].shape
        first = (self._slot_of_token - self.positions) * heads + self.positions
        rows = first[:, None] + torch.arange(heads) * length
        return embedding(rows, outputs[0].flatten(0, 2)).flatten(1)


def evening_factors(model: Encoder, rehearse: Callable[[], object]) -> dict[str, Tensor]:
    """For each layer that reads a norm's output, from what it is given in `rehearse`."""
    factors = {}

    def note(name: str, layer: Any, given: tuple[Tensor]) -> None:
        sizes = given[0].abs().amax(dim=0).cpu().numpy()
        factors[name] = (sizes / max(np.median(sizes), 1e-9)).clip(min=1) ** 0.5

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if name.endswith(("attention.qkv", "feed_forward.up")):
                hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        rehearse()
    return {name: torch.from_numpy(each) for name, each in factors.items()}


def in_int8(original: Encoder, factors: Mapping[str, Tensor] | None = None) -> Any:
    """A copy that can only be exported."""
    spec, weights = original.spec, {n: t.detach().cpu() for n, t in tensors_of(original).items()}
    model: Any = fill(skeleton(spec), weights, "the model")
    table = None if spec.encoder.image else Int8Table(weights["embeddings.tokens.weight"])
    lowest = None if spec.encoder.gated else _LOWEST.get(spec.encoder.activation)
    for path, owner in list(model.named_modules()):
        if isinstance(owner, nn.Embeddings) and table:
            owner.tokens = table
        elif isinstance(owner, nn.MultiHeadAttention | nn.CrossAttention | FeedForward):
            for name, layer in list(owner.named_children()):
                if isinstance(layer, torch.nn.Linear):
                    own = (factors or {}).get(f"{path}.{name}")
                    setattr(owner, name, Int8Linear(layer, lowest if name == "down" else None, own))
    return model


def packed_inputs(spec: ModelSpec) -> Inputs:
    lengths = np.array([7, 6, 4, 4, 5])
    example = feed(Windows(np.zeros(lengths.sum(), np.int32), lengths, lengths - 2), spec)
    return {name: (torch.from_numpy(array), AXES[name]) for name, array in example.items()}


class OnPacked(torch.nn.Module):
    """A graph whose inputs are those of `feed`. `outputs` takes the ids, layout and types."""

    def __init__(self, model: Encoder, longest: int, outputs: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._longest, self._outputs = model, longest, outputs

    def forward(
        self,
        ids: Tensor,
        types: Tensor,
        positions: Tensor,
        slots: Tensor,
        tokens: Tensor,
        mask: Tensor,
    ) -> Any:
        layout = Indexed(positions, slots, tokens, mask, self._longest)
        return self._outputs(self.model, ids, layout, types)


def _logits_and_features(model: Encoder, *inputs: Any) -> tuple[Tensor, Tensor]:
    features = model.features(*inputs)
    return model.head(features), features


class _Pictured(torch.nn.Module):
    def __init__(self, original: Encoder) -> None:
        super().__init__()
        self.model = in_int8(original)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return _logits_and_features(self.model, self.model.normalised(pixels))


def write_int8(model: Encoder, path: Path, longest: int, factors: Mapping[str, Tensor]) -> None:
    """`longest` is the length of a window."""
    if image := model.spec.encoder.image:
        pixels = torch.zeros(3, image.size, image.size, 3, dtype=torch.uint8)
        graph: Any = _Pictured(model)
        inputs: Inputs = {"pixels": (pixels, ["image"])}
    else:
        graph = OnPacked(in_int8(model, factors), longest, _logits_and_features)
        inputs = packed_inputs(model.spec)
    write_onnx(graph, inputs, OUTPUTS, path, graph.model.stack)
