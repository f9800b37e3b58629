"""Transformer blocks, as plain torch modules.

Each takes `[tokens, width]` with a `Packed` layout, or `[batch, length, width]` with an optional
`[batch, length]` mask that is true at real tokens.
"""

from headwise.nn.approximate import LinformerAttention, PerformerAttention
from headwise.nn.attention import CrossAttention, MultiHeadAttention, record_attention
from headwise.nn.block import Block, DecoderBlock, Stack
from headwise.nn.cache import Cached
from headwise.nn.checking import check
from headwise.nn.embedding import Embedding, Embeddings
from headwise.nn.experts import SwitchFeedForward, balancing_losses
from headwise.nn.feed_forward import FeedForward
from headwise.nn.heads import Head, Pooling, compare
from headwise.nn.init import initialise
from headwise.nn.kernels import (
    Dropout,
    Linear,
    attention_weights,
    offsets,
    scaled_dot_product_attention,
    sent,
)
from headwise.nn.layout import Layout, Padded
from headwise.nn.mixers import FullAttention, Mixer
from headwise.nn.packed import Packed
from headwise.nn.positions import (
    AlibiBias,
    BucketedBias,
    LearnedPositions,
    RelativePositions,
    RotaryPositions,
    SinusoidalPositions,
    XLPositions,
)
from headwise.nn.vision import (
    DropPath,
    Grid,
    PatchEmbeddings,
    PatchMerging,
    Stages,
    WindowAttention,
    WindowBias,
)
from headwise.nn.windowed import LocalAttention, RecurrentAttention, SummaryAttention
from headwise.nn.words import WordHead
from headwise.spec.registry import Site, register

__all__ = [
    "AlibiBias",
    "Block",
    "BucketedBias",
    "Cached",
    "CrossAttention",
    "DecoderBlock",
    "DropPath",
    "Dropout",
    "Embedding",
    "Embeddings",
    "FeedForward",
    "FullAttention",
    "Grid",
    "Head",
    "Layout",
    "LearnedPositions",
    "Linear",
    "LinformerAttention",
    "LocalAttention",
    "Mixer",
    "MultiHeadAttention",
    "Packed",
    "Padded",
    "PatchEmbeddings",
    "PatchMerging",
    "PerformerAttention",
    "Pooling",
    "RecurrentAttention",
    "RelativePositions",
    "RotaryPositions",
    "SinusoidalPositions",
    "Site",
    "Stack",
    "Stages",
    "SummaryAttention",
    "SwitchFeedForward",
    "WindowAttention",
    "WindowBias",
    "WordHead",
    "XLPositions",
    "attention_weights",
    "balancing_losses",
    "check",
    "compare",
    "initialise",
    "offsets",
    "record_attention",
    "register",
    "scaled_dot_product_attention",
    "sent",
]
