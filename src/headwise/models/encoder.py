"""The text encoder, assembled from blocks as its spec says."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from headwise import nn
from headwise.nn.layout import as_layout
from headwise.spec.model import Buckets, EncoderSpec, Learned, Local, ModelSpec, Rotary, Sinusoidal


@dataclass(frozen=True)
class Dropouts:
    hidden: float = 0.0
    attention: float = 0.0
    feed_forward: float = 0.0


NO_DROPOUT = Dropouts()


def _norm(spec: EncoderSpec) -> torch.nn.Module:
    return torch.nn.LayerNorm(spec.width, spec.norm_eps, bias=spec.bias)


def _absolute_positions(spec: EncoderSpec) -> torch.nn.Module | None:
    match spec.positions:
        case Learned(offset=offset):
            return nn.LearnedPositions(spec.max_length, spec.width, offset)
        case Sinusoidal():
            return nn.SinusoidalPositions(spec.width)
        case None:
            return None


def _relative_positions(kind: Rotary | Buckets | None, heads: int) -> nn.RelativePositions | None:
    match kind:
        case Rotary(base=base):
            return nn.RotaryPositions(base)
        case Buckets(buckets=buckets, max_distance=max_distance):
            return nn.BucketedBias(heads, buckets, max_distance)
        case None:
            return None


def _blocks(spec: EncoderSpec, dropouts: Dropouts) -> list[nn.Block]:
    kinds = dict.fromkeys(layer.positions for layer in spec.pattern)
    shared = {kind: _relative_positions(kind, spec.heads) for kind in kinds}
    blocks = []
    for index, layer in enumerate(spec.layer_specs):
        mixer = (
            nn.LocalAttention(layer.mixer.radius, dropouts.attention)
            if isinstance(layer.mixer, Local)
            else nn.FullAttention(dropouts.attention)
        )
        attention = nn.MultiHeadAttention(
            spec.width, spec.heads, mixer, shared[layer.positions], spec.bias, spec.head_width
        )
        feed_forward = nn.FeedForward(
            spec.width,
            spec.feed_forward,
            spec.activation,
            gated=spec.gated,
            bias=spec.bias,
            dropout=dropouts.feed_forward,
        )
        norms = (_norm(spec) if index or spec.first_norm else torch.nn.Identity(), _norm(spec))
        blocks.append(nn.Block(attention, feed_forward, norms, spec.pre_norm, dropouts.hidden))
    return blocks


class Encoder(torch.nn.Module):
    """Token ids to a vector for each token, one for each text, and the head's outputs."""

    def __init__(self, spec: ModelSpec, dropouts: Dropouts = NO_DROPOUT) -> None:
        super().__init__()
        self.spec = spec
        body, head = spec.encoder, spec.head
        self.embeddings = nn.Embeddings(
            nn.Embedding(body.vocab_size, body.width),
            _absolute_positions(body),
            nn.Embedding(body.token_types, body.width) if body.token_types else None,
            _norm(body),
            dropouts.hidden,
        )
        self.stack = nn.Stack(_blocks(body, dropouts), _norm(body) if body.pre_norm else None)
        self.pooling = nn.Pooling(spec.pooling or "mean", spec.normalize, spec.centre)
        self.head: torch.nn.Module = torch.nn.Identity()
        if head is not None:
            norm = _norm(body) if head.norm else None
            self.head = nn.Head(
                spec.feature_width, head.outputs, head.activation, norm, head.hidden_bias
            )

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
