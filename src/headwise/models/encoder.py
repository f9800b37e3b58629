"""The text encoder, assembled from blocks as its spec says."""

from typing import Any, cast

import torch
from torch import Tensor

from headwise import nn
from headwise.models import building
from headwise.models.building import NO_DROPOUT, Dropouts
from headwise.nn.layout import as_layout
from headwise.spec.model import EncoderSpec, ModelSpec


class Encoder(torch.nn.Module):
    """Token ids to a vector for each token, one for each text, and the head's outputs."""

    def __init__(self, spec: ModelSpec, dropouts: Dropouts = NO_DROPOUT) -> None:
        super().__init__()
        self.spec = spec
        body, head = spec.encoder, spec.head
        self.embeddings, self.stack = self._body(body, dropouts)
        mapped = nn.Linear(spec.pooled_width, spec.projection, False) if spec.projection else None
        self.pooling = nn.Pooling(spec.pooling or "mean", spec.normalize, spec.centre, mapped)
        self.head: torch.nn.Module = torch.nn.Identity()
        if head is not None:
            norm = building.norm(body) if head.norm else None
            self.head = nn.Head(
                spec.feature_width, head.outputs, head.activation, norm, head.hidden_bias
            )

    def _body(self, body: EncoderSpec, dropouts: Dropouts) -> tuple[Any, nn.Stack]:
        return building.embeddings(body, dropouts), building.stack(body, dropouts)

    def project(self, weight: Tensor) -> None:
        """From now on, its pooled vectors are multiplied by `weight`."""
        self.spec = self.spec.model_copy(update={"projection": len(weight)})
        self.pooling.projection = nn.Linear(weight.shape[1], len(weight), False, device="meta")
        self.pooling.projection.weight = torch.nn.Parameter(weight.to(self.device))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def token_vectors(
        self, ids: Tensor, layout: nn.Layout | Tensor | None = None, types: Tensor | None = None
    ) -> Tensor:
        layout = as_layout(ids, layout)
        vectors: Tensor = self.stack(self.embeddings(ids, layout, types), layout)
        return vectors

    def text_vectors(
        self, ids: Tensor, layout: nn.Layout | Tensor | None = None, types: Tensor | None = None
    ) -> Tensor:
        layout = as_layout(ids, layout)
        if self.spec.pooling == "first" and layout.starts is not None:
            firsts = self.stack(self.embeddings(ids, layout, types), layout, layout.starts)
            return cast(Tensor, self.pooling(firsts.unsqueeze(1)))
        return cast(Tensor, self.pooling(self.token_vectors(ids, layout, types), layout))

    def features(
        self, ids: Tensor, layout: nn.Layout | Tensor | None = None, types: Tensor | None = None
    ) -> Tensor:
        """What the head reads. Texts that are read apart come in turn: first, second, first..."""
        if self.spec.pooling is None:
            return self.token_vectors(ids, layout, types)
        vectors = self.text_vectors(ids, layout, types)
        if self.spec.pairs == "apart":
            return nn.compare(*vectors.unflatten(0, (-1, 2)).unbind(1))
        return vectors

    def forward(
        self, ids: Tensor, layout: nn.Layout | Tensor | None = None, types: Tensor | None = None
    ) -> Tensor:
        """Logits, or the features of a model without a head."""
        outputs: Tensor = self.head(self.features(ids, layout, types))
        return outputs
