"""One vector for each text, for the audit."""

from collections.abc import Sequence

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
from headwise.runtime.running import run_all
from headwise.spec.settings import Settings

_CHARACTERS_AT_ONCE = 200_000


def embedder(base: Base, settings: Settings, device: torch.device) -> Embed:
    """Of the frozen base."""
    return embedder_of(base.with_head(1, settings).to(device), base.tokenizer, settings)


def embedder_of(model: Encoder, tokenizer: Tokenizer, settings: Settings) -> Embed:
    runner = TorchRunner(model, training_dtype(model.device, settings.mixed_precision), "features")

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
