"""Which weights train. Whatever is swapped in for training is merged back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from headwise.errors import InputError
from headwise.models.encoder import Encoder
from headwise.nn import Embeddings, PatchEmbeddings, Stack
from headwise.nn.experts import Router
from headwise.spec.model import EncoderSpec
from headwise.spec.settings import Settings


class UsedRows(nn.Module):
    """Trains only the rows of a table that occur in the data.

    The others would get no gradient, so the result is the same. In a multilingual model they are
    most of the weights, and would each need a gradient and two moments.
    """

    def __init__(self, table: nn.Embedding, ids: Tensor) -> None:
        super().__init__()
        self.original = table.requires_grad_(False)
        self._ids = ids.to(table.weight.device)
        self.rows = nn.Embedding.from_pretrained(table.weight[self._ids], freeze=False)
        # An id outside the data points past the rows, and fails rather than read a wrong one.
        self._row_of_id = self._ids.new_full((table.num_embeddings,), len(ids))
        self._row_of_id[self._ids] = torch.arange(len(ids), device=self._ids.device)

    def forward(self, ids: Tensor) -> Tensor:
        vectors: Tensor = self.rows(self._row_of_id[ids])
        return vectors

    def merged(self) -> nn.Module:
        self.original.weight[self._ids] = self.rows.weight
        return self.original


class LowRank(nn.Module):
    """LoRA: a frozen layer plus a trained update of low rank, which starts at zero."""

    def __init__(self, linear: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__()
        self.original = linear.requires_grad_(False)
        self.down = nn.Linear(linear.in_features, rank, bias=False).to(linear.weight.device)
        self.up = nn.Linear(rank, linear.out_features, bias=False).to(linear.weight.device)
        nn.init.zeros_(self.up.weight)
        self._scale = alpha / rank

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.original(x) + self.up(self.down(x) * self._scale)
        return output

    def merged(self) -> nn.Module:
        self.original.weight.addmm_(self.up.weight, self.down.weight, alpha=self._scale)
        return self.original


def check_adaptable(spec: EncoderSpec, settings: Settings) -> None:
    if (frozen := settings.freeze_layers) > spec.layers:
        raise InputError(f"--freeze-layers is {frozen}; the base has {spec.layers}.")
    if frozen and spec.shared_layers:
        raise InputError("--freeze-layers would freeze all of this base, whose layers are one.")


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}


@contextmanager
def adapted(
    model: Encoder,
    settings: Settings,
    token_ids: NDArray[np.int32] | None = None,
    fixed_table: bool = False,
) -> Iterator[None]:
    """Inside the block, `model` trains what `settings` say, and reads only `token_ids` if given."""
    swapped: dict[str, UsedRows | LowRank] = {}
    model.requires_grad_(not settings.lora_rank)
    model.head.requires_grad_(True)
    model.pooling.requires_grad_(True)
    for name, part in model.named_children():
        if isinstance(part, Embeddings | PatchEmbeddings) and settings.freeze_layers:
            part.requires_grad_(False)
        if not isinstance(part, Stack):
            continue
        frozen = {*part.blocks[: settings.freeze_layers].requires_grad_(False).modules()}
        for path, layer in part.named_modules(prefix=name) if settings.lora_rank else ():
            read_directly = isinstance(layer, Router) or ".positions." in path
            if isinstance(layer, nn.Linear) and layer not in frozen and not read_directly:
                swapped[path] = LowRank(layer, settings.lora_rank, settings.lora_alpha)
    table = getattr(model.embeddings, "tokens", None)
    if fixed_table and table is not None:
        table.requires_grad_(False)
    if token_ids is not None and isinstance(table, nn.Embedding) and table.weight.requires_grad:
        used = torch.from_numpy(np.flatnonzero(np.bincount(token_ids)))
        swapped["embeddings.tokens"] = UsedRows(table, used)
    for name, module in swapped.items():
        model.set_submodule(name, module)
    try:
        yield
    finally:
        model.zero_grad()
        with torch.no_grad():
            for name, module in swapped.items():
                model.set_submodule(name, module.merged())
