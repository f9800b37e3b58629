"""Blocks for images. Between them, a batch is `[images * tokens, width]` with a `Grid` layout."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from headwise.nn.attention import MultiHeadAttention
from headwise.nn.block import Stack
from headwise.nn.embedding import Embedding
from headwise.nn.kernels import Dropout, Linear, attention_weights
from headwise.nn.layout import Lanes, Layout, by_head
from headwise.nn.mixers import Bias, Mixer
from headwise.nn.positions import RelativePositions


class Grid(Layout):
    """Images of equal size, end to end: each has `lead` tokens, and then its patches by row."""

    barriers: Tensor | None = None  # between Swin's slots: what each image adds to its scores

    def __init__(self, x: Tensor, rows: int, columns: int, lead: int = 0) -> None:
        self.rows, self.columns = rows, columns
        self.longest = lead + rows * columns
        self.positions = torch.arange(self.longest, device=x.device).unsqueeze(0)
        self.starts = torch.arange(x.shape[0] // self.longest, device=x.device) * self.longest

    def pad(self, x: Tensor) -> tuple[Tensor, None]:
        return x.reshape(-1, self.longest, x.shape[1]), None

    def split_heads(self, x: Tensor, parts: int, heads: int, shared: bool) -> list[Lanes]:
        return [Lanes(by_head(self.pad(x)[0], parts, heads), None, self.positions)]

    def join_heads(self, outputs: Sequence[Tensor], shared: bool) -> Tensor:
        return outputs[0].transpose(1, 2).flatten(2).flatten(0, 1)


def resampled(positions: Tensor, rows: int, columns: int) -> Tensor:
    """A ViT's `[1, 1 + side², width]` positions for another grid."""
    side = round((positions.shape[1] - 1) ** 0.5)
    if rows == columns == side:
        return positions
    square = positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2).float()
    other = functional.interpolate(square, (rows, columns), mode="bicubic")
    return torch.cat([positions[:, :1], other.flatten(2).mT.to(positions.dtype)], dim=1)


class PatchEmbeddings(nn.Module):
    """`[images, 3, height, width]` to a vector for each patch. With `grid`, as in ViT, a class
    token leads and positions are added; without, as in Swin, a partial patch is padded.
    With `late_norm`, as in CLIP, the norm follows the positions and stands in for a bias."""

    def __init__(
        self,
        width: int,
        patch: int,
        grid: int | None = None,
        norm: nn.Module | None = None,
        dropout: float = 0.0,
        late_norm: bool = False,
    ) -> None:
        super().__init__()
        self.patch, self.lead, self.late_norm = patch, int(grid is not None), late_norm
        self.projection = nn.Conv2d(3, width, patch, patch, bias=not late_norm)
        self.norm, self.dropout = norm or nn.Identity(), Dropout(dropout)
        if grid is not None:
            self.class_token = nn.Parameter(torch.zeros(1, 1, width))
            self.positions = nn.Parameter(_waves(grid, width))

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.lead and any(missing := [-side % self.patch for side in pixels.shape[2:]]):
            pixels = functional.pad(pixels, (0, missing[1], 0, missing[0]))
        patches = self.projection(pixels).to(pixels.dtype)
        x = patches.flatten(2).mT if self.late_norm else self.norm(patches.flatten(2).mT)
        if self.lead:
            x = torch.cat([self.class_token.expand(x.shape[0], -1, -1), x], dim=1)
            x = x + resampled(self.positions, *patches.shape[2:])
        output: Tensor = self.dropout(self.norm(x) if self.late_norm else x).flatten(0, 1)
        return output

    def layout(self, pixels: Tensor, x: Tensor) -> Grid:
        """Of `x`, which it made from `pixels`."""
        spare = 0 if self.lead else self.patch - 1
        rows, columns = ((side + spare) // self.patch for side in pixels.shape[2:])
        return Grid(x, rows, columns, self.lead)


def _waves(side: int, width: int) -> Tensor:
    """Where learned positions start: with few images, random ones never find their neighbours."""
    places = np.stack(np.divmod(np.arange(side * side), side), axis=1)
    angles = places[:, :, None] * (1 / side) ** np.linspace(0, 1, -(-width // 4)) * 2
    waves = np.hstack([np.sin(angles), np.cos(angles)]).reshape(side * side, -1)[:, :width]
    return torch.tensor(np.pad(waves, [(1, 0), (0, 0)])[None], dtype=torch.float32)


class WindowBias(RelativePositions):
    """Swin's: a learned bias for each head and each offset, down and across, within a window."""

    def __init__(self, heads: int, window: int) -> None:
        super().__init__()
        self.table, self.window = Embedding((2 * window - 1) ** 2, heads), window

    def bias(self, q: Tensor, k: Tensor, first: int) -> Tensor:
        side, reach = round(k.shape[2] ** 0.5), self.window - 1
        down, across = np.divmod(np.arange(side * side), side)
        index = (down[:, None] - down + reach) * (2 * reach + 1) + across[:, None] - across + reach
        bias: Tensor = self.table(torch.from_numpy(index).to(q.device))
        return bias.permute(2, 0, 1).unsqueeze(0).contiguous()


@lru_cache(maxsize=64)
def _partition(
    rows: int, columns: int, window: int, shift: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The patch in each slot of each window, with one past the last for padding; each patch's
    slot; and -inf between slots that stay apart, since the shift brings far edges together."""
    count, padding = rows * columns, [(0, -rows % window), (0, -columns % window)]
    patches = np.pad(np.arange(count).reshape(rows, columns), padding, constant_values=count)
    down, across = np.divmod(np.arange(patches.size).reshape(patches.shape), patches.shape[1])

    def by_window(values: np.ndarray) -> np.ndarray:
        rolled = np.roll(values, (-shift, -shift), (0, 1))
        tiles = rolled.reshape(-1, window, rolled.shape[1] // window, window).swapaxes(1, 2)
        return tiles.reshape(-1, window * window)

    slots, region = by_window(patches).ravel(), by_window(2 * (down < shift) + (across < shift))
    barriers = np.where(region[:, None, :, None] == region[:, None, None], 0, -np.inf)
    return slots, np.argsort(slots)[:count], barriers.astype(np.float32)


class WindowAttention(MultiHeadAttention):
    """Attention within square windows, which `shifted` moves by half their side."""

    def __init__(
        self, width: int, heads: int, window: int, shifted: bool = False, mixer: Mixer | None = None
    ) -> None:
        super().__init__(width, heads, mixer, WindowBias(heads, window))
        self.window, self.shifted = window, shifted

    def _windows(self, x: Tensor, grid: Layout | Tensor | None) -> tuple[Tensor, Grid, Tensor]:
        """The tokens window by window, their layout, and each patch's slot."""
        if not isinstance(grid, Grid):
            raise TypeError("Window attention needs a Grid layout.")
        side = min(self.window, grid.rows, grid.columns)
        shift = side // 2 if self.shifted and min(grid.rows, grid.columns) > side else 0
        slots, back, barriers = (
            torch.from_numpy(array).to(x.device)
            for array in _partition(grid.rows, grid.columns, side, shift)
        )
        images = grid.pad(x)[0]
        if len(slots) > grid.longest:  # zeros, which are attended to, as in the published model
            images = functional.pad(images, (0, 0, 0, 1))
        tokens = images.index_select(1, slots).flatten(0, 1)
        windows = Grid(tokens, side, side)
        windows.barriers = barriers if shift else None
        return tokens, windows, back

    def _bias(self, layout: Any, run: int) -> Bias:
        """No slot is ever without keys, so the mask can be added, which saves several passes."""

        def bias(q: Tensor, k: Tensor, first: int) -> Tensor | None:
            own = self.positions.bias(q, k, first)
            if own is None or layout.barriers is None:
                return own
            both: Tensor = (own + layout.barriers).to(q.dtype)
            return both.expand(q.shape[0] // len(both), -1, -1, -1, -1).flatten(0, 1)

        return bias

    def forward(
        self, x: Tensor, layout: Layout | Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        tokens, windows, back = self._windows(x, layout)
        images = x.shape[0] // len(back)
        mixed = super().forward(tokens, windows).reshape(images, -1, x.shape[1])
        output = mixed.index_select(1, back).flatten(0, 1)
        return output if only is None else output.index_select(0, only)

    def weights(self, x: Tensor, layout: Layout | Tensor | None = None) -> Tensor:
        """`[images * windows, heads, slots, slots]`."""
        tokens, windows, _ = self._windows(x, layout)
        q, k, _ = by_head(windows.pad(self.qkv(tokens))[0], 3, self.heads)
        return attention_weights(q, k, None, self._bias(windows, 0)(q, k, 0))


class PatchMerging(nn.Module):
    """Each square of four patches becomes one of twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(4 * width), Linear(4 * width, 2 * width, False)

    def forward(self, x: Tensor, grid: Grid) -> tuple[Tensor, Grid]:
        rows, columns, width = -(-grid.rows // 2), -(-grid.columns // 2), x.shape[1]
        x = x.reshape(-1, grid.rows, grid.columns, width)
        if grid.rows % 2 or grid.columns % 2:
            x = functional.pad(x, (0, 0, 0, grid.columns % 2, 0, grid.rows % 2))
        squares = x.reshape(-1, 2, columns, 2, width).permute(0, 2, 3, 1, 4).reshape(-1, 4 * width)
        merged = self.reduction(self.norm(squares)).to(x.dtype)
        return merged, Grid(merged, rows, columns)


class Stages(Stack):
    """Swin's stack. `depths` are the blocks in each stage, and patches merge between stages."""

    def __init__(
        self, blocks: Iterable[nn.Module], depths: Sequence[int], width: int, norm: nn.Module
    ) -> None:
        """`width` is the first stage's."""
        super().__init__(blocks, norm)
        self.merges = nn.ModuleList(PatchMerging(width << n) for n in range(len(depths) - 1))
        self._firsts = np.cumsum(depths[:-1]).tolist()

    def _before(self, depth: int, x: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
        if depth in self._firsts:
            x, layout = self.merges[self._firsts.index(depth)](x, layout)
        return x, layout


class DropPath(nn.Module):
    """In training, leaves out a sublayer for some images. Each has `tokens` rows."""

    def __init__(self, rate: float, tokens: int) -> None:
        super().__init__()
        self.rate, self.tokens = rate, tokens

    def forward(self, x: Tensor) -> Tensor:
        images = x.unflatten(0, (-1, self.tokens))
        kept = functional.dropout(images.new_ones(len(images), 1, 1), self.rate, self.training)
        output: Tensor = (images * kept).flatten(0, 1)
        return output
