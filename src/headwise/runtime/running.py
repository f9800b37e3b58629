"""Whatever runs a model, and batches for it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, Protocol

import numpy as np

from headwise import console
from headwise.data.batching import evenly
from headwise.data.examples import Rows
from headwise.data.patching import decode_ahead
from headwise.data.tokens import Runs, Windows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime.folder import Card
from headwise.spec.images import ImageSpec
from headwise.spec.model import ModelSpec

Outputs = Literal["logits", "features", "both"]  # "both" has the logits first


class Runner(Protocol):
    """Arrays in, arrays out: a row for each window or, from a tagger, for each token."""

    token_budget: int
    weight_bytes: int
    workers: int  # how many batches it should be given at once

    def __call__(self, batch: Windows, alone: bool = True) -> Floats:
        """`alone` is false while other batches run beside this one."""


def outputs_for(card: Card) -> Outputs:
    """Features are needed for a vector of each text, and to tell how unfamiliar it is."""
    return "features" if card.only_embeds else "logits" if card.task == "tag" else "both"


def sequences(batch: Windows, spec: ModelSpec) -> tuple[Rows, Rows | None]:
    """The length of each sequence that the encoder reads, and each token's type if not all 0."""
    halves = np.stack([batch.firsts, batch.lengths - batch.firsts], axis=1).ravel()
    if spec.pairs == "apart":
        return halves, None
    typed = spec.encoder.token_types > 1 and halves[1::2].any()
    return batch.lengths, np.repeat(np.arange(len(halves)) % 2, halves) if typed else None


def _each_in_time(batches: Iterator[Windows], image: ImageSpec | None) -> Iterator[Windows]:
    """While one batch runs, the next one's images are decoded."""
    current = next(batches)
    decode_ahead(current, image)
    for following in batches:
        decode_ahead(following, image)
        yield current
        current = following
    yield current


def run_all(runner: Runner, tokens: Windows) -> Floats:
    """The outputs for one or more windows, in their order."""
    batches = evenly(tokens.lengths, runner.token_budget, runner.workers)
    windows = _each_in_time(map(tokens.windows, batches), getattr(runner, "image", None))
    if runner.workers > 1 and len(batches) >= runner.workers:
        with ThreadPoolExecutor(runner.workers) as pool:
            every = map(tokens.windows, batches)  # one decodes while another computes
            outputs = np.concatenate(list(pool.map(partial(runner, alone=False), every)))
    else:
        outputs = np.concatenate(list(map(runner, windows)))
    return in_order(outputs, np.concatenate(batches), tokens)


def in_order(outputs: Floats, order: Rows, tokens: Windows) -> Floats:
    """`outputs` are those of the windows in `order`."""
    back = np.argsort(order)
    return outputs[back if len(outputs) == len(back) else Runs(tokens.lengths[order]).places(back)]


def check_finite(outputs: Floats) -> Floats:
    if not np.isfinite(outputs).all():
        raise InputError("The model gave a score that is not a number: its weights are damaged.")
    return outputs


def warn_of_cuts(cut: int, rows: int, max_length: int) -> None:
    if cut:
        console.warn(
            f"{cut:,} of {console.plural(rows, 'text')} ran past {max_length:,} tokens; "
            "with --truncate, the model reads only that many from the start of each."
        )
