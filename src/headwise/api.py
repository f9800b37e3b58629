"""The Python interface. Heavy imports wait until a function is called."""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwise import console
from headwise.errors import InputError

if TYPE_CHECKING:
    from headwise.runtime.predictor import Predictor

PathLike = str | os.PathLike[str]


def train(
    data: Any,
    out: PathLike | None = None,
    *,
    validation: Any = None,
    test: Any = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> "Predictor":
    """Train a classifier, save it in the folder `out` if given, and return it.

    `data`, `validation` and `test` are each a path, a list of paths, a DataFrame, an Arrow table,
    a dict of columns, or a list of (text, label) pairs or of dicts. `settings` are the flags of
    `headwise train`, such as `effort="quick"`. The model's `report` holds its score.
    """
    started = time.monotonic()
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(
            "The second argument is the model's folder. "
            'Pass texts and labels together, as {"text": X, "label": y}.'
        )
    from headwise.spec.config import gather, validated

    given = gather(None if config is None else Path(config), settings)
    validated(given)  # a slip should not wait for torch
    from headwise.recipe.job import train_classifier

    with console.quietly(quiet), ExitStack() as stack:
        if out is None:
            out = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        return train_classifier(
            (data, validation, test),
            Path(out).expanduser(),
            given,
            resume=resume,
            overwrite=overwrite,
            started=started,
        )


def load(model: PathLike, *, device: str = "auto", threads: int | None = None) -> "Predictor":
    """Open a headwise folder, a Hugging Face folder or a hub name."""
    from headwise.loading import load_predictor

    return load_predictor(os.fspath(model), device, threads)
