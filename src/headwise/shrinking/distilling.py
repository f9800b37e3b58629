"""Trains a student to give a teacher's outputs. It needs texts, and no labels."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from headwise import console
from headwise.data.batching import within_budget
from headwise.data.examples import Rows
from headwise.data.tokens import Runs, Windows
from headwise.metrics.calibration import Floats
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner, run_windows
from headwise.runtime.folder import Card
from headwise.runtime.running import Runner, run_all
from headwise.spec.settings import Revision, Settings
from headwise.tasks.objectives import OBJECTIVES
from headwise.training import defaults
from headwise.training.adapters import adapted
from headwise.training.loop import Loop, row_order
from headwise.training.memory import fit_to_memory
from headwise.training.pacing import Pacer

_PASSES = 4
_TOKENS_AT_ONCE = 8192
_MOST_OUTPUT_BYTES = 1 << 30


@dataclass(frozen=True)
class Lessons:
    """Windows, with the teacher's logits and perhaps its features after them."""

    windows: Windows
    outputs: Floats
    card: Card

    @classmethod
    def of(cls, teacher: Runner, card: Card, windows: Windows, deadline: float) -> Self:
        """Of as many of the first `windows` as there is time for."""
        every, parts, done, size = np.arange(len(windows.lengths)), [], 0, 0
        with console.progress("Asking the original") as advance:
            for rows in within_budget(every, windows.lengths, _TOKENS_AT_ONCE):
                parts.append(run_all(teacher, windows.windows(rows)))
                done, size = done + len(rows), size + parts[-1].nbytes
                advance(done, len(every), "")
                if time.monotonic() > deadline or size > _MOST_OUTPUT_BYTES:
                    break
        return cls(windows.windows(every[:done]), np.concatenate(parts), card)

    def first(self, tokens: int) -> Rows:
        """The first windows, with about that many tokens."""
        count = int(np.searchsorted(self.windows.lengths.cumsum(), tokens)) + 1
        return np.arange(len(self.windows.lengths))[:count]

    def output_counts(self) -> Rows:
        lengths = self.windows.lengths
        return lengths if self.card.task == "tag" else np.ones_like(lengths)


class _Imitation:
    def __init__(self, model: Encoder, lessons: Lessons, with_features: bool) -> None:
        assert model.spec.head
        self.model, self._lessons, self._logits = model, lessons, model.spec.head.outputs
        self.lengths = lessons.windows.lengths
        self.row_numbers = np.arange(1, len(self.lengths) + 1)
        self.validation_tokens, self.longest_window = 0, int(self.lengths.max())
        self._runs = Runs(lessons.output_counts())
        features = lessons.outputs[:5000, self._logits :]
        self._spread = float(features.var(axis=0).sum()) if with_features else 0.0

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        lessons, count = self._lessons, self._logits
        wanted = "both" if self._spread else "logits"
        ours = run_windows(self.model, lessons.windows.windows(rows), wanted)  # type: ignore[arg-type]
        theirs = torch.from_numpy(lessons.outputs[self._runs.places(rows)]).to(ours)
        logits = (z[:, :count] / lessons.card.calibration.temperature for z in (ours, theirs))
        loss = OBJECTIVES[lessons.card.task].imitation(*logits).sum()
        if self._spread:
            loss = loss + (ours[:, count:] - theirs[:, count:]).square().sum() / self._spread
        return loss

    def loss_count(self, rows: Rows) -> float:
        return float(self._runs.sizes[rows].sum())

    def validate(self) -> None:
        return None


def fit_head(student: Encoder, lessons: Lessons, dtype: torch.dtype) -> None:
    """By ridge regression from its frozen features to the teacher's logits."""
    assert student.spec.head
    rows = lessons.first(20_000)
    x = run_all(TorchRunner(student, dtype, "features"), lessons.windows.windows(rows))
    y = lessons.outputs[: len(x), : student.spec.head.outputs]
    centred = (x - x.mean(axis=0)).astype(np.float64)
    gram = centred.T @ centred
    ridge = 0.3 * gram.diagonal().mean() * np.eye(len(gram))
    weight = np.linalg.solve(gram + ridge, centred.T @ y)
    head = {"out.weight": weight.T, "out.bias": y.mean(axis=0) - x.mean(axis=0) @ weight}
    student.head.load_state_dict({name: torch.from_numpy(a) for name, a in head.items()})


def distil(
    student: Encoder,
    lessons: Lessons,
    with_features: bool,
    settings: Settings,
    dtype: torch.dtype,
    deadline: float,
) -> None:
    """`with_features`, it also imitates the teacher's features, which carry more than logits."""
    task = _Imitation(student, lessons, with_features)
    settings = defaults.resolved(settings, student.spec.encoder, task.lengths)
    assert settings.learning_rate
    steps = _PASSES * row_order(task.lengths, settings).steps_per_epoch
    with adapted(student, settings, lessons.windows.ids):
        budget = fit_to_memory(student, settings, task.longest_window, dtype)
        pacer = Pacer([Revision(0, steps, budget)], deadline)
        Loop(task, settings, settings.learning_rate, dtype, pacer).run("Distilling")
