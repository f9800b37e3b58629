"""Where the sequences are in a tensor. Only attention and pooling need to know."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_SHORTEST_LANE = 32


class Lanes(NamedTuple):
    """Tokens as attention takes them: lanes of one length, each holding one or more sequences."""

    q: Tensor  # [lanes, heads, length, head width], like k and v
    k: Tensor
    v: Tensor
    visible: Tensor | None  # [lanes, 1, length or 1, length]: the keys that each query may see
    positions: Tensor  # [lanes or 1, length]


class Layout(ABC):
    positions: Tensor  # each token's place in its sequence
    starts: Tensor | None = None  # the row of each sequence's first token, where they are packed

    @abstractmethod
    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """`[batch, length, ...]`, and its mask unless there is no padding."""

    @abstractmethod
    def split_heads(self, qkv: Tensor, heads: int) -> list[Lanes]: ...

    @abstractmethod
    def join_heads(self, parts: Sequence[Tensor]) -> Tensor:
        """From attention's output for each part of `split_heads`, a row for each token again."""


def _lanes(qkv: Tensor, heads: int, visible: Tensor | None, positions: Tensor) -> Lanes:
    q, k, v = (t.transpose(1, 2) for t in qkv.unflatten(-1, (3, heads, -1)).unbind(2))
    return Lanes(q, k, v, visible, positions)


class Padded(Layout):
    """A `[batch, length, width]` tensor. The padding may be on either side."""

    def __init__(self, x: Tensor, mask: Tensor | None = None) -> None:
        if x.dim() < 2 or (mask is not None and mask.shape != x.shape[:2]):
            raise ValueError(
                f"Expected a batch of sequences and a [batch, length] mask, not {list(x.shape)} "
                f"and {None if mask is None else list(mask.shape)}."
            )
        self.mask = None if mask is None else mask.bool()
        if self.mask is None:
            self.positions = torch.arange(x.shape[1], device=x.device).unsqueeze(0)
        else:
            self.positions = (self.mask.long().cumsum(dim=1) - 1).clamp(min=0)

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        return x, self.mask

    def split_heads(self, qkv: Tensor, heads: int) -> list[Lanes]:
        visible = None if self.mask is None else self.mask[:, None, None]
        return [_lanes(qkv, heads, visible, self.positions)]

    def join_heads(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0].transpose(1, 2).flatten(2)


class Packed(Layout):
    """Sequences end to end in a `[tokens, width]` tensor, so that no layer works on padding.

    Short sequences share a lane in attention, kept apart by the mask: a few well-filled products
    are much faster than many tiny ones. With `multiple`, the tensor ends in up to that many spare
    rows, which belong to no sequence: CPU matrix kernels are compiled for each shape, and this
    keeps the shapes few.
    """

    def __init__(
        self, lengths: Iterable[int], device: torch.device | str = "cpu", multiple: int = 1
    ) -> None:
        sizes = np.fromiter(lengths, np.int64)
        if not len(sizes) or sizes.min() < 1:
            raise ValueError("A packed batch needs sequences, each of one token or more.")

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        def with_spare_rows(array: np.ndarray) -> Tensor:
            return tensor(np.pad(array, (0, self.tokens - len(array))))

        starts = np.cumsum(sizes) - sizes
        sequence = np.repeat(np.arange(len(sizes)), sizes)  # of each token
        positions = np.arange(len(sequence)) - starts[sequence]
        self.tokens = _round_up(len(sequence), multiple)
        self.positions, self.starts = with_spare_rows(positions), tensor(starts)

        real = np.arange(sizes.max()) < sizes[:, None]
        self._padded_tokens = tensor(starts[:, None] + np.arange(sizes.max()) * real)
        self._padded_mask = None if real.all() else tensor(real)

        first_slots, self._shapes = _fill_lanes(sizes.tolist(), torch.device(device).type == "cpu")
        slots = first_slots[sequence] + positions
        self._slot_counts = [lanes * length for lanes, length in self._shapes]
        token_of_slot = np.zeros(sum(self._slot_counts), np.int64)
        token_of_slot[slots] = np.arange(len(slots))
        sequence_of_slot = np.full(len(token_of_slot), -1)  # empty slots see only each other
        sequence_of_slot[slots] = sequence
        self._slot_of_token, self._token_of_slot = with_spare_rows(slots), tensor(token_of_slot)
        self._lane_positions = self._as_lanes(tensor(positions[token_of_slot]))
        self._visible: list[Tensor | None] = [
            None if len(sizes) == 1 else owners[:, None, :, None] == owners[:, None, None, :]
            for owners in self._as_lanes(tensor(sequence_of_slot))
        ]

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        rows = self._select(x, self._padded_tokens.flatten())
        return rows.unflatten(0, self._padded_tokens.shape), self._padded_mask

    def split_heads(self, qkv: Tensor, heads: int) -> list[Lanes]:
        parts = self._as_lanes(self._select(qkv, self._token_of_slot))
        return list(map(_lanes, parts, repeat(heads), self._visible, self._lane_positions))

    def join_heads(self, parts: Sequence[Tensor]) -> Tensor:
        slots = [part.transpose(1, 2).flatten(2).flatten(0, 1) for part in parts]
        return (torch.cat(slots) if len(slots) > 1 else slots[0]).index_select(
            0, self._slot_of_token
        )

    def _select(self, x: Tensor, tokens: Tensor) -> Tensor:
        if len(x) != self.tokens:
            raise ValueError(f"This layout is for {self.tokens} tokens, not {len(x)}.")
        return x.index_select(0, tokens)

    def _as_lanes(self, slots: Tensor) -> list[Tensor]:
        parts = slots.split(self._slot_counts) if len(self._shapes) > 1 else [slots]
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _fill_lanes(sizes: list[int], on_cpu: bool) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Each sequence's first slot, and the count and length of each run of equal lanes.

    A lane takes the longest sequence that still fits, again and again.
    """
    first_slots = np.zeros(len(sizes), np.int64)
    if len(sizes) == 1:
        return first_slots, [(1, sizes[0])]
    waiting = sorted(range(len(sizes)), key=sizes.__getitem__)
    shapes: list[tuple[int, int]] = []
    end = 0
    while waiting:
        length = max(_round_up(sizes[waiting[-1]], 16), _SHORTEST_LANE)
        count, current = shapes[-1] if shapes else (0, 0)
        # Shorter lanes take another call of the kernel, which has to be worth it.
        if shapes and (not on_cpu or current <= 64 or length > 0.85 * current):
            shapes[-1], length = (count + 1, current), current
        else:
            shapes.append((1, length))
        slot, end = end, end + length
        while fitting := bisect_right(waiting, end - slot, key=sizes.__getitem__):
            chosen = waiting.pop(fitting - 1)
            first_slots[chosen] = slot
            slot += sizes[chosen]
    return first_slots, shapes


def as_layout(x: Tensor, layout: Layout | Tensor | None) -> Layout:
    """Users may pass a mask, or nothing, in place of a layout."""
    return layout if isinstance(layout, Layout) else Padded(x, layout)
