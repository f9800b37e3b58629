"""What a model of images has beyond a model of texts."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from headwise.spec.parts import Spec

Side = Annotated[int, Field(gt=0, le=2048)]


class ImageSpec(Spec):
    """Without `stages` it is a ViT, and with them a Swin, each of whose stages has half the width
    and heads of the next."""

    size: Side  # of the square that the model reads
    shorter: Side | None = None  # a side is scaled to this and the middle cut out; None squeezes
    resample: Annotated[int, Field(ge=0, le=5)] = 3  # Pillow's number for the filter
    exact: bool = False  # whether a large JPEG is decoded in full, as transformers does
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.25, 0.25, 0.25)
    patch: Side
    grid: PositiveInt | None = None  # the side of a ViT's table of positions
    gains: bool = False  # whether each sublayer's output is scaled by learned weights
    late_norm: bool = False  # whether the embeddings' norm follows the positions, as in CLIP
    stages: Annotated[tuple[PositiveInt, ...], Field(max_length=8)] = ()  # the layers in each
    window: Annotated[int, Field(ge=2, le=64)] = 7
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0  # at the last layer

    @property
    def side(self) -> int:
        """In patches. Swin pads a last, partial one, and ViT drops it."""
        return -(-self.size // self.patch) if self.stages else self.size // self.patch

    @property
    def tokens(self) -> int:
        """What an image counts for in a batch. Swin's work is about that of its last but one
        stage in every layer."""
        if not self.stages:
            return self.side**2 + 1
        return (-(-self.side >> max(len(self.stages) - 2, 0))) ** 2

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.patch > self.size:
            raise ValueError(f"a patch of {self.patch} pixels is larger than images of {self.size}")
        if self.shorter is not None and self.shorter < self.size:
            raise ValueError("images are scaled to less than what is cut from them")
        if (self.grid is None) != bool(self.stages):
            raise ValueError("it needs either a grid of positions or stages")
        return self
