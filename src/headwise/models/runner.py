"""Runs a torch model on token arrays."""

import numpy as np
import torch
from torch import Tensor

from headwise import nn
from headwise.data.tokenizing import Tokens
from headwise.metrics.calibration import Floats
from headwise.models.device import autocast
from headwise.models.encoder import Encoder


def best_token_budget(device: torch.device) -> int:
    """Larger batches gain nothing on a CPU, where they fall out of the cache."""
    return 2048 if device.type == "cpu" else 16_384


def pack(batch: Tokens, device: torch.device) -> tuple[Tensor, nn.Packed]:
    multiple = 16 if device.type == "cpu" and len(batch.ids) > 64 else 1
    layout = nn.Packed(batch.lengths.tolist(), device, multiple)
    ids = np.full(layout.tokens, batch.ids[0], np.int64)
    ids[: len(batch.ids)] = batch.ids
    return torch.from_numpy(ids).to(device), layout


class TorchRunner:
    def __init__(
        self, model: Encoder, dtype: torch.dtype = torch.float32, text_vectors: bool = False
    ) -> None:
        self.model = model.eval()
        self.device = next(model.parameters()).device
        self.token_budget = best_token_budget(self.device)
        self._dtype = dtype
        self._forward = model.text_vectors if text_vectors else model.forward

    def __call__(self, batch: Tokens) -> Floats:
        with torch.inference_mode(), autocast(self.device, self._dtype):
            # A copy, since small arrays that hold on to torch's blocks fragment the heap.
            return self._forward(*pack(batch, self.device)).float().cpu().numpy().copy()
