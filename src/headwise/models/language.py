"""Models that predict tokens: masked, causal, or with a decoder that attends to the encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor

from headwise import nn
from headwise.models import building
from headwise.models.building import NO_DROPOUT, Dropouts
from headwise.models.encoder import Encoder
from headwise.models.vision import ImageEncoder
from headwise.nn.cache import statically_one
from headwise.nn.layout import Lanes, as_layout
from headwise.spec.model import ModelSpec

Where = nn.Layout | Tensor | None


class LanguageModel(Encoder):
    def __init__(self, spec: ModelSpec, dropouts: Dropouts = NO_DROPOUT) -> None:
        super().__init__(spec, dropouts)
        assert spec.words
        table = self.embeddings.tokens
        if spec.decoder:
            self.decoder_embeddings = building.embeddings(spec.decoder, dropouts, table)
            self.decoder_stack = building.stack(spec.decoder, dropouts, cross=True)
        self.words = building.word_head(spec.words, spec.writer, table)

    def read(self, ids: Tensor, layout: Where = None) -> list[list[Lanes]]:
        """Source tokens, as each layer of the decoder attends to them."""
        layout = as_layout(ids, layout)
        return self.decoder_stack.read(self.token_vectors(ids, layout), layout)

    def written(
        self,
        ids: Tensor,
        layout: Where = None,
        sources: Sequence[Sequence[Lanes]] | None = None,
        only: Tensor | None = None,
    ) -> Tensor:
        """The vectors that `words` reads. With a decoder, `ids` are its own."""
        layout = as_layout(ids, layout)
        if self.spec.decoder is None:
            vectors: Tensor = self.stack(self.embeddings(ids, layout), layout, only)
        else:
            vectors = self.decoder_stack(
                self.decoder_embeddings(ids, layout), layout, None, sources
            )
        return vectors

    def step(
        self,
        ids: Tensor,
        mask: Tensor | None,
        past: Sequence[Tensor],
        sources: Sequence[Sequence[Lanes]] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Each row's log-probabilities after `ids`, and the cache. Shapes are `nn.Cached`'s."""
        count, only = ids.shape[2], None
        if mask is None:
            positions = (torch.arange(count, device=ids.device) + past[0].shape[2]).expand_as(ids)
        else:
            places = (mask.long().cumsum(dim=1) - 1).clamp(min=0)
            positions = places[:, past[0].shape[2] :].reshape(ids.shape)
        if not statically_one(count):
            only = torch.arange(ids.shape[0] * ids.shape[1], device=ids.device) * count + count - 1
        layout = nn.Cached(positions, mask, past)
        logits = self.words(self.written(ids.flatten(), layout, sources, only))
        return logits.log_softmax(dim=1), layout.present


def build(spec: ModelSpec, dropouts: Dropouts = NO_DROPOUT) -> Encoder:
    kind = LanguageModel if spec.words else ImageEncoder if spec.encoder.image else Encoder
    return kind(spec, dropouts)
