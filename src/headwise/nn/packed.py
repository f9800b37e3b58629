"""Sequences end to end, so that no layer works on padding."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from headwise.nn.kernels import sent
from headwise.nn.layout import Lanes, Layout, by_head

_SHORTEST_LANE = 32


class _Plan(NamedTuple):
    """Which slot of which lane each token takes."""

    shapes: list[tuple[int, int]]  # the count and length of each run of equal lanes
    token_of_slot: Tensor | None  # None if the tokens are in place already
    slot_of_token: Tensor | None
    runs: list[Lanes]  # without their parts


class Packed(Layout):
    """A `[tokens, width]` tensor.

    Short sequences share a lane in attention, kept apart by the mask: a few well-filled products
    are much faster than many tiny ones. With `multiple`, the tensor ends in up to that many spare
    rows, which belong to no sequence: CPU matrix kernels are compiled for each shape, and this
    keeps the shapes few. Layouts with the same `room` for each sequence have the same lanes, as
    cross-attention needs.
    """

    def __init__(
        self,
        lengths: Iterable[int],
        device: torch.device | str = "cpu",
        multiple: int = 1,
        room: Iterable[int] | None = None,
    ) -> None:
        self._sizes = sizes = np.fromiter(lengths, np.int64)
        if not len(sizes) or sizes.min() < 1:
            raise ValueError("A packed batch needs sequences, each of one token or more.")
        self._device, self.longest = torch.device(device), int(sizes.max())
        self._room = None if room is None else list(room)
        starts = np.cumsum(sizes) - sizes
        self._sequence = np.repeat(np.arange(len(sizes)), sizes)  # of each token
        self._places = np.arange(len(self._sequence)) - starts[self._sequence]
        self.tokens = _round_up(len(self._sequence), multiple)
        self.positions, self.starts = self._with_spare_rows(self._places), self._tensor(starts)
        real = np.arange(self.longest) < sizes[:, None]
        self._padded_tokens = self._tensor(starts[:, None] + np.arange(self.longest) * real)
        self._padded_mask = None if real.all() else self._tensor(real)
        self._bounds = np.append(starts, len(self._sequence)).astype(np.int32)
        self._plans: dict[bool, _Plan] = {}

    @cached_property
    def bounds(self) -> Tensor | None:  # type: ignore[override]
        return self._tensor(self._bounds) if self.tokens == len(self._sequence) else None

    def pad(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        rows = self._select(x, self._padded_tokens.flatten())
        return rows.unflatten(0, self._padded_tokens.shape), self._padded_mask

    def split_heads(self, x: Tensor, parts: int, heads: int, shared: bool) -> list[Lanes]:
        if shared not in self._plans:
            self._plans[shared] = self._plan(shared)
        plan = self._plans[shared]
        runs = zip(
            plan.runs, _as_runs(self._select(x, plan.token_of_slot), plan.shapes), strict=True
        )
        return [lanes._replace(parts=by_head(run, parts, heads)) for lanes, run in runs]

    def join_heads(self, outputs: Sequence[Tensor], shared: bool) -> Tensor:
        runs = [output.transpose(1, 2).flatten(2).flatten(0, 1) for output in outputs]
        slots, places = torch.cat(runs) if runs[1:] else runs[0], self._plans[shared].slot_of_token
        return slots if places is None else slots.index_select(0, places)

    def _plan(self, shared: bool) -> _Plan:
        count, longest = len(self._sizes), self.longest
        alike = self.tokens == count * longest == len(self._sequence)
        if alike and self._room is None and (count == 1 or longest >= _SHORTEST_LANE):
            lanes = Lanes((), None, self.positions[None, :longest])
            return _Plan([(count, longest)], None, None, [lanes])
        room = self._room if self._room and shared else self._sizes.tolist()
        first_slots, shapes = _fill_lanes(room, self._device.type == "cpu", shared)
        slots = first_slots[self._sequence] + self._places
        token_of_slot = np.zeros(sum(lanes * length for lanes, length in shapes), np.int64)
        token_of_slot[slots] = np.arange(len(slots))
        owner_of_slot = np.full(len(token_of_slot), -1)  # empty slots see only each other
        owner_of_slot[slots] = self._sequence
        runs = []
        for owners, positions in zip(
            _as_runs(self._tensor(owner_of_slot), shapes),
            _as_runs(self._tensor(self._places[token_of_slot]), shapes),
            strict=True,
        ):
            if not shared:
                runs.append(Lanes((), owners[:, None, None] >= 0, positions))
            elif count == 1 and room[0] == longest:
                runs.append(Lanes((), None, positions, owners))
            else:
                runs.append(Lanes((), same_owner(owners, owners), positions, owners))
        return _Plan(shapes, self._tensor(token_of_slot), self._with_spare_rows(slots), runs)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return sent(array, self._device)

    def _with_spare_rows(self, array: np.ndarray) -> Tensor:
        return self._tensor(np.concatenate([array, np.zeros(self.tokens - len(array), np.int64)]))

    def _select(self, x: Tensor, tokens: Tensor | None) -> Tensor:
        if len(x) != self.tokens:
            raise ValueError(f"This layout is for {self.tokens} tokens, not {len(x)}.")
        return x if tokens is None else x.index_select(0, tokens)


def same_owner(queries: Tensor, keys: Tensor) -> Tensor:
    return queries[:, None, :, None] == keys[:, None, None, :]


def _as_runs(slots: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    runs = slots.split([lanes * length for lanes, length in shapes]) if shapes[1:] else [slots]
    return [run.unflatten(0, shape) for run, shape in zip(runs, shapes, strict=True)]


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _fill_lanes(
    sizes: list[int], on_cpu: bool, shared: bool
) -> tuple[np.ndarray, list[tuple[int, int]]]:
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
            slot = slot + sizes[chosen] if shared else end
    return first_slots, shapes
