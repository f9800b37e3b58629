"""The residual block, and a stack of them."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from headwise.nn.attention import CrossAttention, MultiHeadAttention
from headwise.nn.kernels import Dropout
from headwise.nn.layout import Lanes, Layout, as_layout


class Block(nn.Module):
    """Attention, then feed-forward. `norms` are theirs, in that order; LayerNorm by default."""

    def __init__(
        self,
        attention: MultiHeadAttention,
        feed_forward: nn.Module,
        norms: tuple[nn.Module, nn.Module] | None = None,
        pre_norm: bool = True,
        dropout: float = 0.0,
        gains: bool = False,
    ) -> None:
        """With `gains`, each sublayer's output is scaled by learned weights (LayerScale)."""
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.attention_norm, self.feed_forward_norm = norms or (
            nn.LayerNorm(attention.width),
            nn.LayerNorm(attention.width),
        )
        self.pre_norm = pre_norm
        self.dropout: nn.Module = Dropout(dropout)
        self.gains = nn.ParameterDict(
            {name: torch.ones(attention.width) for name in ("attention", "feed_forward") * gains}
        )

    def forward(
        self, x: Tensor, layout: Layout | Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """`only` are the rows of a packed `x` whose outputs are wanted."""
        residual = x if only is None else x.index_select(0, only)
        x = self._add(residual, self.attention, self.attention_norm, x, layout, only)
        return self._add(x, self.feed_forward, self.feed_forward_norm, x)

    def _add(self, residual: Tensor, layer: Any, norm: Any, x: Tensor, *where: Any) -> Tensor:
        change = layer(norm(x) if self.pre_norm else x, *where)
        if self.gains:
            change = change * self.gains["attention" if layer is self.attention else "feed_forward"]
        added: Tensor = residual + (self.dropout(change) if self.training else change)
        return added if self.pre_norm else norm(added)


class DecoderBlock(Block):
    """With attention to an encoder between the two. Its norm is the middle one of `norms`."""

    def __init__(
        self,
        attention: MultiHeadAttention,
        cross_attention: CrossAttention,
        feed_forward: nn.Module,
        norms: tuple[nn.Module, nn.Module, nn.Module] | None = None,
        pre_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(attention, feed_forward, norms and norms[::2], pre_norm, dropout)
        self.cross_attention = cross_attention
        self.cross_attention_norm = norms[1] if norms else nn.LayerNorm(attention.width)

    def forward(  # type: ignore[override]
        self, x: Tensor, layout: Layout | Tensor | None, source: Sequence[Lanes]
    ) -> Tensor:
        x = self._add(x, self.attention, self.attention_norm, x, layout)
        x = self._add(x, self.cross_attention, self.cross_attention_norm, x, layout, source)
        return self._add(x, self.feed_forward, self.feed_forward_norm, x)


class Stack(nn.Module):
    """Blocks in a row. Pre-norm blocks need a final `norm`."""

    def __init__(self, blocks: Iterable[nn.Module], norm: nn.Module | None = None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.norm = norm or nn.Identity()
        self.gradient_checkpointing = False

    def read(self, source: Tensor, layout: Layout | Tensor | None = None) -> list[list[Lanes]]:
        """The `sources` for decoder blocks, from an encoder's vectors."""
        blocks: Any = self.blocks
        return [block.cross_attention.read(source, layout) for block in blocks]

    def forward(
        self,
        x: Tensor,
        layout: Layout | Tensor | None = None,
        only: Tensor | None = None,
        sources: Sequence[Sequence[Lanes]] | None = None,
    ) -> Tensor:
        """`only` spares the last block of an encoder most of its work."""
        layout = as_layout(x, layout)
        for depth, block in enumerate(self.blocks):
            x, layout = self._before(depth, x, layout)
            where: list[Any] = [layout]
            if sources is not None:
                where.append(sources[depth])
            elif only is not None and depth == len(self.blocks) - 1:
                where.append(only)
            if self.gradient_checkpointing and self.training:
                x = checkpoint(block, x, *where, use_reentrant=False)
            else:
                x = block(x, *where)
        output: Tensor = self.norm(x)
        return output

    def _before(self, depth: int, x: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
        return x, layout
