"""Multi-head attention: among a sequence's tokens, and from a decoder's to an encoder's."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from headwise.nn import kernels
from headwise.nn.kernels import Linear, attention_weights, scaled_dot_product_attention
from headwise.nn.layout import Lanes, Layout, Padded, as_layout
from headwise.nn.mixers import Bias, FullAttention, Mixer
from headwise.nn.packed import Packed, same_owner
from headwise.nn.positions import RelativePositions, RotaryPositions


class _Heads(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int | None, scaled: bool) -> None:
        super().__init__()
        if head_width is None and width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}.")
        self.width, self.heads, self.scaled = width, heads, scaled
        self.inner = width if head_width is None else heads * head_width

    def _query(self, q: Tensor) -> Tensor:
        """Mixers divide by √D, which a model that is not `scaled` must undo."""
        return q if self.scaled else q * float(q.shape[-1]) ** 0.5


def _rolled(x: Tensor, shifts: Tensor, dim: int = 2) -> Tensor:
    """Each row, moved towards the start by its own shift."""
    length = x.shape[dim]
    places = torch.arange(length, device=x.device) + shifts
    places = places + length * ((places < 0).long() - (places >= length).long())
    shape = [x.shape[0], *(length if n == dim else 1 for n in range(1, x.dim()))]
    return x.gather(dim, places.view(shape).expand_as(x))


def _real_and_shifts(k: Tensor, visible: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mask, and the padding before each row's first token."""
    real = torch.ones_like(k[:, 0, :, 0], dtype=torch.bool) if visible is None else visible[:, 0, 0]
    return real, (real.long().cumsum(dim=1) == 0).long().sum(dim=1, keepdim=True)


class MultiHeadAttention(_Heads):
    def __init__(
        self,
        width: int,
        heads: int,
        mixer: Mixer | None = None,
        positions: RelativePositions | None = None,
        bias: bool = True,
        head_width: int | None = None,
        scaled: bool = True,
    ) -> None:
        super().__init__(width, heads, head_width, scaled)
        self.qkv = Linear(width, 3 * self.inner, bias)  # one product is faster than three
        self.out = Linear(self.inner, width, bias)
        self.mixer = mixer or FullAttention()
        self.positions = positions or RelativePositions()

    def forward(
        self, x: Tensor, layout: Layout | Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """`only` are the rows of a packed `x` whose outputs are wanted."""
        layout, qkv = as_layout(x, layout), self.qkv(x)
        joined = self._in_place(qkv, layout) if self._is_plain(layout) else None
        joined = self._in_lanes(qkv, layout) if joined is None else joined
        output: Tensor = self.out(joined if only is None else joined.index_select(0, only))
        return output

    def _is_plain(self, layout: Layout) -> bool:
        """Whether these are packed tokens whose scores nothing masks, biases or drops."""
        return (
            isinstance(layout, Packed)
            and layout.presence is None
            and type(self.mixer) is FullAttention
            and not (self.mixer.dropout and self.training)
            and type(self.positions) in (RelativePositions, RotaryPositions)
            and self.scaled
        )

    def _in_place(self, qkv: Tensor, layout: Layout) -> Tensor | None:
        """None where no kernel can take packed tokens as they lie."""
        qkv = qkv.unflatten(1, (3, self.heads, -1))
        if not kernels.can_attend_packed(qkv, self.mixer.causal) or layout.bounds is None:
            return None
        if isinstance(self.positions, RotaryPositions):
            lane = Lanes(qkv.permute(1, 2, 0, 3)[:, None].unbind(), None, layout.positions[None])
            qkv = torch.cat(self._placed(lane)).permute(2, 0, 1, 3).contiguous()
        mixed = kernels.packed_attention(qkv, layout.bounds, layout.longest, self.mixer.causal)
        return mixed.flatten(1)

    def _in_lanes(self, qkv: Tensor, layout: Layout) -> Tensor:
        mixer, mixed = self.mixer, []
        by_mask = isinstance(mixer, FullAttention) and mixer.works_by_mask(layout.longest)
        for n, lanes in enumerate(layout.split_heads(qkv, 3, self.heads, by_mask)):
            q, k, v = self._placed(lanes)
            k, v = layout.with_past(k, v)
            if by_mask and isinstance(mixer, FullAttention):
                mixed.append(mixer.masked(q, k, v, lanes.visible, self._bias(layout, n)))
            else:
                mixed.append(self._mix_whole(q, k, v, lanes.visible, layout.may_pad_left))
        return layout.join_heads(mixed, by_mask)

    def weights(self, x: Tensor, layout: Layout | Tensor | None = None) -> Tensor:
        """`[batch, heads, queries, keys]`, zero in the rows and columns of padding."""
        qkv, mask = as_layout(x, layout).pad(self.qkv(x))
        (lanes,) = Padded(qkv, mask).split_heads(qkv, 3, self.heads, False)
        q, k, _ = self._placed(lanes)
        real, shifts = _real_and_shifts(k, lanes.visible)
        q, k, aligned = _rolled(q, shifts), _rolled(k, shifts), _rolled(real, shifts, 1)
        weights = self.mixer.weights(q, k, aligned, self.positions.bias)
        return _rolled(_rolled(weights, -shifts), -shifts, 3) * real[:, None, :, None]

    def _bias(self, layout: Layout, run: int) -> Bias:
        if layout.presence is None:
            return self.positions.bias
        (absence,) = layout.split_heads(layout.presence.log()[:, None], 1, 1, True)[run].parts

        def bias(q: Tensor, k: Tensor, first: int) -> Tensor:
            own = self.positions.bias(q, k, first)
            return absence.mT if own is None else own + absence.mT

        return bias

    def _placed(self, lanes: Lanes) -> tuple[Tensor, Tensor, Tensor]:
        (q, k, v), rotate = lanes.parts, self.positions.rotate
        return self._query(rotate(q, lanes.positions)), rotate(k, lanes.positions), v

    def _mix_whole(
        self, q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None, may_pad_left: bool
    ) -> Tensor:
        """Gives the mixer whole sequences that begin their rows, whatever the layout."""
        (real, shifts), cached = _real_and_shifts(k, visible), k.shape[2] - q.shape[2]
        if has_past := type(cached) is not int or cached > 0:
            q = functional.pad(q, (0, 0, cached, 0))  # no output depends on another's query
        if may_pad_left:
            (q, k, v), real = (_rolled(x, shifts) for x in (q, k, v)), _rolled(real, shifts, 1)
        mixed: Tensor = self.mixer(q, k, v, real, self.positions.bias)
        mixed = _rolled(mixed, -shifts) if may_pad_left else mixed
        if has_past:
            return mixed.index_select(2, torch.arange(cached, k.shape[2], device=k.device))
        return mixed


class CrossAttention(_Heads):
    """`read` projects an encoder's vectors once, for any number of steps of decoding."""

    def __init__(
        self,
        width: int,
        heads: int,
        bias: bool = True,
        head_width: int | None = None,
        scaled: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(width, heads, head_width, scaled)
        self.q, self.kv = Linear(width, self.inner, bias), Linear(width, 2 * self.inner, bias)
        self.out, self.dropout = Linear(self.inner, width, bias), dropout

    def read(self, source: Tensor, layout: Layout | Tensor | None = None) -> list[Lanes]:
        return as_layout(source, layout).split_heads(self.kv(source), 2, self.heads, True)

    def forward(self, x: Tensor, layout: Layout | Tensor | None, source: Sequence[Lanes]) -> Tensor:
        layout, dropout = as_layout(x, layout).by_source, self.dropout * self.training
        mixed = [
            scaled_dot_product_attention(q, k, v, visible, dropout=dropout)
            for q, k, v, visible in self._paired(x, layout, source)
        ]
        output: Tensor = self.out(layout.join_heads(mixed, True))
        return output

    def weights(self, x: Tensor, layout: Layout | Tensor | None, source: Sequence[Lanes]) -> Tensor:
        """`[batch, heads, queries, keys]`, where both sides are padded."""
        ((q, k, _, visible),) = self._paired(x, as_layout(x, layout), source)
        return attention_weights(q, k, visible)

    def _paired(
        self, x: Tensor, layout: Layout, source: Sequence[Lanes]
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor | None]]:
        queries = layout.split_heads(self.q(x), 1, self.heads, True)
        for ours, theirs in zip(queries, source, strict=True):
            visible = theirs.visible
            if ours.owners is not None and theirs.owners is not None:
                visible = same_owner(ours.owners, theirs.owners)
            yield self._query(ours.parts[0]), theirs.parts[0], theirs.parts[1], visible


@contextmanager
def record_attention(model: nn.Module, cross: bool = False) -> Iterator[list[Tensor]]:
    """A list that receives the weights of each self- or cross-attention layer as `model` runs."""
    recorded: list[Tensor] = []

    def record(layer: Any, args: Any, kwargs: Any) -> None:
        given = {name: value for name, value in kwargs.items() if name != "only"}
        recorded.append(layer.weights(*args[: 2 + cross], **given))

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, CrossAttention if cross else MultiHeadAttention):
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        yield recorded
