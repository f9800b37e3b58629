"""Where the sequences are in a tensor. Only attention and pooling need to know."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Lanes(NamedTuple):
    """Tokens as attention takes them: lanes of one length, each holding one or more sequences."""

    parts: Sequence[Tensor]  # such as q, k and v, each [lanes, heads, length, head width]
    visible: Tensor | None  # [lanes, 1, length or 1, length]: the keys that each query may see
    positions: Tensor  # [lanes or 1, length]
    owners: Tensor | None = None  # [lanes, length]: each slot's sequence, where lanes are shared


class Layout(ABC):
    """With `shared`, a lane may hold several sequences; otherwise it holds one."""

    positions: Tensor  # each token's place in its sequence
    longest: int  # the length for which a mixer chooses its method
    starts: Tensor | None = None  # the row of each sequence's first token, where they are packed
    bounds: Tensor | None = None  # those rows and the end, if no row is spare
    may_pad_left = False
    # For each packed token, how much it counts as a key and in a mean; 0 is as if it were deleted.
    presence: Tensor | None = None

    @abstractmethod
    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """`[batch, length, ...]`, and its mask unless there is no padding."""

    @abstractmethod
    def split_heads(self, x: Tensor, parts: int, heads: int, shared: bool) -> list[Lanes]:
        """Each row of `x` holds `parts` vectors, side by side."""

    @abstractmethod
    def join_heads(self, outputs: Sequence[Tensor], shared: bool) -> Tensor:
        """From attention's output for each entry of `split_heads`, a row for each token again."""

    def with_past(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values that a layer attends to, given those of these tokens."""
        return k, v

    @property
    def by_source(self) -> "Layout":
        """The same tokens, as they attend to an encoder's."""
        return self


def by_head(x: Tensor, parts: int, heads: int) -> list[Tensor]:
    """From `[lanes, length, parts * heads * head width]`."""
    return [part.transpose(1, 2) for part in x.unflatten(-1, (parts, heads, -1)).unbind(2)]


class Padded(Layout):
    """A `[batch, length, width]` tensor. The padding may be on either side."""

    def __init__(self, x: Tensor, mask: Tensor | None = None, longest: int | None = None) -> None:
        if x.dim() < 2 or (mask is not None and mask.shape != x.shape[:2]):
            raise ValueError(
                f"Expected a batch of sequences and a [batch, length] mask, not {list(x.shape)} "
                f"and {None if mask is None else list(mask.shape)}."
            )
        self.mask = None if mask is None else mask.bool()
        self.longest, self.may_pad_left = longest or x.shape[1], mask is not None
        if self.mask is None:
            self.positions = torch.arange(x.shape[1], device=x.device).unsqueeze(0)
        else:
            self.positions = (self.mask.long().cumsum(dim=1) - 1).clamp(min=0)

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return x, self.mask

    def split_heads(self, x: Tensor, parts: int, heads: int, shared: bool) -> list[Lanes]:
        visible = None if self.mask is None else self.mask[:, None, None]
        return [Lanes(by_head(x, parts, heads), visible, self.positions)]

    def join_heads(self, outputs: Sequence[Tensor], shared: bool) -> Tensor:
        return outputs[0].transpose(1, 2).flatten(2)


def as_layout(x: Tensor, layout: Layout | Tensor | None) -> Layout:
    """Users may pass a mask, or nothing, in place of a layout."""
    return layout if isinstance(layout, Layout) else Padded(x, layout)
