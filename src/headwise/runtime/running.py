"""Whatever runs a model, and batches for it."""

from typing import Protocol

import numpy as np

from headwise import console
from headwise.data.batching import evenly
from headwise.data.tokens import Runs, Tokens, Windows
from headwise.metrics.calibration import Floats


class Runner(Protocol):
    """Arrays in, arrays out: a row for each window or, from a tagger, for each token."""

    token_budget: int
    weight_bytes: int

    def __call__(self, batch: Windows) -> Floats: ...


def run_all(runner: Runner, tokens: Tokens) -> Floats:
    """The outputs for one or more texts, in their order."""
    batches = evenly(tokens.lengths, runner.token_budget)
    outputs = np.concatenate([runner(tokens.windows(chosen)) for chosen in batches])
    order = np.concatenate(batches)
    back = np.argsort(order)
    return outputs[back if tokens.anchors is None else Runs(tokens.lengths[order]).places(back)]


def warn_of_cuts(cut: int, rows: int, max_length: int) -> None:
    if cut:
        console.warn(
            f"{cut:,} of {console.plural(rows, 'text')} ran past {max_length:,} tokens; "
            "with --truncate, the model reads only that many from the start of each."
        )
