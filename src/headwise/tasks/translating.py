"""Learning to write each source's target."""

import math

import numpy as np
import torch
from torch import Tensor

from headwise.data.batching import by_length
from headwise.data.examples import Rows
from headwise.data.tokens import Windows
from headwise.models.language import LanguageModel
from headwise.models.runner import best_token_budget, pack, with_spare_rows
from headwise.training import ranks
from headwise.training.task import Validation

Pairs = tuple[Windows, Windows]


def shifted(targets: Windows, start: int) -> np.ndarray:
    """What the decoder reads: at each place, the token before the one to write."""
    ids = np.roll(targets.ids, 1)
    ids[targets.token_runs.starts] = start
    return ids


def writing_loss(model: LanguageModel, pairs: Pairs, start: int, smoothing: float = 0.0) -> Tensor:
    sources, targets = pairs
    room = np.maximum(sources.lengths, targets.lengths)
    read = model.read(*pack(sources.ids, sources.lengths, model.device, room))
    ids, layout = pack(shifted(targets, start), targets.lengths, model.device, room)
    wanted = with_spare_rows(targets.ids, layout, -1)
    return model.words.loss_sum(model.written(ids, layout, read), wanted, smoothing)


def by_loss(loss: float) -> Validation:
    return Validation(loss, {"perplexity": math.exp(min(loss, 50))})


class Translating:
    def __init__(
        self,
        model: LanguageModel,
        sides: tuple[Pairs, Pairs],
        row_numbers: Rows,
        start: int,
        smoothing: float,
    ) -> None:
        self.model, self.row_numbers, self._start, self._smoothing = (
            model,
            row_numbers,
            start,
            smoothing,
        )
        self._train, self._validation = sides
        self.lengths = self._train[0].lengths + self._train[1].lengths
        self.longest_window = int(self.lengths.max())
        self.validation_tokens = sum(len(side.ids) for side in self._validation)

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        return writing_loss(self.model, _taken(self._train, rows), self._start, self._smoothing)

    def loss_count(self, rows: Rows) -> float:
        return float(self._train[1].lengths[rows].sum())

    @torch.inference_mode()
    def validate(self) -> Validation:
        model, (sources, targets) = self.model.eval(), self._validation
        lengths, budget = sources.lengths + targets.lengths, 2 * best_token_budget(model.device)
        own = sum(
            float(writing_loss(model, _taken(self._validation, rows), self._start))
            for rows in ranks.in_turn([*by_length(np.arange(len(lengths)), lengths, budget)])
        )
        return by_loss(sum(ranks.gathered(own)) / len(targets.ids))


def _taken(pairs: Pairs, rows: Rows) -> Pairs:
    return pairs[0].windows(rows), pairs[1].windows(rows)
