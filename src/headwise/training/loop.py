"""The training loop, for every task."""

import math
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from headwise import console, nn
from headwise.data.batching import RowOrder, by_length
from headwise.data.examples import Rows
from headwise.errors import InputError, listing
from headwise.models.device import autocast
from headwise.spec.settings import Revision, Settings
from headwise.training.checkpoints import Checkpoints, Sections, deferred_interrupt
from headwise.training.optimizer import Optimizer
from headwise.training.pacing import Pacer
from headwise.training.schedules import rate_factor

_FAILURES_BEFORE_ROLLBACK = 3
_MOST_ROLLBACKS = 5
_PATIENCE = 3
_MOST_AVERAGED = 20
_CURVE_POINTS = 40
_RATE_AFTER_ROLLBACK = 0.25
_FP16_LOSS_SCALE = 1024.0


@dataclass(frozen=True)
class Validation:
    error: float  # decides which weights are kept; lower is better
    metrics: dict[str, float]

    def __str__(self) -> str:
        shown = [f"{name} {value:.3f}" for name, value in self.metrics.items()]
        return ", ".join(shown if "loss" in self.metrics else [*shown, f"error {self.error:.4f}"])


class Task(Protocol):
    """What the loop is given. Rows are positions in `lengths`. It may also have
    `prepare(rows)`, which is told of rows before they are needed."""

    model: Any  # the torch module that trains
    lengths: Rows  # tokens in each training row
    row_numbers: Rows  # how the user knows each row
    validation_tokens: int
    longest_window: int  # the least that must go through the model at once

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        """The budget matters only for a row that exceeds it alone."""

    def loss_count(self, rows: Rows) -> float:
        """What the summed loss of a whole batch is divided by."""

    def validate(self) -> Validation | None: ...


@dataclass
class State:
    """With the tensors, all that a resumed run needs. Randomness follows from seed and step."""

    step: int = 0
    progress: float = 0.0
    recent_loss: float | None = None
    rate_scale: float = 1.0
    loss_scale: float = 1.0
    skipped_steps: int = 0
    failures_in_a_row: int = 0
    rollbacks: int = 0
    best_error: float = math.inf
    best_step: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
    lowest_error: float = math.inf
    validations_without_gain: int = 0
    stopped: bool = False
    averaged: int = 0  # checkpoints in the mean
    kept_average: bool = False
    rows_seen: int = 0
    step_seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # of each step that was applied
    history: list[dict[str, Any]] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        """For the report."""
        losses = np.array(self.losses)
        stretches = [at for at in np.array_split(np.arange(len(losses)), _CURVE_POINTS) if len(at)]
        return {
            "steps": self.step,
            "best_step": self.best_step if self.history else self.step,
            "skipped_steps": self.skipped_steps,
            "rollbacks": self.rollbacks,
            "rows_per_second": self.rows_seen / self.step_seconds if self.step else None,
            "history": self.history,
            "losses": [[int(at[-1]) + 1, round(float(losses[at].mean()), 5)] for at in stretches],
        }


def row_order(lengths: Rows, settings: Settings) -> RowOrder:
    return RowOrder(lengths, settings.batch_size, settings.batch_tokens, settings.seed)


class Loop:
    def __init__(
        self,
        task: Task,
        settings: Settings,
        peak_rate: float,
        dtype: torch.dtype,
        pacer: Pacer,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.task, self.settings, self.pacer = task, settings, pacer
        self.state = State(loss_scale=_FP16_LOSS_SCALE if dtype == torch.float16 else 1.0)
        self._peak_rate, self._dtype, self._checkpoints = peak_rate, dtype, checkpoints
        self._optimizer = Optimizer(task.model, settings, dtype)
        self._has_experts = any(isinstance(m, nn.SwitchFeedForward) for m in task.model.modules())
        self._weights = self._optimizer.parameters
        self._best = {name: p.detach().clone() for name, p in self._weights.items()}
        self._device = next(iter(self._weights.values())).device
        self._order = row_order(task.lengths, settings)
        self._mean: dict[str, Tensor] = {}

    def run(self, title: str = "Training", error_to_beat: float = math.inf) -> State:
        """Leaves the model with the best weights, which are its starting ones if no validation
        comes under `error_to_beat`. A task without validation keeps the last."""
        self.state.best_error = error_to_beat
        self._resume()
        state = self.state
        validation_share = self.task.validation_tokens / int(self.task.lengths.sum())
        with deferred_interrupt() as interrupt, console.progress(title, state.step) as advance:
            while not self._finished:
                rows, began = self._order[state.step], time.monotonic()
                if prepare := getattr(self.task, "prepare", None):  # while this step computes
                    prepare(np.append(rows, self._order[state.step + 1]))
                self._step(rows)
                seconds = time.monotonic() - began
                state.rows_seen += len(rows)
                state.step_seconds += seconds
                tokens = int(self.task.lengths[rows].sum())
                self.pacer.keep_time(state.step, seconds, tokens, validation_share)
                note = "" if state.recent_loss is None else f"loss {state.recent_loss:.3f}"
                advance(state.step, self.pacer.at(state.step).steps, note)
                self._add_to_mean()
                if self._finished or state.step % self._order.steps_per_epoch == 0:
                    self._validate()
                interrupted = interrupt.is_set()
                if self._checkpoints and (interrupted or self._checkpoints.due):
                    self._save(self._checkpoints)
                if interrupted:
                    raise KeyboardInterrupt
        if state.averaged > 1 and state.history:
            self._load(self._mean)
            self._validate(of_mean=True)
        if state.history:
            self._load(self._best)
        if state.skipped_steps:
            console.warn(f"Skipped {console.plural(state.skipped_steps, 'step')} as not finite.")
        self.task.model.eval()
        return state

    @property
    def _finished(self) -> bool:
        return self.state.stopped or self.state.step >= self.pacer.at(self.state.step).steps

    @torch.no_grad()
    def _add_to_mean(self) -> None:
        state, share = self.state, self.settings.average
        due = 1 - share + share * (state.averaged + 0.5) / _MOST_AVERAGED
        if share and state.progress >= due:
            state.averaged += 1
            self._mean = self._mean or {name: p.clone() for name, p in self._weights.items()}
            for name, mean in self._mean.items():
                mean.lerp_(self._weights[name], 1 / state.averaged)

    def _step(self, rows: Rows) -> None:
        state, settings = self.state, self.settings
        stride = (1 - state.progress) / (self.pacer.at(state.step).steps - state.step)
        middle = state.progress + stride / 2  # so that neither end of the run has a rate of zero
        factor = rate_factor(settings.schedule, middle, settings.warmup, settings.cycles)
        while True:
            loss = self.accumulate(rows)
            rate = self._peak_rate * state.rate_scale * factor
            applied = math.isfinite(loss) and self._optimizer.step(rate, state.loss_scale)
            if applied or state.loss_scale == 1 or not math.isfinite(loss):
                break
            state.loss_scale /= 2  # fp16 overflowed, which is no fault of these rows
        state.step += 1
        state.progress += stride
        if applied:
            state.failures_in_a_row = 0
            state.losses.append(round(loss, 5))
            recent = state.recent_loss
            state.recent_loss = loss if recent is None else 0.9 * recent + 0.1 * loss
        else:
            self._note_failure(rows)

    def accumulate(self, rows: Rows) -> float:
        """Set the gradients to those of the mean loss of `rows`, however they must be divided."""
        step, count = self.state.step, self.task.loss_count(rows)
        if not self.task.model.training:
            self.task.model.train()
        while True:
            self._optimizer.zero_grad()
            self._seed(step)
            total = torch.zeros((), device=self._device)
            budget = self.pacer.at(step).token_budget
            for part in by_length(rows, self.task.lengths, budget, self.settings.micro_batch):
                try:
                    with autocast(self._device, self._dtype), self._balancing() as balancing:
                        loss = self.task.loss_sum(part, budget) / count
                    whole = loss + sum(balancing) * len(part) / len(rows) if balancing else loss
                    (whole * self.state.loss_scale).backward()
                except torch.OutOfMemoryError:
                    self._shrink_micro_batch(part, budget)
                    break
                total += loss.detach()
            else:
                return float(total)

    def _balancing(self) -> AbstractContextManager[list[Tensor]]:
        return nn.balancing_losses(self.task.model) if self._has_experts else nullcontext([])

    def _seed(self, step: int) -> None:
        seed = int(np.random.SeedSequence([self.settings.seed, step, 1]).generate_state(1)[0])
        if self._device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # torch.manual_seed also visits every GPU
        else:
            torch.manual_seed(seed)

    def _shrink_micro_batch(self, part: Rows, budget: int) -> None:
        tokens = min(int(self.task.lengths[part].sum()), budget)
        if len(part) == 1 and tokens <= self.task.longest_window:
            raise InputError(
                f"Out of memory on data row {self.task.row_numbers[part[0]]} alone. "
                "Try --gradient-checkpointing, --lora-rank 8 or a smaller --max-length."
            )
        self.pacer.set_token_budget(self.state.step, tokens // 2)
        console.warn(f"Out of memory; going on with micro-batches of {tokens // 2:,} tokens.")

    def _note_failure(self, rows: Rows) -> None:
        state = self.state
        state.skipped_steps += 1
        state.failures_in_a_row += 1
        numbers = listing(sorted(self.task.row_numbers[rows].tolist()), len(rows))
        where = f"step {state.step:,} (data rows {numbers})"
        if state.failures_in_a_row < _FAILURES_BEFORE_ROLLBACK:
            if state.skipped_steps == 1:
                console.warn(f"Skipped {where}: its gradient is not finite.")
            return
        if state.rollbacks == _MOST_ROLLBACKS and math.isinf(state.best_error):
            raise InputError(
                f"Gradients are still not finite at {where}, after {state.rollbacks} rollbacks. "
                "Try a lower --learning-rate, or --mixed-precision off."
            )
        self._load(self._best)
        self._optimizer.forget_moments()
        state.failures_in_a_row = 0
        state.stopped = state.rollbacks == _MOST_ROLLBACKS
        if not state.stopped:
            state.rollbacks += 1
            state.rate_scale *= _RATE_AFTER_ROLLBACK
        rate = f"a peak rate of {self._peak_rate * state.rate_scale:.2g}"
        console.warn(
            f"Gradients stayed non-finite up to {where}. Rolled back to the weights of step "
            f"{state.best_step:,} and {'stopped' if state.stopped else 'went on at ' + rate}."
        )

    def _validate(self, of_mean: bool = False) -> None:
        state, result = self.state, self.task.validate()
        if result is None:
            return
        epoch = state.step / self._order.steps_per_epoch
        error = result.error if math.isfinite(result.error) else None
        if of_mean:
            console.say(f"Mean of {state.averaged} late checkpoints: validation {result}")
        else:
            state.history.append(
                {**result.metrics, "step": state.step, "loss": state.recent_loss, "error": error}
            )
            loss = "" if state.recent_loss is None else f"loss {state.recent_loss:.3f}; "
            console.say(f"Epoch {epoch:.3g}: {loss}validation {result}")
        if result.error < state.best_error:
            state.best_error, state.best_step = result.error, state.step
            state.best_metrics, state.kept_average = result.metrics, of_mean
            with torch.no_grad():
                for name, parameter in self._weights.items():
                    self._best[name].copy_(parameter)
        # Against the loop's own best: it may well need a few epochs to pass its starting point.
        gained = result.error < state.lowest_error
        state.lowest_error = min(state.lowest_error, result.error)
        state.validations_without_gain = 0 if gained else state.validations_without_gain + 1
        patience = _PATIENCE if self.settings.patience is None else self.settings.patience
        if 0 < patience <= state.validations_without_gain and not self._finished:
            state.stopped = True
            console.say(f"Stopped early: no gain in {console.plural(patience, 'epoch')}.")

    @torch.no_grad()
    def _load(self, weights: Mapping[str, Tensor]) -> None:
        for name, parameter in self._weights.items():
            parameter.copy_(weights[name])

    def _save(self, checkpoints: Checkpoints) -> None:
        sections: Sections = {
            "weights": self._weights,
            "moments": self._optimizer.moments(),
            "best": self._best,
            "mean": self._mean,
        }
        facts = {"state": asdict(self.state), "revisions": self.pacer.revisions}
        checkpoints.save(self.state.step, sections, facts)

    def _resume(self) -> None:
        if not self._checkpoints or not (latest := self._checkpoints.latest()):
            return
        sections, facts = latest
        self._load(sections["weights"])
        self._optimizer.load_moments(sections.get("moments", {}))
        for name, best in self._best.items():
            best.copy_(sections["best"][name])
        self._mean = {n: t.to(self._device, copy=True) for n, t in sections.get("mean", {}).items()}
        self.state = State(**facts["state"])
        budget_here = self.pacer.revisions[0].token_budget
        self.pacer.revisions[:] = [Revision(*revision) for revision in facts["revisions"]]
        if budget_here < self.pacer.at(self.state.step).token_budget:  # a smaller machine
            self.pacer.set_token_budget(self.state.step, budget_here)
        console.say(f"Resuming from step {self.state.step:,}.")
