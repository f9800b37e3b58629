"""Where the sequences are in a tensor. Only attention and pooling need to know."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

# A group of sequences padded to one length, and its [batch, length] mask unless it has no padding.
Group = tuple[Tensor, Tensor | None]


class Layout(ABC):
    positions: Tensor  # each token's place in its sequence

    @abstractmethod
    def split(self, x: Tensor) -> list[Group]:
        """Tokens as `[batch, length, ...]` groups."""

    @abstractmethod
    def join_tokens(self, groups: Sequence[Tensor]) -> Tensor:
        """The inverse of `split`."""

    @abstractmethod
    def join_sequences(self, groups: Sequence[Tensor]) -> Tensor:
        """One `[batch, ...]` result for each group, back in the order of the sequences."""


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
            self.positions = (self.mask.cumsum(dim=1) - 1).clamp(min=0)

    def split(self, x: Tensor) -> list[Group]:
        return [(x, self.mask)]

    def join_tokens(self, groups: Sequence[Tensor]) -> Tensor:
        return groups[0]

    def join_sequences(self, groups: Sequence[Tensor]) -> Tensor:
        return groups[0]


class Packed(Layout):
    """Sequences end to end in a `[tokens, width]` tensor, so that no layer works on padding.

    Attention sees them in a few groups of similar length. With `multiple`, the tensor ends in up
    to that many spare rows, which belong to no sequence: CPU matrix kernels are compiled for each
    shape, and this keeps the shapes few.
    """

    def __init__(
        self, lengths: Iterable[int], device: torch.device | str = "cpu", multiple: int = 1
    ) -> None:
        sizes = np.fromiter(lengths, np.int64)
        if not len(sizes) or sizes.min() < 1:
            raise ValueError("A packed batch needs sequences, each of one token or more.")
        starts = np.cumsum(sizes) - sizes
        used = int(sizes.sum())
        self.tokens = -(-used // multiple) * multiple
        positions = np.zeros(self.tokens, np.int64)
        positions[:used] = np.arange(used) - np.repeat(starts, sizes)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        order = np.argsort(-sizes, kind="stable")
        self._shapes = _group_shapes(sizes[order].tolist(), torch.device(device).type == "cpu")
        self._masks: list[Tensor | None] = []
        slot_of_token = np.zeros(self.tokens, np.int64)
        token_of_slot, first, first_slot = [], 0, 0
        for count, length in self._shapes:
            members = order[first : first + count, None]
            real = np.arange(length) < sizes[members]
            tokens = starts[members] + np.arange(length) * real  # padding repeats the first token
            slot_of_token[tokens[real]] = first_slot + np.flatnonzero(real)
            token_of_slot.append(tokens.ravel())
            self._masks.append(None if real.all() else tensor(real))
            first, first_slot = first + count, first_slot + real.size
        self.positions = tensor(positions)
        self._token_of_slot = tensor(np.concatenate(token_of_slot))
        self._slot_of_token = tensor(slot_of_token)
        self._place_of_sequence = tensor(np.argsort(order))

    def split(self, x: Tensor) -> list[Group]:
        if len(x) != self.tokens:
            raise ValueError(f"This layout is for {self.tokens} tokens, not {len(x)}.")
        slots = x.index_select(0, self._token_of_slot).split([n * L for n, L in self._shapes])
        groups = zip(slots, self._shapes, self._masks, strict=True)
        return [(group.unflatten(0, shape), mask) for group, shape, mask in groups]

    def join_tokens(self, groups: Sequence[Tensor]) -> Tensor:
        slots = torch.cat([group.flatten(0, 1) for group in groups])
        return slots.index_select(0, self._slot_of_token)

    def join_sequences(self, groups: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(groups)).index_select(0, self._place_of_sequence)


def _group_shapes(longest_first: list[int], on_cpu: bool) -> list[tuple[int, int]]:
    """The count and padded length of each group. A new one starts when the padding that it
    saves costs more than another call of the kernel."""
    call_cost = 100 if on_cpu else 20_000  # in the time of one token of a short sequence

    def padded(length: int) -> int:
        return -(-length // 16) * 16 if length > 64 else length  # few shapes, as above

    def cost(length: int) -> float:
        return length * (1 + length / 64)

    shapes: list[tuple[int, int]] = []
    for index, length in enumerate(map(padded, longest_first)):
        remaining = len(longest_first) - index
        if shapes and (
            cost(shapes[-1][1]) - cost(length) < 0.3 * cost(shapes[-1][1])
            or (cost(shapes[-1][1]) - cost(length)) * remaining < call_cost
        ):
            shapes[-1] = (shapes[-1][0] + 1, shapes[-1][1])
        else:
            shapes.append((1, length))
    return shapes


def as_layout(x: Tensor, layout: Layout | Tensor | None) -> Layout:
    """Users may pass a mask, or nothing, in place of a layout."""
    return layout if isinstance(layout, Layout) else Padded(x, layout)
