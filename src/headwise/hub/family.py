"""What it takes to describe one Hugging Face family."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from headwise.errors import InputError
from headwise.spec.model import EncoderSpec, HeadSpec, ModelSpec, WordHeadSpec

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "linear": "linear",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}


def their_activation(ours: str) -> str:
    return next(theirs for theirs, name in _ACTIVATIONS.items() if name == ours)


def block(layer: str, stack: str = "stack", **modules: str) -> dict[str, str]:
    """Table rows for one block. In a keyword, "__" stands for a dot."""
    rows = {}
    for ours, theirs in modules.items():
        key = ours.replace("__", ".").replace("_gated", " gated")
        rows[f"{stack}.blocks.{{n}}.{key}"] = " ".join(f"{layer}.{name}" for name in theirs.split())
    return rows


@dataclass(frozen=True)
class Config:
    """A `config.json` whose every complaint names the key."""

    source: str
    values: Mapping[str, Any]

    def __getitem__(self, key: str) -> Any:
        if self.values.get(key) is None:
            raise InputError(f"{self.source}: config.json lacks {key!r}.")
        return self.values[key]

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.values.get(key) is None else self.values[key]

    def unsupported(self, key: str) -> InputError:
        return InputError(f"{self.source}: {key} = {self.values[key]!r} is not supported.")

    def choice(self, key: str, choices: Mapping[str, Any], default: str) -> Any:
        value = self.get(key, default)
        if not isinstance(value, str) or value not in choices:
            raise self.unsupported(key)
        return choices[value]

    def activation(self, key: str) -> Any:
        return self.choice(key, _ACTIVATIONS, "gelu")


@dataclass(frozen=True)
class Family:
    """Module tables go from our name to theirs, with `{n}` for a layer's number. Several of
    theirs, separated by spaces, are joined along the output dimension. Where a gated layer has
    other names, its key ends in " gated"."""

    classes: str  # how the names of transformers' classes begin
    prefix: str  # before the backbone's tensors, in a checkpoint that has a head
    fields: Mapping[str, str]  # our EncoderSpec field: their config key
    derived: Callable[[Config], dict[str, Any]]  # the fields that are more than a renaming
    written: Callable[[EncoderSpec], dict[str, Any]]  # the reverse: config values for those
    modules: Mapping[str, str]
    head: Callable[[Config], dict[str, Any]]  # HeadSpec fields, and "pooling"
    head_modules: Mapping[str, str]
    unused: str  # a pattern for the tensors of pretraining heads, and for stored constants
    required: Mapping[str, Any] = field(default_factory=dict)  # config values with no variant here
    tagger_has_hidden: bool = False  # whether its head for tokens is that for texts, or linear
    words: Callable[[Config], WordHeadSpec] = lambda config: WordHeadSpec()
    words_class: str = "ForMaskedLM"  # how the name of the class with that head ends
    decoder: Callable[[Config], dict[str, Any]] | None = None  # where it differs from the encoder
    written_whole: Callable[[ModelSpec], dict[str, Any]] = lambda spec: {}  # for those two
    tensors: Mapping[str, str] = field(default_factory=dict)  # whose names do not follow a module's
    transposed: str = "(?!)"  # a pattern for our tensors that they store the other way round
    squeezed: str = "(?!)"  # and for those that they store without our leading axes of one
    renamed: Callable[[str, EncoderSpec], str] = lambda name, spec: name  # after the tables
    reads_images: bool = False

    def encoder(self, config: Config) -> EncoderSpec:
        sizes = {ours: config[theirs] for ours, theirs in self.fields.items()}
        return EncoderSpec(**sizes, **self.derived(config))

    def with_words(self, config: Config) -> ModelSpec:
        encoder, decoder = self.encoder(config), None
        if self.decoder:
            decoder = EncoderSpec.model_validate(
                encoder.model_dump() | {"causal": True} | self.decoder(config)
            )
        return ModelSpec(encoder=encoder, decoder=decoder, words=self.words(config))

    def head_spec(self, config: Config, outputs: int, tagger: bool) -> dict[str, Any]:
        """ModelSpec's `pooling` and `head`."""
        head = self.head(config) if self.tagger_has_hidden or not tagger else {}
        pooling = head.pop("pooling", None)
        return {"pooling": None if tagger else pooling, "head": HeadSpec(outputs=outputs, **head)}

    def their_names(self, ours: str, spec: ModelSpec) -> list[str]:
        """The tensors, without the prefix, that make up one of our parameters."""
        if ours in self.tensors:
            return [self.tensors[ours]]
        tagger, gated = spec.pooling is None, spec.encoder.gated
        module, _, kind = ours.rpartition(".")
        layer = re.search(r"\d+", module)
        head = {**self.head_modules, **({"head.out": "classifier"} if tagger else {})}
        table, key = {**self.modules, **head}, re.sub(r"\d+", "{n}", module)
        template = table.get(f"{key} gated" if gated else key) or table[key]
        names = template.format(n=layer and layer[0]).split()
        return [self.renamed(f"{name}.{kind}", spec.encoder) for name in names]
