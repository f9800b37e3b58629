"""One vector for each text, for the audit and for topics."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from headwise import console
from headwise.auditing.findings import Embed
from headwise.data.batching import within_budget
from headwise.data.pictures import sizes_of
from headwise.data.texts import Pair, pair
from headwise.data.tokenizing import Tokenizer
from headwise.metrics.calibration import Floats
from headwise.models.device import training_dtype
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner
from headwise.recipe.bases import Base
from headwise.runtime.running import Runner, run_all
from headwise.spec.settings import Settings

_CHARACTERS_AT_ONCE = 200_000
# Characters times the squared width, past which int8 repays the making of its graph.
_WORTH_INT8 = {torch.float32: 1e11, torch.bfloat16: 5e11}


def embedder(base: Base, settings: Settings, device: torch.device) -> Embed:
    """Of the frozen base."""
    return embedder_of(base.with_head(1, settings).to(device), base.tokenizer, settings)


def fastest_embedder(
    base: Base, texts: Sequence[str], settings: Settings, device: torch.device, scratch: Path
) -> Embed:
    """The same, in int8 where there is enough of `texts` for that to be quicker."""
    most = 4 * base.tokenizer.framing.max_length if settings.truncate else None
    work = int(sizes_of(texts).clip(0, most).sum()) * base.spec.encoder.width**2
    free = device.type == "cpu" and settings.mixed_precision == "auto"
    if not free or work < _WORTH_INT8[training_dtype(device)]:
        return embedder(base, settings, device)
    from headwise.shrinking.candidates import Graph  # the exporter takes a second to import

    console.say("Making an int8 copy of the base, which reads this much text faster.")
    graph = Graph.of(model := base.with_head(1, settings), base.tokenizer, scratch / "int8")
    return embedder_of(model, base.tokenizer, settings, graph.runner("features", settings.threads))


def embedder_of(
    model: Encoder, tokenizer: Tokenizer, settings: Settings, given: Runner | None = None
) -> Embed:
    dtype = training_dtype(model.device, settings.mixed_precision)
    runner = given or TorchRunner(model, dtype, "features")

    def embed(texts: Sequence[str]) -> Floats:
        if model.spec.pairs == "apart":
            texts = [text if isinstance(text, Pair) else pair(text, text) for text in texts]
        parts, sizes = [], sizes_of(texts)
        with console.progress(f"Reading the {'images' if tokenizer.image else 'texts'}") as advance:
            for rows in within_budget(np.arange(len(texts)), sizes, _CHARACTERS_AT_ONCE):
                tokens = tokenizer.encode(texts[rows[0] : rows[-1] + 1])
                parts.append(tokens.window_runs.means(run_all(runner, tokens)))
                advance(int(rows[-1]) + 1, len(texts), "")
        return np.concatenate(parts)

    return embed
