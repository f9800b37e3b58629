"""Blocks from their specs."""

from dataclasses import dataclass
from typing import Any

import torch

from headwise import nn
from headwise.errors import InputError
from headwise.nn.feed_forward import ACTIVATIONS
from headwise.spec import parts
from headwise.spec.images import ImageSpec
from headwise.spec.model import EncoderSpec, WordHeadSpec
from headwise.spec.registry import Role, required
from headwise.spec.settings import Settings


@dataclass(frozen=True)
class Dropouts:
    hidden: float = 0.0
    attention: float = 0.0
    feed_forward: float = 0.0

    @classmethod
    def of(cls, settings: Settings, images: bool = False) -> "Dropouts":
        hidden = 0.05 * (not images) if settings.dropout is None else settings.dropout
        return cls(hidden, settings.attention_dropout, settings.feed_forward_dropout)


NO_DROPOUT = Dropouts()


def norm(spec: EncoderSpec, width: int | None = None) -> torch.nn.Module:
    if spec.norm == "rms":
        return torch.nn.RMSNorm(width or spec.width, spec.norm_eps)
    return torch.nn.LayerNorm(width or spec.width, spec.norm_eps, bias=spec.bias)


def _custom(role: Role, part: parts.Custom, spec: EncoderSpec) -> Any:
    sizes = spec.width, spec.heads, spec.width_of_head, spec.feed_forward, spec.max_length
    factory = required(role, part.name)
    try:
        with torch.device("cpu"):  # even in a skeleton, for the buffers that it computes
            return factory(nn.Site(*sizes, spec.causal), **part.options)
    except TypeError as error:
        raise InputError(f"Cannot build the {role} {part.name!r}: {error}") from error


def _absolute_positions(spec: EncoderSpec) -> torch.nn.Module | None:
    match spec.positions:
        case parts.Learned(offset=offset):
            return nn.LearnedPositions(spec.max_length, spec.width_of_tables, offset)
        case parts.Sinusoidal(interleaved=interleaved):
            return nn.SinusoidalPositions(spec.width_of_tables, interleaved)
    return None


def _relative_positions(
    part: parts.AnyRelative | None, spec: EncoderSpec, tables: dict[parts.Buckets, nn.BucketedBias]
) -> Any:
    match part:
        case parts.Rotary():
            return nn.RotaryPositions(part.base)
        case parts.Buckets():
            if part not in tables:
                tables[part] = nn.BucketedBias(
                    spec.heads, part.buckets, part.max_distance, spec.causal
                )
            return tables[part]
        case parts.Alibi():
            return nn.AlibiBias(spec.heads)
        case parts.Relative():
            return nn.XLPositions(spec.width, spec.heads, spec.width_of_head)
        case parts.Custom():
            return _custom("positions", part, spec)
    return None


def _mixer(part: parts.AnyMixer, spec: EncoderSpec, dropout: float) -> Any:
    match part:
        case parts.Full():
            return nn.FullAttention(dropout, spec.causal)
        case parts.Local():
            return nn.LocalAttention(part.radius, dropout, spec.causal, part.global_tokens)
        case parts.Linformer():
            return nn.LinformerAttention(spec.max_length, part.rank, dropout)
        case parts.Performer():
            return nn.PerformerAttention(spec.width_of_head, part.features, spec.causal)
        case parts.Recurrent():
            sizes = part.segment, part.memory, part.compressed, part.rate
            return nn.RecurrentAttention(*sizes, dropout, spec.causal)
        case parts.Summaries():
            return nn.SummaryAttention(part.segment, dropout)
        case parts.Custom():
            return _custom("mixer", part, spec)


def _feed_forward(part: parts.AnyFeedForward, spec: EncoderSpec, dropout: float) -> Any:
    def dense() -> nn.FeedForward:
        sizes = spec.width, spec.feed_forward
        return nn.FeedForward(
            *sizes, spec.activation, gated=spec.gated, bias=spec.bias, dropout=dropout
        )

    match part:
        case parts.Dense():
            return dense()
        case parts.Switch():
            experts = [dense() for _ in range(part.experts)]
            return nn.SwitchFeedForward(spec.width, experts, part.balance)
        case parts.Custom():
            return _custom("ffn", part, spec)


def stack(spec: EncoderSpec, dropouts: Dropouts = NO_DROPOUT, cross: bool = False) -> nn.Stack:
    tables: dict[parts.Buckets, nn.BucketedBias] = {}
    options = spec.bias, spec.head_width, spec.scaled_scores

    def block(index: int, layer: parts.LayerSpec) -> nn.Block:
        mixer = _mixer(layer.mixer, spec, dropouts.attention)
        positions = _relative_positions(layer.positions, spec, tables)
        attention = nn.MultiHeadAttention(spec.width, spec.heads, mixer, positions, *options)
        ffn = _feed_forward(layer.ffn, spec, dropouts.feed_forward)
        first = norm(spec) if index or spec.first_norm else torch.nn.Identity()
        if not cross:
            norms, gains = (first, norm(spec)), spec.image is not None and spec.image.gains
            return nn.Block(attention, ffn, norms, spec.pre_norm, dropouts.hidden, gains)
        across = nn.CrossAttention(spec.width, spec.heads, *options, dropouts.attention)
        three = first, norm(spec), norm(spec)
        return nn.DecoderBlock(attention, across, ffn, three, spec.pre_norm, dropouts.hidden)

    if spec.shared_layers:
        blocks = [block(0, spec.pattern[0])] * spec.layers
    else:
        blocks = [block(index, layer) for index, layer in enumerate(spec.layer_specs)]
    return nn.Stack(blocks, norm(spec) if spec.pre_norm else None)


def stages(spec: EncoderSpec, image: ImageSpec, dropouts: Dropouts) -> nn.Stages:
    blocks: list[nn.Block] = []
    for stage, layers in enumerate(image.stages):
        later, side = len(image.stages) - 1 - stage, -(-image.side >> stage)
        sizes = {name: getattr(spec, name) >> later for name in ("width", "heads", "feed_forward")}
        part = spec.model_copy(update=sizes)
        for n in range(layers):
            mixer = nn.FullAttention(dropouts.attention)
            attention = nn.WindowAttention(part.width, part.heads, image.window, n % 2 == 1, mixer)
            ffn = _feed_forward(parts.Dense(), part, dropouts.feed_forward)
            block = nn.Block(attention, ffn, (norm(part), norm(part)), dropout=dropouts.hidden)
            if rate := image.drop_path * len(blocks) / max(spec.layers - 1, 1):
                block.dropout = torch.nn.Sequential(block.dropout, nn.DropPath(rate, side**2))
            blocks.append(block)
    return nn.Stages(blocks, image.stages, _first_width(spec, image), norm(spec))


def _first_width(spec: EncoderSpec, image: ImageSpec) -> int:
    return spec.width >> max(len(image.stages) - 1, 0)


def patches(spec: EncoderSpec, image: ImageSpec, dropouts: Dropouts) -> nn.PatchEmbeddings:
    width = _first_width(spec, image)
    normed = norm(spec, width) if spec.embedding_norm else None
    return nn.PatchEmbeddings(
        width, image.patch, image.grid, normed, dropouts.hidden, image.late_norm
    )


def embeddings(
    spec: EncoderSpec, dropouts: Dropouts, tokens: torch.nn.Module | None = None
) -> nn.Embeddings:
    width = spec.width_of_tables
    return nn.Embeddings(
        tokens or nn.Embedding(spec.vocab_size, width),
        _absolute_positions(spec),
        nn.Embedding(spec.token_types, width) if spec.token_types else None,
        norm(spec, width) if spec.embedding_norm else None,
        dropouts.hidden,
        width**0.5 if spec.scaled_embeddings else 1.0,
        nn.Linear(width, spec.width, spec.bias) if spec.embedding_width else None,
    )


def word_head(words: WordHeadSpec, spec: EncoderSpec, table: Any) -> nn.WordHead:
    width, transform = spec.width_of_tables, None
    if words.activation:
        transform = torch.nn.Sequential()
        transform.add_module("hidden", nn.Linear(spec.width, width, spec.bias))
        transform.add_module("activation", ACTIVATIONS[words.activation]())
        transform.add_module("norm", norm(spec, width))
    out = nn.Linear(width, spec.vocab_size, words.bias)
    if words.tied:
        out.weight = table.weight
    return nn.WordHead(out, transform, spec.width**-0.5 if words.scaled else 1.0)
