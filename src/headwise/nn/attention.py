"""Multi-head self-attention."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from headwise.nn.kernels import Linear
from headwise.nn.layout import Lanes, Layout, Padded, as_layout
from headwise.nn.mixers import FullAttention, Mixer
from headwise.nn.positions import RelativePositions


class MultiHeadAttention(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        mixer: Mixer | None = None,
        positions: RelativePositions | None = None,
        bias: bool = True,
        head_width: int | None = None,
    ) -> None:
        super().__init__()
        if head_width is None and width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}.")
        self.width, self.heads = width, heads
        inner = width if head_width is None else heads * head_width
        self.qkv = Linear(width, 3 * inner, bias)  # one product is faster than three
        self.out = Linear(inner, width, bias)
        self.mixer = mixer or FullAttention()
        self.positions = positions or RelativePositions()

    def forward(
        self, x: Tensor, layout: Layout | Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """`only` are the rows of a packed `x` whose outputs are wanted."""
        layout = as_layout(x, layout)
        mixed = []
        for lanes in layout.split_heads(self.qkv(x), self.heads):
            q, k, v, bias = self._placed(lanes)
            mixed.append(self.mixer(q, k, v, lanes.visible, bias))
        joined = layout.join_heads(mixed)
        output: Tensor = self.out(joined if only is None else joined.index_select(0, only))
        return output

    def weights(self, x: Tensor, layout: Layout | Tensor | None = None) -> Tensor:
        """`[batch, heads, queries, keys]`, zero in the rows and columns of padding."""
        qkv, mask = as_layout(x, layout).pad(self.qkv(x))
        (lanes,) = Padded(qkv, mask).split_heads(qkv, self.heads)
        q, k, _, bias = self._placed(lanes)
        weights = self.mixer.weights(q, k, lanes.visible, bias)
        return weights if mask is None else weights * mask[:, None, :, None]

    def _placed(self, lanes: Lanes) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Queries, keys and values with their positions, and the score bias."""
        q, k = (self.positions.rotate(t, lanes.positions) for t in (lanes.q, lanes.k))
        return q, k, lanes.v, self.positions.bias(k.shape[-2])


@contextmanager
def record_attention(model: nn.Module) -> Iterator[list[Tensor]]:
    """A list that receives the weights of each attention layer as `model` runs."""
    recorded: list[Tensor] = []

    def record(layer: MultiHeadAttention, args: Any, kwargs: Any) -> None:
        recorded.append(
            layer.weights(*args[:2], **{k: v for k, v in kwargs.items() if k != "only"})
        )

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, MultiHeadAttention):
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        yield recorded
