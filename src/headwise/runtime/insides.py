"""What an explanation asks of a model that torch runs, in plain arrays."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from headwise.data.examples import Rows
from headwise.data.tokens import Tokens, Windows
from headwise.metrics.calibration import Floats
from headwise.spec.model import ModelSpec

# What a token's gate does: scale its vector, move it from padding's, or make it count less.
Gating = Literal["scale", "path", "presence"]


class Target(NamedTuple):
    """A number to explain: the sum, over some rows of the calibrated logits, of one output less
    its rival. Against the "others" that is log-odds, and against "all" a log-probability."""

    rows: Rows
    outputs: Rows
    rival: int | Literal["others", "all"] | None

    def value(self, logits: Any, backend: Any = np) -> Any:
        """`backend` is NumPy or torch, whichever `logits` belong to."""
        own, rows = logits[self.rows, self.outputs], logits[self.rows]
        if not isinstance(self.rival, str):
            return (own if self.rival is None else own - rows[:, self.rival]).sum()
        if self.rival == "others":  # indexing has made a copy
            rows[np.arange(len(self.rows)), self.outputs] = -np.inf
        top = backend.amax(rows, 1)
        return (own - top - backend.log(backend.exp(rows - top[:, None]).sum(1))).sum()


class Question(NamedTuple):
    """About one row. `written` is what a translator's decoder is given."""

    targets: Sequence[Target]
    written: Sequence[int] | None = None


class Insides(Protocol):
    spec: ModelSpec
    has_weights: bool  # whether each layer has one matrix of attention over the whole input

    def slopes(
        self, variants: Tokens, questions: Sequence[Question], gating: Gating, gates: Floats
    ) -> tuple[Floats, Floats]:
        """The targets of each variant's question, `[variants, targets]`, and their derivatives by
        the gate of each token, `[targets, tokens]`. An image has a gate for each pixel. Only
        texts that are pooled may be variants of different rows."""

    def rollout(self, tokens: Tokens, question: Question, by_gradient: bool) -> Floats:
        """`[targets, tokens]`."""

    def attention(self, windows: Windows) -> Iterator[Floats]:
        """For each window's first sequence, `[layers, heads, queries, keys]`."""

    def head_importance(self, windows: Windows) -> tuple[Floats, Floats]:
        """`[layers, heads]`: how far the logits move when a head is held at its mean, and the
        estimate of that by which `shrink` prunes."""
