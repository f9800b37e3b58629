"""The int8 graphs of a model that writes: one step of it, and its encoder if it has one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headwise.exporting.int8 import Indexed, OnPacked, in_int8, packed_inputs
from headwise.exporting.quantising import Int8Linear, Range, ranges_of
from headwise.exporting.tracing import write_onnx
from headwise.models.language import LanguageModel
from headwise.nn.layout import Lanes
from headwise.runtime.folder import ENCODER_GRAPH, GRAPH
from headwise.runtime.graph_decoding import cache_names


def _read(model: LanguageModel, ids: Tensor, layout: Indexed, types: Tensor) -> list[Tensor]:
    return [part for (lanes,) in model.read(ids, layout) for part in lanes.parts]


class _Step(torch.nn.Module):
    """`mask` is that of the sources, or of a causal model's own tokens."""

    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        ids: Tensor,
        mask: Tensor,
        past: list[Tensor],
        read: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        spec, sources = self.model.spec, None
        if spec.decoder:
            pairs = zip(read[::2], read[1::2], strict=True)
            sources = [[Lanes(pair, mask[:, None, None], ids)] for pair in pairs]
        logs, present = self.model.step(ids, None if spec.decoder else mask, past, sources)
        return [logs, *present]


def _evened(out: torch.nn.Linear, inputs: Tensor) -> Int8Linear:
    """The layer that scores words, a few of whose inputs are far larger than the rest."""
    weight = out.weight.detach().cpu()
    weight = weight - weight.mean(dim=0)  # what all scores share, the softmax takes away
    sizes, of_weights = (x.square().mean(dim=0).sqrt().clamp(min=1e-6) for x in (inputs, weight))
    centred = torch.nn.Linear(1, 1, bias=False)
    centred.weight, centred.bias = torch.nn.Parameter(weight), out.bias
    return Int8Linear(centred, None, Range((sizes.clamp(min=sizes.median()) / of_weights).sqrt()))


def write_decoder(
    original: LanguageModel, folder: Path, longest: int, rehearse: Callable[[], object]
) -> None:
    """`longest` is the length of a source. `rehearse` has the model write a little."""
    spec, seen = original.spec, list[Tensor]()
    with original.words.out.register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        model = in_int8(original, ranges_of(original, rehearse))
    model.words.out = _evened(original.words.out, torch.cat(seen))

    def cache(kind: str, rows: tuple[int, str], length: tuple[int, str]) -> dict[str, Any]:
        shape = rows[0], spec.writer.heads, length[0], spec.writer.width_of_head
        axes = rows[1], None, length[1]
        return {kind: ([torch.zeros(shape) for _ in cache_names(kind, spec)], axes)}

    new, mask = (4, "new"), (torch.ones(6, 11, dtype=torch.bool), ("row", "token"))
    if spec.decoder:
        new, mask = (1, ""), (torch.ones(2, 9, dtype=torch.bool), ("source", "place"))
        names, path = cache_names("read", spec), folder / ENCODER_GRAPH
        write_onnx(OnPacked(model, longest, _read), packed_inputs(spec), names, path, model.stack)
    inputs = {
        "ids": (torch.zeros(2, 3, new[0], dtype=torch.int64), ("source", "beam", new[1])),
        "mask": mask,
        **cache("past", (6, "row"), (7, "earlier")),
        **(cache("read", (2, "source"), (9, "place")) if spec.decoder else {}),
    }
    outputs = ["log_probabilities", *cache_names("present", spec)]
    write_onnx(_Step(model), inputs, outputs, folder / GRAPH, None)
