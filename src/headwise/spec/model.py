"""What a model is made of. A mix that makes no sense is rejected here and nowhere else."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from headwise.spec.images import ImageSpec
from headwise.spec.parts import (
    AnyAbsolute,
    Buckets,
    Custom,
    Dense,
    Full,
    LayerSpec,
    Learned,
    Local,
    MixerSpec,
    Rotary,
    Spec,
)
from headwise.spec.registry import registered
from headwise.spec.settings import PairMode, PoolingMode

Activation = Literal["gelu", "gelu_tanh", "linear", "quick_gelu", "relu", "silu", "tanh"]


class EncoderSpec(Spec):
    """Embeddings and a stack of blocks. A decoder is one that is `causal`."""

    vocab_size: PositiveInt
    max_length: PositiveInt
    width: PositiveInt
    layers: Annotated[int, Field(gt=0, le=1024)]
    heads: PositiveInt
    head_width: PositiveInt | None = None  # by default, the heads share the width
    feed_forward: PositiveInt
    activation: Activation = "gelu"
    gated: bool = False
    bias: bool = True
    causal: bool = False
    scaled_scores: bool = True
    norm: Literal["layer", "rms"] = "layer"
    pre_norm: bool = False
    first_norm: bool = True  # False where the embeddings' norm also serves the first attention
    norm_eps: PositiveFloat = 1e-12
    shared_layers: bool = False
    embedding_width: PositiveInt | None = None  # of tables that are then projected to the width
    embedding_norm: bool = True
    scaled_embeddings: bool = False  # by the root of their width
    token_types: NonNegativeInt = 0
    positions: AnyAbsolute | None = Learned()
    pattern: Annotated[tuple[LayerSpec, ...], Field(min_length=1)] = (LayerSpec(),)  # repeats
    image: ImageSpec | None = None  # patches take the place of tokens; sizes are the last stage's

    @property
    def width_of_head(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def width_of_tables(self) -> int:
        return self.embedding_width or self.width

    @property
    def layer_specs(self) -> tuple[LayerSpec, ...]:
        return tuple(self.pattern[n % len(self.pattern)] for n in range(self.layers))

    @property
    def cost(self) -> int:
        """Multiplications for one token, besides those among tokens."""
        inner = 4 * self.heads * self.width_of_head + (2 + self.gated) * self.feed_forward
        return self.layers * self.width * inner

    @property
    def overflows_fp16(self) -> bool:
        """T5's recipe lets activations grow past 65,504."""
        return self.norm == "rms" and not self.scaled_scores

    @property
    def can_be_pruned(self) -> bool:
        staged = self.image is not None and bool(self.image.stages)
        return not (self.shared_layers or staged) and all(
            isinstance(layer.mixer, Full | Local)
            and isinstance(layer.positions, Rotary | Buckets | None)
            and isinstance(layer.ffn, Dense)
            for layer in self.pattern
        )

    def span(self, length: int) -> int:
        mixers = (layer.mixer for layer in self.pattern)
        return max(m.span(length) if isinstance(m, MixerSpec) else length for m in mixers)

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        if self.head_width is None and self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        if not self.first_norm and not (self.pre_norm and self.embedding_norm):
            raise ValueError("only a pre-norm stack on normed embeddings can omit its first norm")
        if self.shared_layers and (len(self.pattern) > 1 or not self.first_norm):
            raise ValueError("layers that share their weights cannot differ")
        for layer in self.pattern:
            self._check_layer(layer)
        if self.image:
            self._check_image(self.image)
        return self

    def _check_image(self, image: ImageSpec) -> None:
        ordered = any(layer.mixer != Full() or layer.positions for layer in self.pattern)
        if ordered or self.causal or self.positions or self.embedding_width:
            raise ValueError("patches have no order or table, so take only full attention")
        if not image.stages:
            return
        halvings = 2 ** (len(image.stages) - 1)
        if sum(image.stages) != self.layers:
            raise ValueError(f"the stages have {sum(image.stages)} layers, and not {self.layers}")
        if self.heads % halvings or self.feed_forward % halvings or self.head_width:
            raise ValueError(f"{halvings} must divide the last stage's heads and feed_forward")
        if self.shared_layers or not self.pre_norm or self.pattern != (LayerSpec(),):
            raise ValueError("stages need plain pre-norm layers of their own")

    def _check_layer(self, layer: LayerSpec) -> None:
        mixer, positions = layer.mixer, layer.positions
        # Without its code, as in a shrunk model, a user's module was checked when it was built.
        able = registered("mixer", mixer.name) if isinstance(mixer, Custom) else mixer
        name = mixer.name if isinstance(mixer, Custom) else mixer.kind
        if self.causal and not getattr(able, "can_be_causal", True):
            raise ValueError(f"{name} mixes later tokens into earlier ones, so cannot be causal")
        biased = not isinstance(positions, Rotary | None)
        if isinstance(positions, Custom):
            biased = getattr(registered("positions", positions.name), "biases", False)
        if biased and not getattr(able, "takes_bias", True):
            raise ValueError(
                f"{name} has no score for each pair of tokens, which these positions would bias; "
                "use learned, sinusoidal or rotary ones"
            )
        if isinstance(positions, Buckets) and positions.max_distance <= positions.buckets // 2:
            raise ValueError("max_distance must be more than half the number of buckets")
        if isinstance(positions, Rotary) and self.width_of_head % 2:
            raise ValueError("rotary positions need heads of even width")
        if isinstance(positions, Rotary) and getattr(able, "averages_keys", False):
            raise ValueError(
                f"{name} averages keys here, and rotated keys would cancel; "
                "use other positions than rotary"
            )


class HeadSpec(Spec):
    outputs: PositiveInt
    activation: Activation | None = None  # of a hidden layer; None for a linear head
    hidden_bias: bool = True
    norm: bool = False


class WordHeadSpec(Spec):
    """A score for each token of the vocabulary."""

    tied: bool = True  # to the table of tokens
    bias: bool = False
    activation: Activation | None = None  # of a hidden layer, which a norm follows
    scaled: bool = False  # by one over the root of the width


class ModelSpec(Spec):
    """An encoder, and what reads it: pooling and a head, or `words` with or without a decoder."""

    encoder: EncoderSpec
    pooling: PoolingMode | None = "mean"  # None keeps a vector for each token
    projection: PositiveInt | None = None  # the width to which the pooled vector is mapped
    normalize: bool = False
    centre: bool = False  # with `normalize`, a LayerNorm, which transformers' classes can express
    pairs: PairMode = "joint"  # "apart" reads two texts separately, and compares their vectors
    head: HeadSpec | None = None
    decoder: EncoderSpec | None = None  # attends to the encoder, and shares its table of tokens
    words: WordHeadSpec | None = None

    @property
    def pooled_width(self) -> int:
        return self.encoder.width * (1 + (self.pooling == "first_and_mean"))

    @property
    def feature_width(self) -> int:
        """Of what the head reads."""
        pooled = self.projection or self.pooled_width
        return 3 * pooled + 1 if self.pairs == "apart" else pooled

    @property
    def writer(self) -> EncoderSpec:
        """The stack that `words` reads."""
        return self.decoder or self.encoder

    @property
    def generates(self) -> bool:
        return self.words is not None and self.writer.causal

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        encoder, decoder, words = self.encoder, self.decoder, self.words
        if (self.pairs == "apart" or self.projection) and self.pooling is None:
            raise ValueError("texts that are read apart or projected must be pooled")
        if encoder.image and (words or self.pooling is None or self.pairs == "apart"):
            raise ValueError("a model of images gives one vector for each")
        if self.pooling == "first" and encoder.causal:
            raise ValueError("the first token of a causal model sees no other, so cannot be pooled")
        if decoder and not (decoder.causal and words):
            raise ValueError("a decoder must be causal, and needs a head for words")
        shared = ("vocab_size", "width", "width_of_tables")
        if decoder and any(getattr(decoder, name) != getattr(encoder, name) for name in shared):
            raise ValueError("a decoder must have its encoder's width and vocabulary")
        if words and not words.activation and encoder.width_of_tables != encoder.width:
            raise ValueError("with narrower embeddings, the head for words needs a hidden layer")
        return self
