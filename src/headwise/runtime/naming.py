"""Classes told from their names alone, by the nearness of vectors."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from headwise.data.matches import captioned
from headwise.data.tokens import Windows
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.metrics.retrieval import unit
from headwise.runtime.running import Runner

Labels = str | Sequence[str] | Mapping[str, str]


def _divided(labels: str) -> list[str]:
    if re.search("[;；]", labels):
        return re.split("[;；]", labels)
    items = re.split("[,，、]", labels)
    if len({"=" in item for item in items if item.strip()}) > 1:
        raise InputError(
            "In --labels, a comma may end a description or belong to it. Put ; between the labels."
        )
    return items


def described(labels: Labels, template: str) -> dict[str, str]:
    """Each label with the text that stands for it. `name=text` gives one its own."""
    if isinstance(labels, Mapping):
        entries = [(str(name), text) for name, text in labels.items()]
    else:
        items = _divided(labels) if isinstance(labels, str) else map(str, labels)
        parts = [item.partition("=") for item in items if item.strip()]
        entries = [(name.strip(), text.strip()) for name, _, text in parts]
    if repeated := [name for name, count in Counter(n for n, _ in entries).items() if count > 1]:
        raise InputError(f"--labels has {listing(repeated)} more than once.")
    if len(entries) < 2 or not all(name for name, _ in entries):
        raise InputError("--labels needs two names or more, with commas between them.")
    return {name: text or captioned(name, template) for name, text in entries}


class ByNames:
    """A runner of vectors, whose logits become their scaled cosines with those of `names`."""

    def __init__(self, runner: Runner, names: Floats, scale: float) -> None:
        self._runner, self._names = runner, scale * unit(names).T
        self.token_budget, self.workers = runner.token_budget, runner.workers
        self.weight_bytes, self.image = runner.weight_bytes, getattr(runner, "image", None)

    def __call__(self, batch: Windows, alone: bool = True) -> Floats:
        features = self._runner(batch, alone)
        # Not through BLAS, whose idle threads would spin against the model's.
        return np.hstack([np.einsum("rw,wn->rn", unit(features), self._names), features])
