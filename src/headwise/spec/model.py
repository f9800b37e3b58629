"""What a model is made of. A mix that makes no sense is rejected here and nowhere else."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from headwise.spec.settings import PairMode, PoolingMode

Activation = Literal["gelu", "gelu_tanh", "linear", "relu", "silu", "tanh"]


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Learned(Spec):
    kind: Literal["learned"] = "learned"
    offset: NonNegativeInt = 0  # rows of the table that come before the first position


class Sinusoidal(Spec):
    kind: Literal["sinusoidal"] = "sinusoidal"


class Rotary(Spec):
    kind: Literal["rotary"] = "rotary"
    base: float = 10_000.0


class Buckets(Spec):
    kind: Literal["buckets"] = "buckets"
    buckets: PositiveInt = 32
    max_distance: PositiveInt = 128


class Full(Spec):
    kind: Literal["full"] = "full"


class Local(Spec):
    kind: Literal["local"] = "local"
    radius: PositiveInt


class LayerSpec(Spec):
    """What may differ between layers. Layers with equal `positions` share that module."""

    mixer: Annotated[Full | Local, Field(discriminator="kind")] = Full()
    positions: Annotated[Rotary | Buckets, Field(discriminator="kind")] | None = None


class EncoderSpec(Spec):
    vocab_size: PositiveInt
    max_length: PositiveInt
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    head_width: PositiveInt | None = None  # by default, the heads share the width
    feed_forward: PositiveInt
    activation: Activation = "gelu"
    gated: bool = False
    bias: bool = True
    pre_norm: bool = False
    first_norm: bool = True  # False where the embeddings' norm also serves the first attention
    norm_eps: float = 1e-12
    token_types: NonNegativeInt = 0
    positions: Annotated[Learned | Sinusoidal, Field(discriminator="kind")] | None = Learned()
    pattern: Annotated[tuple[LayerSpec, ...], Field(min_length=1)] = (LayerSpec(),)  # repeats

    @property
    def width_of_head(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def layer_specs(self) -> tuple[LayerSpec, ...]:
        return tuple(self.pattern[n % len(self.pattern)] for n in range(self.layers))

    @property
    def cost(self) -> int:
        """Multiplications for one token, besides those among tokens."""
        inner = 4 * self.heads * self.width_of_head + (2 + self.gated) * self.feed_forward
        return self.layers * self.width * inner

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        if self.head_width is None and self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        rotary = any(isinstance(layer.positions, Rotary) for layer in self.pattern)
        if rotary and self.width_of_head % 2:
            raise ValueError("rotary positions need heads of even width")
        if not self.first_norm and not self.pre_norm:
            raise ValueError("only a pre-norm stack can leave out its first norm")
        return self


class HeadSpec(Spec):
    outputs: PositiveInt
    activation: Activation | None = None  # of a hidden layer; None for a linear head
    hidden_bias: bool = True
    norm: bool = False


class ModelSpec(Spec):
    """An encoder, its pooling to one vector for each text, and optionally a head."""

    encoder: EncoderSpec
    pooling: PoolingMode | None = "mean"  # None keeps a vector for each token
    normalize: bool = False
    centre: bool = False  # with `normalize`, a LayerNorm, which transformers' classes can express
    pairs: PairMode = "joint"  # "apart" reads two texts separately, and compares their vectors
    head: HeadSpec | None = None

    @property
    def feature_width(self) -> int:
        """Of what the head reads."""
        return 3 * self.encoder.width + 1 if self.pairs == "apart" else self.encoder.width

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        if self.pairs == "apart" and self.pooling is None:
            raise ValueError("texts that are read apart must be pooled")
        return self


_PRESETS = {"tiny": (128, 2, 4), "small": (256, 4, 4), "base": (768, 12, 12)}


def preset(name: str, vocab_size: int, max_length: int) -> ModelSpec:
    width, layers, heads = _PRESETS[name]
    encoder = EncoderSpec(
        vocab_size=vocab_size,
        max_length=max_length,
        width=width,
        layers=layers,
        heads=heads,
        feed_forward=4 * width,
        pre_norm=True,
        norm_eps=1e-5,
    )
    return ModelSpec(encoder=encoder)
