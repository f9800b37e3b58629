"""The residual block, and a stack of them."""

from collections.abc import Iterable
from typing import cast

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from headwise.nn.attention import MultiHeadAttention
from headwise.nn.kernels import Dropout
from headwise.nn.layout import Layout, as_layout


class Block(nn.Module):
    """Attention, then feed-forward. `norms` are theirs, in that order; LayerNorm by default."""

    def __init__(
        self,
        attention: MultiHeadAttention,
        feed_forward: nn.Module,
        norms: tuple[nn.Module, nn.Module] | None = None,
        pre_norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.attention_norm, self.feed_forward_norm = norms or (
            nn.LayerNorm(attention.width),
            nn.LayerNorm(attention.width),
        )
        self.pre_norm = pre_norm
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, layout: Layout | Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """`only` are the rows of a packed `x` whose outputs are wanted."""
        residual = x if only is None else x.index_select(0, only)
        if self.pre_norm:
            x = residual + self.dropout(self.attention(self.attention_norm(x), layout, only))
            x = x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))
        else:
            x = self.attention_norm(residual + self.dropout(self.attention(x, layout, only)))
            x = self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))
        return cast(Tensor, x)


class Stack(nn.Module):
    """Blocks in a row. Pre-norm blocks need a final `norm`."""

    def __init__(self, blocks: Iterable[nn.Module], norm: nn.Module | None = None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.norm = norm or nn.Identity()
        self.gradient_checkpointing = False

    def forward(
        self, x: Tensor, layout: Layout | Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """`only` spares the last block most of its work."""
        layout = as_layout(x, layout)
        for depth, block in enumerate(self.blocks, 1):
            where = (layout, only) if only is not None and depth == len(self.blocks) else (layout,)
            if self.gradient_checkpointing and self.training:
                x = checkpoint(block, x, *where, use_reentrant=False)
            else:
                x = block(x, *where)
        output: Tensor = self.norm(x)
        return output
