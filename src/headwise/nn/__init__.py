"""Transformer blocks, as plain torch modules.

Each takes `[tokens, width]` with a `Packed` layout, or `[batch, length, width]` with an optional
`[batch, length]` mask that is true at real tokens.
"""

from headwise.nn.attention import MultiHeadAttention, record_attention
from headwise.nn.block import Block, Stack
from headwise.nn.embedding import Embedding, Embeddings
from headwise.nn.feed_forward import FeedForward
from headwise.nn.heads import Head, Pooling, compare
from headwise.nn.init import initialise
from headwise.nn.kernels import Dropout, Linear, attention_weights, scaled_dot_product_attention
from headwise.nn.layout import Layout, Packed, Padded
from headwise.nn.mixers import FullAttention, LocalAttention, Mixer
from headwise.nn.positions import (
    BucketedBias,
    LearnedPositions,
    RelativePositions,
    RotaryPositions,
    SinusoidalPositions,
)

__all__ = [
    "Block",
    "BucketedBias",
    "Dropout",
    "Embedding",
    "Embeddings",
    "FeedForward",
    "FullAttention",
    "Head",
    "Layout",
    "LearnedPositions",
    "Linear",
    "LocalAttention",
    "Mixer",
    "MultiHeadAttention",
    "Packed",
    "Padded",
    "Pooling",
    "RelativePositions",
    "RotaryPositions",
    "SinusoidalPositions",
    "Stack",
    "attention_weights",
    "compare",
    "initialise",
    "record_attention",
    "scaled_dot_product_attention",
]
