"""Token ids of many texts. A text is one window, or several if it is long."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise.data.examples import Rows


class Runs:
    """Stretches of an array, one after another."""

    def __init__(self, sizes: Rows) -> None:
        self.sizes, self.starts = sizes, np.cumsum(sizes) - sizes

    def places(self, chosen: Rows) -> Rows:
        """Where the items of the chosen stretches are."""
        sizes = self.sizes[chosen]
        shifts = self.starts[chosen] - (np.cumsum(sizes) - sizes)
        places: Rows = np.repeat(shifts, sizes) + np.arange(sizes.sum())
        return places

    def means(self, values: NDArray[Any]) -> NDArray[np.float32]:
        """Of the rows in each stretch. None may be empty."""
        return np.asarray(np.add.reduceat(values, self.starts) / self.sizes[:, None], np.float32)


@dataclass(frozen=True)
class Windows:
    """Sequences that a model reads, each on its own, end to end."""

    ids: NDArray[Any]  # int32, or for each patch its `Picture`
    lengths: Rows
    firsts: Rows  # tokens of each that belong to the first text of a pair; all, if it is no pair

    @staticmethod
    def of(rows: Sequence[Sequence[int]]) -> "Windows":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return Windows(np.fromiter(chain.from_iterable(rows), np.int32), lengths, lengths)

    def rows(self) -> list[list[int]]:
        return [row.tolist() for row in np.split(self.ids, self.token_runs.starts[1:])]

    @cached_property
    def token_runs(self) -> Runs:
        return Runs(self.lengths)

    def where(self, kept: NDArray[np.bool_]) -> "Windows":
        """With only some tokens. A window that would be empty keeps its first."""
        starts, kept = self.token_runs.starts, kept.copy()
        kept[starts] |= ~np.logical_or.reduceat(kept, starts)
        before = np.append(0, kept.cumsum())
        lengths, firsts = (before[starts + n] - before[starts] for n in (self.lengths, self.firsts))
        return Windows(self.ids[kept], lengths, firsts)

    def windows(self, chosen: Rows) -> "Windows":
        ids = self.ids[self.token_runs.places(chosen)]
        return Windows(ids, self.lengths[chosen], self.firsts[chosen])


@dataclass(frozen=True)
class Tokens(Windows):
    """The windows of texts. A model answers once for each unit: a text, or a tagger's word."""

    window_counts: Rows  # of each text
    unit_counts: Rows
    anchors: Rows | None  # for a tagger: which of its text's tokens stands for each unit, or -1
    cut: NDArray[np.bool_]  # whether each text lost its end, as only --truncate allows

    def __len__(self) -> int:
        return len(self.window_counts)

    @cached_property
    def window_runs(self) -> Runs:
        return Runs(self.window_counts)

    @cached_property
    def unit_runs(self) -> Runs:
        return Runs(self.unit_counts)

    @cached_property
    def output_runs(self) -> Runs:
        """Each text's rows in what a runner gives."""
        return self.window_runs if self.anchors is None else Runs(self.text_lengths)

    @cached_property
    def text_lengths(self) -> Rows:
        lengths: Rows = np.add.reduceat(self.lengths, self.window_runs.starts)
        return lengths

    def anchor_places(self) -> tuple[Rows, NDArray[np.bool_]]:
        """Where each unit's token is in `ids`, and whether it has one."""
        assert self.anchors is not None
        starts = np.repeat(self.output_runs.starts, self.unit_counts)
        return starts + np.maximum(self.anchors, 0), self.anchors >= 0

    @staticmethod
    def joined(parts: Sequence["Tokens"]) -> "Tokens":
        columns: list[Any] = [[getattr(part, f.name) for part in parts] for f in fields(Tokens)]
        arrays: list[Any] = [None if each[0] is None else np.concatenate(each) for each in columns]
        return Tokens(*arrays)

    def take(self, rows: Rows) -> "Tokens":
        chosen = self.windows(self.window_runs.places(rows))
        return Tokens(
            chosen.ids,
            chosen.lengths,
            chosen.firsts,
            self.window_counts[rows],
            self.unit_counts[rows],
            None if self.anchors is None else self.anchors[self.unit_runs.places(rows)],
            self.cut[rows],
        )
