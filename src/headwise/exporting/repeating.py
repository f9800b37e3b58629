"""Tracing takes seconds for each block. So of blocks that differ only in their weights, one is
traced, and its nodes are copied for the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.onnx.ops import symbolic

from headwise import nn

Blocks = Sequence[torch.nn.Module]
_DOMAIN = "headwise"


def _tensors(block: torch.nn.Module) -> list[Tensor]:
    return [*block.parameters(), *block.buffers()]


def _build(block: torch.nn.Module) -> object:
    """All that there is to a block but the values of its tensors."""
    parts = [
        (name, type(part), {k: repr(v) for k, v in vars(part).items() if not isinstance(v, dict)})
        for name, part in block.named_modules()
    ]
    return parts, [(tensor.shape, tensor.dtype) for tensor in _tensors(block)]


class _Run(torch.nn.Module):
    """Stands for `blocks`. It marks where the first begins and ends, and notes those to follow."""

    def __init__(self, blocks: Blocks, traced: dict[int, Blocks]) -> None:
        super().__init__()
        self.first, self.last = blocks[0], blocks[-1]
        self._note = lambda count: traced.update({id(self): blocks[:count]})

    def _marked(self, end: str, x: Tensor) -> Tensor:
        named = {"run": str(id(self))}
        return symbolic(f"{_DOMAIN}::{end}", (x,), named, dtype=x.dtype, shape=x.shape, version=1)

    def forward(self, x: Tensor, layout: nn.Layout, only: Tensor | None = None) -> Any:
        self._note(None if only is None else -1)
        x = self._marked("End", self.first(self._marked("Begin", x), layout))
        return x if only is None else self.last(x, layout, only)


@contextmanager
def abridged(stack: Any) -> Iterator[dict[int, Blocks]]:
    """Inside, a plain stack is shorter. What is yielded is for `unroll`."""
    traced: dict[int, Blocks] = {}
    if type(stack) is not nn.Stack:  # the others do more between their blocks
        yield traced
        return
    blocks, runs = stack.blocks, [list(run) for _, run in groupby(stack.blocks, _build)]
    stack.blocks = torch.nn.ModuleList(_Run(run, traced) if run[1:] else run[0] for run in runs)
    try:
        yield traced
    finally:
        stack.blocks = blocks


def unroll(model: ir.Model, traced: dict[int, Blocks]) -> None:
    """Before the graph is optimised, while its weights are still the module's own tensors."""
    graph: Any = model.graph
    marks = {(n.op_type, int(n.attributes["run"].value)): n for n in graph if n.domain == _DOMAIN}
    stored = {value.const_value.raw.data_ptr(): value for value in graph.initializers.values()}
    for key, (first, *others) in traced.items():
        begin, end = marks["Begin", key], marks["End", key]
        own = [stored[tensor.data_ptr()] for tensor in _tensors(first)]
        nodes, x = _following({begin.outputs[0], *own}, begin, end), end.inputs[0]
        for depth, block in enumerate(others, 1):
            copies = {begin.outputs[0]: x}
            for value, tensor in zip(own, _tensors(block), strict=True):
                if (at := tensor.data_ptr()) not in stored:  # unless blocks share it
                    array = ir.tensor(tensor.detach().cpu().numpy())
                    stored[at] = _like(value, depth, const_value=array)
                    graph.register_initializer(stored[at])
                copies[value] = stored[at]
            for node in nodes:
                inputs = [copies.get(value, value) for value in node.inputs]
                outputs = [_like(value, depth) for value in node.outputs]
                copies.update(zip(node.outputs, outputs, strict=True))
                made = node.domain, node.op_type, inputs, node.attributes.values()
                graph.insert_before(end, ir.Node(*made, outputs=outputs))
            x = copies[end.inputs[0]]
        end.outputs[0].replace_all_uses_with(x)
        begin.outputs[0].replace_all_uses_with(begin.inputs[0])
        graph.remove([begin, end], safe=True)
    model.opset_imports.pop(_DOMAIN, None)


def _like(value: Any, depth: int, **given: Any) -> ir.Value:
    return ir.Value(name=f"{value.name}/{depth}", type=value.type, shape=value.shape, **given)


def _following(sources: set[Any], begin: Any, end: ir.Node) -> list[ir.Node]:
    """The nodes between the two that depend on `sources`."""
    nodes, every = [], list(begin.graph)
    for node in every[every.index(begin) + 1 : every.index(end)]:
        if not sources.isdisjoint(node.inputs):
            nodes.append(node)
            sources.update(node.outputs)
    return nodes
