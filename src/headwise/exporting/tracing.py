"""A torch module to a graph that takes any batch size and length."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headwise.exporting.repeating import abridged, unroll

# An example of each input, with a name for each of its axes that may vary.
# A list of tensors with the same axes becomes the inputs `name_0`, `name_1` and so on.
Inputs = Mapping[str, tuple[Tensor | list[Tensor], Sequence[str | None]]]
_OPSET = 20  # the first with a GELU operator


@contextmanager
def _hushed() -> Iterator[None]:
    """The exporter tells of its own insides, such as operators of packages that are absent."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(before)


def _shapes(inputs: Inputs, dimension: Callable[[str], Any]) -> dict[str, Any]:
    shapes: dict[str, Any] = {}
    for name, (example, axes) in inputs.items():
        varying = {n: dimension(axis) for n, axis in enumerate(axes) if axis}
        shapes[name] = [varying] * len(example) if isinstance(example, list) else varying
    return shapes


def write_onnx(
    module: torch.nn.Module,
    inputs: Inputs,
    outputs: Sequence[str],
    path: Path,
    stack: torch.nn.Module | None,
    split: bool = True,
) -> None:
    """With `split`, the weights go to a second file, which the runtime can map. `stack` is the
    module's encoder, unless it has a cache: not all of its blocks need be traced."""
    with _hushed(), abridged(stack) as blocks:
        program = torch.onnx.export(
            module.eval(),
            kwargs={name: example for name, (example, _) in inputs.items()},
            dynamic_shapes=_shapes(inputs, lambda axis: axis),
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        unroll(program.model, blocks)
        program.optimize()
        graph = program.model.graph
        for value, name in zip(graph.outputs, outputs, strict=True):
            value.name = name  # only now, since the optimiser renames two that are equal
        # Stack traces, which hold this machine's paths.
        holders: list[Any] = [*graph.all_nodes(), *graph.inputs, *graph.initializers.values()]
        for holder in (graph, *holders):
            holder.metadata_props.clear()
        program.save(path, external_data=split)


def write_pt2(module: torch.nn.Module, inputs: Inputs, path: Path) -> None:
    with _hushed():
        program = torch.export.export(
            module.eval(),
            (),
            {name: example for name, (example, _) in inputs.items()},
            dynamic_shapes=_shapes(inputs, lambda _: torch.export.Dim.DYNAMIC),
        )
        program.example_inputs = None  # they would be stored as a pickle
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)
        torch.export.save(program, path)
