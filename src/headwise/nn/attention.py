"""Multi-head self-attention."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from headwise.nn.kernels import Linear
from headwise.nn.layout import Layout, as_layout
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
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}.")
        self.width, self.heads = width, heads
        self.qkv = Linear(width, 3 * width, bias)  # one product is faster than three
        self.out = Linear(width, width, bias)
        self.mixer = mixer or FullAttention()
        self.positions = positions or RelativePositions()

    def forward(self, x: Tensor, layout: Layout | Tensor | None = None) -> Tensor:
        layout = as_layout(x, layout)
        mixed = [
            self.mixer(q, k, v, keys, bias).transpose(1, 2).flatten(2)
            for q, k, v, keys, bias in self._groups(x, layout)
        ]
        output: Tensor = self.out(layout.join_tokens(mixed))
        return output

    def weights(self, x: Tensor, layout: Layout | Tensor | None = None) -> Tensor:
        """`[batch, heads, queries, keys]`, zero in the rows and columns of padding."""
        layout = as_layout(x, layout)
        groups = []
        for q, k, _, keys, bias in self._groups(x, layout):
            weights = self.mixer.weights(q, k, keys, bias)
            groups.append(weights if keys is None else weights * keys[:, None, :, None])
        longest = x.shape[1] if x.dim() == 3 else int(layout.positions.max()) + 1
        return layout.join_sequences(
            [functional.pad(group, (0, longest - group.shape[-1]) * 2) for group in groups]
        )

    def _groups(
        self, x: Tensor, layout: Layout
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]]:
        for qkv, keys in layout.split(self.qkv(x)):
            q, k, v = (t.transpose(1, 2) for t in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2))
            q, k = self.positions.rotate(q), self.positions.rotate(k)
            yield q, k, v, keys, self.positions.bias(k.shape[-2])


@contextmanager
def record_attention(model: nn.Module) -> Iterator[list[Tensor]]:
    """A list that receives the weights of each attention layer as `model` runs."""
    recorded: list[Tensor] = []

    def record(layer: MultiHeadAttention, args: Any, kwargs: Any) -> None:
        recorded.append(layer.weights(*args, **kwargs))

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, MultiHeadAttention):
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
        yield recorded
