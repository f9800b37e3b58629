"""Tracing takes seconds for each block. So of blocks that differ only in their weights, one is
traced, and its nodes are copied for the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor
from torch.onnx.ops import symbolic

from headwise import nn

Blocks = Sequence[tuple[torch.nn.Module, int]]  # each with the depth of the first one built like it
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


class _Marked(torch.nn.Module):
    """Marks where a block begins and ends. Between the marks lies nothing unless it is `traced`."""

    def __init__(self, block: torch.nn.Module | None, depth: int, traced: bool) -> None:
        super().__init__()
        self.block, self._depth, self._traced = block, depth, traced

    def _mark(self, end: str, x: Tensor) -> Tensor:
        named: Any = {"depth": self._depth}
        return symbolic(f"{_DOMAIN}::{end}", (x,), named, dtype=x.dtype, shape=x.shape, version=1)

    def forward(self, x: Tensor, layout: nn.Layout, only: Tensor | None = None) -> Any:
        block: Any = self.block
        if only is not None:  # which makes it unlike the others
            return block(x, layout, only)
        x = self._mark("Begin", x)
        return self._mark("End", block(x, layout) if self._traced else x)


@contextmanager
def abridged(stack: Any) -> Iterator[Blocks]:
    """Inside, a plain stack only marks the blocks that repeat. What is yielded is for `unroll`."""
    if type(stack) is not nn.Stack:  # the others do more between their blocks
        yield []
        return
    whole, builds = stack.blocks, [*map(_build, stack.blocks)]
    blocks, last = [*zip(whole, map(builds.index, builds), strict=True)], len(whole) - 1
    stack.blocks = torch.nn.ModuleList(
        _Marked(block if depth in (original, last) else None, depth, depth == original)
        for depth, (block, original) in enumerate(blocks)
    )
    try:
        yield blocks
    finally:
        stack.blocks = whole


def unroll(model: ir.Model, blocks: Blocks) -> None:
    """Before the graph is optimised, while its weights are still the module's own tensors."""
    graph: Any = model.graph
    marks = {(n.op_type, n.attributes["depth"].value): n for n in graph if n.domain == _DOMAIN}
    stored = {value.const_value.raw.data_ptr(): value for value in graph.initializers.values()}
    for depth, (block, original) in enumerate(blocks):
        if depth == original or (place := marks.get(("End", depth))) is None:
            continue
        begin, end = marks["Begin", original], marks["End", original]
        copies = {begin.outputs[0]: place.inputs[0]}
        for theirs, own in zip(_tensors(blocks[original][0]), _tensors(block), strict=True):
            value = stored[theirs.data_ptr()]
            if (at := own.data_ptr()) not in stored:  # unless blocks share it
                stored[at] = _like(value, depth, const_value=ir.tensor(own.detach().cpu().numpy()))
                graph.register_initializer(stored[at])
            copies[value] = stored[at]
        every = [*graph]
        for node in every[every.index(begin) + 1 : every.index(end)]:
            if not copies.keys().isdisjoint(node.inputs):  # the rest, such as masks, serve all
                inputs = [copies.get(value, value) for value in node.inputs]
                outputs = [_like(value, depth) for value in node.outputs]
                copies.update(zip(node.outputs, outputs, strict=True))
                made = node.domain, node.op_type, inputs, node.attributes.values()
                graph.insert_before(place, ir.Node(*made, outputs=outputs))
        place.replace_input_with(0, copies[end.inputs[0]])
    for mark in marks.values():
        mark.domain, mark.op_type, mark.version = "", "Identity", None
        mark.attributes.clear()
    model.opset_imports.pop(_DOMAIN, None)


def _like(value: Any, depth: int, **given: Any) -> ir.Value:
    return ir.Value(name=f"{value.name}/{depth}", type=value.type, shape=value.shape, **given)
