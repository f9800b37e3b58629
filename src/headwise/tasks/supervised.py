"""Learning from labelled texts, whatever the kind of label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from headwise import nn
from headwise.data.batching import within_budget
from headwise.data.examples import Examples, Rows
from headwise.data.patching import decode_ahead
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Tokens
from headwise.metrics.calibration import Floats
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner, pool_windows, run_windows
from headwise.runtime.codecs.base import Codec, Targets
from headwise.tasks.objectives import Objective
from headwise.training import ranks
from headwise.training.task import Validation


@dataclass(frozen=True)
class Encoded:
    examples: Examples
    tokens: Tokens
    targets: Targets

    @classmethod
    def of(cls, examples: Examples, tokenizer: Tokenizer, codec: Codec) -> Self:
        return cls(examples, tokenizer.encode(examples.texts), codec.targets(examples))

    def __len__(self) -> int:
        return len(self.examples)

    def targets_of(self, rows: Rows) -> Targets:
        return self.targets[self.tokens.unit_runs.places(rows)]

    def take(self, rows: Rows) -> "Encoded":
        return Encoded(self.examples.take(rows), self.tokens.take(rows), self.targets_of(rows))


class Supervised:
    def __init__(
        self,
        model: Encoder,
        codec: Codec,
        objective: Objective,
        sides: tuple[Encoded, Encoded | None],
        label_smoothing: float,
        augment: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._augment = augment
        self.model, self._codec, self._objective = model, codec, objective
        self._train, self._validation = train, validation = sides
        self.lengths, self.row_numbers = train.tokens.text_lengths, train.examples.numbers
        self.longest_window = int(train.tokens.lengths.max())
        self.validation_tokens = len(validation.tokens.ids) if validation else 0
        self._smoothing = label_smoothing
        self.best: tuple[float, Floats] | None = None  # the lowest error yet, and its logits

    def logits(self, tokens: Tokens) -> Floats:
        return self._codec.logits(ranks.run_all(TorchRunner(self.model), tokens), tokens)

    def prepare(self, rows: Rows) -> None:
        if (image := self.model.spec.encoder.image) and len(rows):
            decode_ahead(self._train.tokens.take(rows), image)

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        tokens, targets = self._train.tokens.take(rows), self._train.targets_of(rows)
        every = np.arange(len(tokens.lengths))
        *earlier, last = map(tokens.windows, within_budget(every, tokens.lengths, token_budget))
        # Of a document past the budget, only outputs are kept; the backward pass reads it again.
        parts = [checkpoint(run_windows, self.model, part, use_reentrant=False) for part in earlier]
        outputs = torch.cat([*parts, run_windows(self.model, last, augment=self._augment)])
        if tokens.anchors is None:
            logits = pool_windows(outputs, tokens.window_counts, self._codec.card.window_sharpness)
        else:
            places, anchored = tokens.anchor_places()
            logits, targets = outputs[nn.sent(places[anchored], outputs.device)], targets[anchored]
        weights = nn.sent(self._objective.weights(targets), logits.device)
        return (self._objective.losses(logits, targets, self._smoothing) * weights).sum()

    def loss_count(self, rows: Rows) -> float:
        return float(self._objective.weights(self._train.targets_of(rows)).sum())

    def validate(self) -> Validation | None:
        if self._validation is None:
            return None
        examples, logits = self._validation.examples, self.logits(self._validation.tokens)
        error = self._codec.error(logits, self._validation.targets, self._objective.class_weights)
        if not np.isfinite(error):
            return Validation(error, {})
        if self.best is None or error < self.best[0]:
            self.best = error, logits
        codec = self._codec.calibrated(logits, examples, "validation")
        metrics = codec.metrics(examples.labels, codec.answers(logits, examples.texts))
        return Validation(error, {codec.headline: metrics[codec.headline]})
