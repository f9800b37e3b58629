"""How a model's output is searched for. These fields are the flags and the Python keywords."""

from dataclasses import dataclass

from headwise.spec.settings import knob

SEARCH = "Search"


@dataclass(frozen=True)
class Search:
    """None leaves it to the model."""

    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    prefix: str | None = knob(None, SEARCH, "Text to put before each input, as T5 needs.")
    max_new_tokens: int | None = knob(None, SEARCH, "Most tokens to write.", ge=1, le=100_000)
    min_new_tokens: int | None = knob(None, SEARCH, "Tokens before it may stop.", ge=0, le=100_000)
    beams: int | None = knob(None, SEARCH, "Outputs kept at each step; 1 is greedy.", ge=1, le=32)
    length_penalty: float | None = knob(None, SEARCH, "Higher favours longer.", ge=-10, le=10)
    no_repeat: int | None = knob(None, SEARCH, "Never repeat this many tokens in a row.", ge=0)
    temperature: float | None = knob(None, SEARCH, "Sample at this; 0 does not.", ge=0, le=100)
    top_k: int | None = knob(None, SEARCH, "Sample from this many best tokens.", ge=1)
    top_p: float | None = knob(None, SEARCH, "Sample from this share of probability.", gt=0, le=1)
    seed: int | None = knob(None, SEARCH, "Makes sampling repeatable.", ge=0, lt=2**64)
