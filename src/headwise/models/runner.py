"""Runs a torch model on token arrays."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from headwise import nn
from headwise.data.examples import Rows
from headwise.data.patching import pixels_of
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.models.device import autocast
from headwise.models.encoder import Encoder
from headwise.models.vision import ImageEncoder
from headwise.runtime.running import Outputs, sequences


def best_token_budget(device: torch.device) -> int:
    """Larger batches gain nothing on a CPU, where they fall out of the cache."""
    return 2048 if device.type == "cpu" else 16_384


def pack(
    ids: np.ndarray, lengths: Rows, device: torch.device, room: Rows | None = None
) -> tuple[Tensor, nn.Packed]:
    """Sequences as a model takes them, with spare rows on a CPU."""
    count = len(ids)
    multiple = 1 if device.type != "cpu" or count <= 64 else 16 if count <= 1024 else 64
    layout = nn.Packed(lengths.tolist(), device, multiple, None if room is None else room.tolist())
    return with_spare_rows(ids, layout, ids[0]), layout


def with_spare_rows(values: np.ndarray, layout: nn.Packed, filler: int) -> Tensor:
    filled = np.full(layout.tokens, filler, np.int64)
    filled[: len(values)] = values
    return nn.sent(filled, layout.positions.device)


def inputs_of(model: Encoder, batch: Windows) -> tuple[Tensor, nn.Packed | None, Tensor | None]:
    """What `model.features` takes."""
    if isinstance(model, ImageEncoder):
        pixels = nn.sent(pixels_of(batch, model.image), model.device)
        return model.normalised(pixels), None, None
    lengths, types = sequences(batch, model.spec)
    ids, layout = pack(batch.ids, lengths, model.device)
    return ids, layout, None if types is None else with_spare_rows(types, layout, 0)


def run_windows(
    model: Encoder,
    batch: Windows,
    outputs: Outputs = "logits",
    augment: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """A row for each window or, from a tagger, for each token."""
    spec, count, (ids, layout, types) = model.spec, len(batch.ids), inputs_of(model, batch)
    rows = features = model.features(augment(ids) if augment else ids, layout, types)
    if outputs != "features":
        rows = model.head(features)
    if outputs == "both":
        rows = torch.cat([rows, features.to(rows.dtype)], dim=1)
    return rows[:count] if spec.pooling is None else rows


def pool_windows(outputs: Tensor, counts: Rows, sharpness: float) -> Tensor:
    """`Codec.logits`, with a gradient."""
    if len(outputs) == len(counts):
        return outputs
    owner = nn.sent(np.repeat(np.arange(len(counts)), counts), outputs.device)
    sizes = nn.sent(counts[:, None], outputs.device, outputs.dtype)

    def mean(values: Tensor) -> Tensor:
        return values.new_zeros(len(counts), values.shape[1]).index_add(0, owner, values) / sizes

    if not sharpness:
        return mean(outputs)
    lowest = outputs.new_full((len(counts), outputs.shape[1]), -torch.inf)
    top = lowest.scatter_reduce(0, owner[:, None].expand_as(outputs), outputs.detach(), "amax")
    return top + mean((sharpness * (outputs - top[owner])).exp()).log() / sharpness


class TorchRunner:
    def __init__(
        self, model: Encoder, dtype: torch.dtype = torch.float32, outputs: Outputs = "logits"
    ) -> None:
        self.model = model.eval()
        self.device = model.device
        self.token_budget = best_token_budget(self.device)
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        self.workers, self.image = 1, model.spec.encoder.image
        self._dtype, self._outputs = dtype, outputs

    def __call__(self, batch: Windows, alone: bool = True) -> Floats:
        with torch.inference_mode(), autocast(self.device, self._dtype):
            # A copy, since small arrays that hold on to torch's blocks fragment the heap.
            return run_windows(self.model, batch, self._outputs).float().cpu().numpy().copy()
