"""The layout of a step of decoding: a few new tokens in each row, after those in the cache."""

from collections.abc import Sequence

import torch
from torch import Tensor

from headwise.nn.layout import Lanes, Layout, by_head


class _Grid(Layout):
    """Rows of equal length, end to end."""

    longest = 0  # a few queries are best served by a mask

    def __init__(self, positions: Tensor, mask: Tensor | None = None) -> None:
        self._places, self._mask, self.positions = positions, mask, positions.flatten()

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return x.unflatten(0, self._places.shape), None

    def split_heads(self, x: Tensor, parts: int, heads: int, shared: bool) -> list[Lanes]:
        visible = None if self._mask is None else self._mask[:, None, None]
        if statically_one(self._places.shape[1]):  # nothing to transpose
            split = x.view(self._places.shape[0], parts, heads, 1, x.shape[1] // (parts * heads))
            return [Lanes(split.unbind(1), visible, self._places)]
        return [Lanes(by_head(self.pad(x)[0], parts, heads), visible, self._places)]

    def join_heads(self, outputs: Sequence[Tensor], shared: bool) -> Tensor:
        if statically_one(self._places.shape[1]):
            return outputs[0].flatten(1)
        return outputs[0].transpose(1, 2).flatten(2).flatten(0, 1)


def statically_one(size: int) -> bool:
    """False for a size that an exported graph leaves open."""
    return type(size) is int and size == 1


class Cached(_Grid):
    """`positions` is `[sources, beams, new tokens]`, and `mask` is `[rows, all tokens]`.

    `past` has the keys and then the values of each layer in turn, as `[rows, heads, tokens, head
    width]`. After the step, `present` has them with the new tokens.
    """

    def __init__(self, positions: Tensor, mask: Tensor | None, past: Sequence[Tensor]) -> None:
        super().__init__(positions.flatten(0, 1), mask)
        self.may_pad_left = mask is not None
        self._past, self._by_source = past, _Grid(positions.flatten(1))
        self.present: list[Tensor] = []

    @property
    def by_source(self) -> Layout:
        """A source's beams attend to one copy of it."""
        return self._by_source

    def with_past(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        for new in (k, v):
            self.present.append(torch.cat([self._past[len(self.present)], new], dim=2))
        return self.present[-2], self.present[-1]
