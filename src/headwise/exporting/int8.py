"""The graph of a shrunk model: our own blocks on packed tokens, with int8 products."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from headwise import nn
from headwise.data.tokens import Windows
from headwise.exporting.quantising import Int8Linear, Int8Table, Range
from headwise.exporting.tracing import Inputs, write_onnx
from headwise.models.encoder import Encoder
from headwise.models.weights import fill, skeleton, tensors_of
from headwise.nn.feed_forward import FeedForward
from headwise.nn.layout import Lanes
from headwise.runtime.graph import AXES, OUTPUTS, feed
from headwise.spec.model import ModelSpec

_LOWEST = {"gelu": -0.17, "gelu_tanh": -0.171, "silu": -0.279, "relu": -1e-6}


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


def in_int8(original: Encoder, ranges: Mapping[str, Range] | None = None) -> Any:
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
                    own = (ranges or {}).get(f"{path}.{name}")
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


def write_int8(model: Encoder, path: Path, longest: int, ranges: Mapping[str, Range]) -> None:
    """`longest` is the length of a window."""
    if image := model.spec.encoder.image:
        pixels = torch.zeros(3, image.size, image.size, 3, dtype=torch.uint8)
        graph: Any = _Pictured(model)
        inputs: Inputs = {"pixels": (pixels, ["image"])}
    else:
        graph = OnPacked(in_int8(model, ranges), longest, _logits_and_features)
        inputs = packed_inputs(model.spec)
    write_onnx(graph, inputs, OUTPUTS, path, graph.model.stack)
