"""Runs a torch model on token arrays."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from headwise import nn
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.models.device import autocast
from headwise.models.encoder import Encoder

Outputs = Literal["logits", "features", "both"]  # "both" has the logits first


def best_token_budget(device: torch.device) -> int:
    """Larger batches gain nothing on a CPU, where they fall out of the cache."""
    return 2048 if device.type == "cpu" else 16_384


def run_windows(model: Encoder, batch: Windows, outputs: Outputs = "logits") -> Tensor:
    """A row for each window or, from a tagger, for each token."""
    spec, device, count = model.spec, model.device, len(batch.ids)
    halves = np.stack([batch.firsts, batch.lengths - batch.firsts], axis=1).ravel()
    multiple = 1 if device.type != "cpu" or count <= 64 else 16 if count <= 1024 else 64
    lengths = halves if spec.pairs == "apart" else batch.lengths
    layout = nn.Packed(lengths.tolist(), device, multiple)

    def tensor(values: np.ndarray) -> Tensor:
        filled = np.full(layout.tokens, values[0], np.int64)
        filled[:count] = values
        return torch.from_numpy(filled).to(device)

    types = None
    if spec.pairs == "joint" and spec.encoder.token_types > 1 and halves[1::2].any():
        types = tensor(np.repeat(np.arange(len(halves)) % 2, halves))
    rows = features = model.features(tensor(batch.ids), layout, types)
    if outputs != "features":
        rows = model.head(features)
    if outputs == "both":
        rows = torch.cat([rows, features.to(rows.dtype)], dim=1)
    return rows[:count] if spec.pooling is None else rows


class TorchRunner:
    def __init__(
        self, model: Encoder, dtype: torch.dtype = torch.float32, outputs: Outputs = "logits"
    ) -> None:
        self.model = model.eval()
        self.device = model.device
        self.token_budget = best_token_budget(self.device)
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        self._dtype, self._outputs = dtype, outputs

    def __call__(self, batch: Windows) -> Floats:
        with torch.inference_mode(), autocast(self.device, self._dtype):
            # A copy, since small arrays that hold on to torch's blocks fragment the heap.
            return run_windows(self.model, batch, self._outputs).float().cpu().numpy().copy()
