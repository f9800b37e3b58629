"""Runs the int8 graph of a shrunk model on ONNX Runtime."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from headwise.data.batching import little_padded
from headwise.data.patching import pixels_of
from headwise.data.tokens import Windows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime.machine import keep_freed_memory, usable_cores
from headwise.runtime.running import Outputs, sequences
from headwise.spec.model import ModelSpec

OUTPUTS = ("logits", "features")
AXES = dict.fromkeys(("ids", "types", "positions", "slots"), ("token",)) | dict.fromkeys(
    ("tokens", "mask"), ("sequence", "place")
)
_PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
}


def feed(batch: Windows, spec: ModelSpec) -> dict[str, NDArray[Any]]:
    """Packed tokens, each one's slot in the padded form that attention takes, and the reverse."""
    if image := spec.encoder.image:
        return {"pixels": pixels_of(batch, image)}
    lengths, types = sequences(batch, spec)
    mask = np.arange(lengths.max()) < lengths[:, None]
    slots = np.flatnonzero(mask)
    return {
        "ids": batch.ids.astype(np.int64),
        "types": np.zeros(len(slots), np.int64) if types is None else types,
        "positions": slots % mask.shape[1],
        "slots": slots,
        "tokens": mask.cumsum().reshape(mask.shape) - 1,
        "mask": mask,
    }


def _providers(device: str) -> list[Any]:
    name, _, number = device.replace("auto", "cpu").partition(":")
    installed = onnxruntime.get_available_providers()
    if _PROVIDERS.get(name) not in installed:
        present = ", ".join(key for key, provider in _PROVIDERS.items() if provider in installed)
        raise InputError(
            f"--device {device!r} is not available for a shrunk model; this ONNX Runtime has "
            f"{present}. onnxruntime-gpu brings cuda and tensorrt, and onnxruntime-openvino "
            "brings openvino."
        )
    options = {"device_id": number} if number else {}
    return (
        [_PROVIDERS["cpu"]] if name == "cpu" else [(_PROVIDERS[name], options), _PROVIDERS["cpu"]]
    )


class Sessions:
    """A lone batch is shared among the threads. Many run faster with one thread each."""

    def __init__(self, path: Path, device: str, threads: int | None) -> None:
        keep_freed_memory()
        self._path, self._providers = path, _providers(device)
        self.on_cpu, threads = len(self._providers) == 1, threads or usable_cores()
        self.workers = threads if self.on_cpu else 1
        self._shared = self._open(threads)
        self._separate = self._shared if self.workers == 1 else None
        self._opening = threading.Lock()
        self._inputs = [entry.name for entry in self._shared.get_inputs()]

    def _open(self, threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.enable_mem_pattern = False  # it would keep a plan for every shape
        options.enable_cpu_mem_arena = False  # each session's would keep its own peak
        # Long enough to be awake for a caller's next text, and no drain on an idle server.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "2000")
        try:
            return onnxruntime.InferenceSession(self._path, options, self._providers)
        except Exception as error:  # its errors share no other base
            raise InputError(f"Cannot load {self._path}: {error}") from None

    def run(self, inputs: dict[str, Any], alone: bool, wanted: Sequence[str] | None = None) -> Any:
        if not alone:
            with self._opening:
                self._separate = self._separate or self._open(1)
        session: Any = self._shared if alone else self._separate
        return session.run(wanted, {name: inputs[name] for name in self._inputs})


class GraphRunner:
    def __init__(
        self, path: Path, spec: ModelSpec, outputs: Outputs, device: str, threads: int | None
    ) -> None:
        self._spec, self._graph = spec, Sessions(path, device, threads)
        self.image = spec.encoder.image
        self._wanted = OUTPUTS if outputs == "both" else [outputs]
        self.token_budget, self.workers = 256 if self._graph.on_cpu else 16_384, self._graph.workers
        self.weight_bytes = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))

    def __call__(self, batch: Windows, alone: bool = True) -> Floats:
        return self._run(batch, alone, self._wanted)

    def everything(self, batch: Windows) -> Floats:
        """The logits and the features."""
        return self._run(batch, True, OUTPUTS)

    def _run(self, batch: Windows, alone: bool, wanted: Sequence[str]) -> Floats:
        feeds = (feed(batch.windows(rows), self._spec) for rows in little_padded(batch.lengths))
        return np.concatenate([np.hstack(self._graph.run(each, alone, wanted)) for each in feeds])
