"""Runs a torch model that writes, a step at a time."""

import numpy as np
import torch
from torch import Tensor

from headwise.data.examples import Rows
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.models.language import LanguageModel
from headwise.models.runner import pack
from headwise.nn import Linear
from headwise.nn.layout import Lanes
from headwise.runtime.decoding import Mask, rearranged


class _Cache:
    def __init__(self, model: LanguageModel, rows: int, sources: list[list[Lanes]] | None) -> None:
        spec, self._device = model.spec.writer, model.device
        empty = next(model.parameters()).new_empty(rows, spec.heads, 0, spec.width_of_head)
        self._model, self._sources, self._past = model, sources, [empty] * (2 * spec.layers)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    @torch.inference_mode()
    def step(self, ids: Rows, mask: Mask | None) -> Floats:
        real = None if mask is None else self._tensor(mask)
        logs, self._past = self._model.step(self._tensor(ids), real, self._past, self._sources)
        return logs.cpu().numpy()

    @torch.inference_mode()
    def reorder(self, rows: Rows, sources: Rows | None) -> None:
        self._past = rearranged(self._past, rows.ravel())
        if sources is not None and self._sources is not None:
            (first,), *_ = self._sources
            visible = None if first.visible is None else first.visible[sources]
            self._sources = [
                [Lanes(rearranged(lanes.parts, sources), visible, lanes.positions)]
                for (lanes,) in self._sources
            ]


class TorchDecoder:
    def __init__(self, model: LanguageModel) -> None:
        self.model, self.spec, self.workers = model.eval(), model.spec, 1
        self.weight_bytes = sum(weight.nbytes for weight in model.parameters())
        for module in model.modules():
            if isinstance(module, Linear):
                module.pack()
        self.most_rows = 256 if model.device.type == "cpu" else 1024

    @torch.inference_mode()
    def start(self, rows: int, sources: Windows | None, alone: bool) -> _Cache:
        read = None
        if sources is not None:
            ids, layout = pack(sources.ids, sources.lengths, self.model.device)
            read = self.model.decoder_stack.read(*layout.pad(self.model.token_vectors(ids, layout)))
            for layer in read:
                layer[0] = layer[0]._replace(parts=[part.contiguous() for part in layer[0].parts])
        return _Cache(self.model, rows, read)
