"""Token ids to vectors."""

from torch import Tensor, nn

from headwise.nn.kernels import Dropout
from headwise.nn.layout import Layout, as_layout


class Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # drawing on the meta device imports torch's compiler
            nn.init.normal_(self.weight, std=0.02)


class Embeddings(nn.Module):
    """The sum of token, position and type vectors, normalised.

    `scale` multiplies the tokens' vectors. `projection` widens the result, so that the tables can
    be narrow (ALBERT).
    """

    def __init__(
        self,
        tokens: nn.Module,
        positions: nn.Module | None = None,
        types: nn.Embedding | None = None,
        norm: nn.Module | None = None,
        dropout: float = 0.0,
        scale: float = 1.0,
        projection: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.tokens, self.positions, self.types = tokens, positions, types
        self.norm = norm or nn.Identity()
        self.dropout, self.scale = Dropout(dropout), scale
        self.projection = projection or nn.Identity()

    def forward(
        self, ids: Tensor, layout: Layout | Tensor | None = None, types: Tensor | None = None
    ) -> Tensor:
        """In place of `ids`, it takes the vectors that `tokens` would give."""
        x = ids if ids.is_floating_point() else self.tokens(ids)
        x = x if self.scale == 1 else x * self.scale
        if self.types is not None:
            x = x + (self.types.weight[0] if types is None else self.types(types))
        if self.positions is not None:
            x = x + self.positions(as_layout(ids, layout).positions).to(x.dtype)
        output: Tensor = self.projection(self.dropout(self.norm(x))).to(x.dtype)
        return output
