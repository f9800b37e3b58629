"""The parts of a model that can be swapped. Each has only its own options."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Custom(Spec):
    """A module from `nn.register`."""

    kind: Literal["custom"] = "custom"
    name: str
    options: dict[str, Any] = {}


class Learned(Spec):
    kind: Literal["learned"] = "learned"
    offset: NonNegativeInt = 0  # rows of the table that come before the first position


class Sinusoidal(Spec):
    kind: Literal["sinusoidal"] = "sinusoidal"
    interleaved: bool = True  # otherwise all the sines, and then all the cosines


class Rotary(Spec):
    kind: Literal["rotary"] = "rotary"
    base: PositiveFloat = 10_000.0


class Buckets(Spec):
    kind: Literal["buckets"] = "buckets"
    buckets: Annotated[int, Field(ge=4)] = 32
    max_distance: Annotated[int, Field(gt=0, le=1 << 20)] = 128


class Alibi(Spec):
    kind: Literal["alibi"] = "alibi"


class Relative(Spec):
    """Transformer-XL's."""

    kind: Literal["relative"] = "relative"


class MixerSpec(Spec):
    can_be_causal: ClassVar[bool] = True
    takes_bias: ClassVar[bool] = True

    @property
    def averages_keys(self) -> bool:
        return False

    def span(self, length: int) -> int:
        """About how many numbers each query computes in each head."""
        return length


class Full(MixerSpec):
    kind: Literal["full"] = "full"


class Local(MixerSpec):
    kind: Literal["local"] = "local"
    radius: PositiveInt = 64
    global_tokens: NonNegativeInt = 0

    def span(self, length: int) -> int:
        return min(length, 4 * self.radius + self.global_tokens)


class Linformer(MixerSpec):
    can_be_causal = takes_bias = False

    kind: Literal["linformer"] = "linformer"
    rank: PositiveInt = 64

    def span(self, length: int) -> int:
        return self.rank


class Performer(MixerSpec):
    takes_bias = False

    kind: Literal["performer"] = "performer"
    features: PositiveInt = 64

    def span(self, length: int) -> int:
        return 4 * self.features


class Recurrent(MixerSpec):
    kind: Literal["recurrent"] = "recurrent"
    segment: PositiveInt = 64
    memory: NonNegativeInt = 64
    compressed: NonNegativeInt = 0  # slots, each of which stands for `rate` older tokens
    rate: PositiveInt = 4

    @property
    def averages_keys(self) -> bool:
        return self.compressed > 0

    def span(self, length: int) -> int:
        return self.segment + self.memory + self.compressed

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.compressed and (self.segment % self.rate or self.memory % self.rate):
            raise ValueError(f"a rate of {self.rate} must divide the segment and the memory")
        return self


class Summaries(MixerSpec):
    can_be_causal = False

    kind: Literal["summaries"] = "summaries"
    segment: PositiveInt = 64

    @property
    def averages_keys(self) -> bool:
        return True

    def span(self, length: int) -> int:
        return length // self.segment**2 + 1


class Dense(Spec):
    kind: Literal["dense"] = "dense"


class Switch(Spec):
    kind: Literal["switch"] = "switch"
    experts: Annotated[int, Field(ge=2, le=1024)] = 8
    balance: NonNegativeFloat = 0.03  # of the balancing loss; the paper's 0.01 starves short runs


_BY_KIND = Field(discriminator="kind")
AnyAbsolute = Annotated[Learned | Sinusoidal, _BY_KIND]
AnyRelative = Annotated[Rotary | Buckets | Alibi | Relative | Custom, _BY_KIND]
AnyMixer = Annotated[
    Full | Local | Linformer | Performer | Recurrent | Summaries | Custom, _BY_KIND
]
AnyFeedForward = Annotated[Dense | Switch | Custom, _BY_KIND]


class LayerSpec(Spec):
    """What may differ between layers. Layers with equal buckets share their table."""

    mixer: AnyMixer = Full()
    positions: AnyRelative | None = None
    ffn: AnyFeedForward = Dense()
