"""Runs the int8 graphs of a shrunk model that writes, on ONNX Runtime."""

from pathlib import Path
from typing import Any

import numpy as np

from headwise.data.examples import Rows
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.runtime.decoding import Mask, rearranged
from headwise.runtime.folder import ENCODER_GRAPH, GRAPH
from headwise.runtime.graph import Sessions, feed
from headwise.spec.model import ModelSpec


def cache_names(kind: str, spec: ModelSpec) -> list[str]:
    """The keys, and then the values, of each layer."""
    return [f"{kind}_{n}" for n in range(2 * spec.writer.layers)]


class _Cache:
    def __init__(
        self, decoder: "GraphDecoder", rows: int, read: dict[str, Any], alone: bool
    ) -> None:
        spec = decoder.spec.writer
        self._graph, self._read, self._alone = decoder.stepper, read, alone
        empty = np.empty((rows, spec.heads, 0, spec.width_of_head), np.float32)
        self._past = dict.fromkeys(cache_names("past", decoder.spec), empty)

    def step(self, ids: Rows, mask: Mask | None) -> Floats:
        if mask is None and not self._read:
            rows, _, earlier, _ = self._past["past_0"].shape
            mask = np.ones((rows, earlier + ids.shape[2]), np.bool_)
        inputs = {"ids": ids, "mask": mask, **self._past, **self._read}
        logs, *present = self._graph.run(inputs, self._alone)
        self._past = dict(zip(self._past, present, strict=True))
        return np.asarray(logs)

    def reorder(self, rows: Rows, sources: Rows | None) -> None:
        for arrays, kept in ((self._past, rows.ravel()), (self._read, sources)):
            if kept is not None:
                arrays.update(zip(list(arrays), rearranged(arrays.values(), kept), strict=True))


class GraphDecoder:
    def __init__(self, folder: Path, spec: ModelSpec, device: str, threads: int | None) -> None:
        self.spec, self.stepper = spec, Sessions(folder / GRAPH, device, threads)
        self._reader = Sessions(folder / ENCODER_GRAPH, device, threads) if spec.decoder else None
        self.workers, self.most_rows = self.stepper.workers, 128
        self.weight_bytes = sum(file.stat().st_size for file in folder.glob("*.onnx*"))

    def start(self, rows: int, sources: Windows | None, alone: bool) -> _Cache:
        read: dict[str, Any] = {}
        if sources is not None and self._reader is not None:
            inputs = feed(sources, self.spec)
            projected = self._reader.run(inputs, alone)
            read = dict(zip(cache_names("read", self.spec), projected, strict=True))
            read["mask"] = inputs["mask"]
        return _Cache(self, rows, read, alone)
