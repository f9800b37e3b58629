"""Whether a model still gives a sentence and its translation nearly the same vector.

That is what lets a head that learned from one language answer in another.
"""

from typing import Any

import numpy as np
import torch

from headwise.data.everyday import everyday_sentences
from headwise.data.texts import pair
from headwise.errors import InputError
from headwise.metrics.retrieval import unit
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner
from headwise.recipe.bases import MULTILINGUAL, Base
from headwise.runtime.running import run_all
from headwise.sources import SavedModel
from headwise.spec.settings import Settings
from headwise.training import ranks

MOST_LOST = 0.03
_MANY_LANGUAGES = 100_000  # tokens; vocabularies for one language have half as many
_SHARES = (0.75, 0.5, 0.25, 0.0)


def _is_multilingual(base: Base) -> bool:
    return base.source is not None and base.spec.encoder.vocab_size >= _MANY_LANGUAGES


def is_guarded(base: Base, settings: Settings) -> bool:
    if settings.keep_alignment and (base.source is None or base.tokenizer.image):
        raise InputError("--keep-alignment is for a base that reads text in several languages.")
    if settings.keep_alignment is not None:
        return settings.keep_alignment
    if isinstance(base.source, SavedModel) and base.source.manifest.columns:
        return base.source.manifest.keeps_alignment
    # Named, since a base that was chosen for the data's own language need not serve another.
    return settings.base == "multilingual" or settings.base in MULTILINGUAL[:2]


def alignment_of(model: Encoder, base: Base) -> dict[str, float]:
    """For each language, 1 less the squared distance from an English sentence to its translation,
    as a share of that to the other sentences. 1 is perfect, and 0 is no alignment."""
    languages = everyday_sentences()
    texts = [text for each in languages.values() for text in each]
    apart = model.spec.pairs == "apart"
    tokens = base.tokenizer.encode([pair(text, text) for text in texts] if apart else texts)
    vectors = tokens.output_runs.means(run_all(TorchRunner(model, outputs="features"), tokens))
    vectors = vectors[:, -model.spec.pooled_width :]
    english, *others = np.split(unit(vectors).astype(np.float64), len(languages))
    found = {}
    for name, theirs in zip([*languages][1:], others, strict=True):
        distances = 2 - 2 * english @ theirs.T
        unrelated = distances[~np.eye(len(distances), dtype=bool)].mean()
        found[name] = float(1 - distances.diagonal().mean() / max(unrelated, 1e-12))
    return found


class Watch:
    """Measures a model now, and again after it has been fine-tuned."""

    def __init__(self, model: Encoder, base: Base, guards: bool) -> None:
        self._model, self._base, self._guards, self.kept = model, base, guards, 1.0
        self._before = alignment_of(model, base)

    def pull_back(self, start: dict[str, torch.Tensor]) -> float:
        """Moves the weights towards `start` until little is lost. Returns the share kept."""
        least = np.mean([*self._before.values()]) - MOST_LOST
        for share in _SHARES:
            now = np.mean([*alignment_of(self._model, self._base).values()])
            if ranks.agreed(bool(now >= least)):
                break
            self._keep(start, share)
        return self.kept

    def undo(self, start: dict[str, torch.Tensor]) -> None:
        self._keep(start, 0.0)

    @torch.no_grad()
    def _keep(self, start: dict[str, torch.Tensor], share: float) -> None:
        for name, weight in start.items():
            self._model.get_parameter(name).lerp_(weight, 1 - share / self.kept if share else 1.0)
        self.kept = share

    def outcome(self) -> dict[str, Any]:
        after = alignment_of(self._model, self._base)
        return {
            "before": float(np.mean([*self._before.values()])),
            "after": float(np.mean([*after.values()])),
            "languages": {name: [self._before[name], after[name]] for name in after},
            "guarded": self._guards,
            "fine_tuning_kept": self.kept,
        }


def watch(model: Encoder, base: Base, guards: bool, reported: bool) -> Watch | None:
    return Watch(model, base, guards) if guards or (reported and _is_multilingual(base)) else None
