"""The training loop, for every task."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from headwise import console
from headwise.data.batching import RowOrder
from headwise.data.examples import Rows
from headwise.errors import InputError, listing
from headwise.models.device import autocast
from headwise.spec.settings import Revision, Settings
from headwise.training import ranks
from headwise.training.checkpoints import Checkpoints, Sections, deferred_interrupt
from headwise.training.memory import needs_sharding
from headwise.training.optimizer import Optimizer
from headwise.training.pacing import Pacer
from headwise.training.replicas import placed_like, replica_of, whole
from headwise.training.schedules import rate_factor
from headwise.training.state import State
from headwise.training.task import Task

_FAILURES_BEFORE_ROLLBACK = 3
_MOST_ROLLBACKS = 5
_PATIENCE = 3
_MOST_AVERAGED = 20
_RATE_AFTER_ROLLBACK = 0.25
_FP16_LOSS_SCALE = 1024.0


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
        self._replica = replica_of(task, needs_sharding(task.model, settings))
        self._optimizer = Optimizer(self._replica.task.model, settings, dtype)
        self._weights = self._optimizer.parameters
        self._best = {name: p.detach().clone() for name, p in self._weights.items()}
        self._device = self._replica.device
        self._order = row_order(task.lengths, settings)
        self._mean: dict[str, Tensor] = {}

    def run(self, title: str = "Training", error_to_beat: float = math.inf) -> State:
        """Leaves the model with the best weights, which are its starting ones if no validation
        comes under `error_to_beat`. A task without validation keeps the last."""
        self.state.best_error = error_to_beat
        self._resume()
        self.pacer.revisions[:] = ranks.agreed(self.pacer.revisions)
        state = self.state
        validation_share = self.task.validation_tokens / int(self.task.lengths.sum())
        with deferred_interrupt() as interrupt, console.progress(title, state.step) as advance:
            while not self._finished:
                rows, began = self._order[state.step], time.monotonic()
                if prepare := getattr(self.task, "prepare", None):  # while this step computes
                    for batch in (rows, self._order[state.step + 1]):
                        prepare(ranks.share(batch, self.task.lengths))
                self._step(rows)
                seconds = time.monotonic() - began
                state.rows_seen += len(rows)
                state.step_seconds += seconds
                tokens = -(-int(self.task.lengths[rows].sum()) // ranks.group.size)
                self.pacer.keep_time(state.step, seconds, tokens, validation_share)
                self.pacer.revisions[:] = ranks.agreed(self.pacer.revisions)
                note = "" if state.recent_loss is None else f"loss {state.recent_loss:.3f}"
                advance(state.step, self.pacer.at(state.step).steps, note)
                self._add_to_mean()
                if self._finished or state.step % self._order.steps_per_epoch == 0:
                    self._validate()
                due = self._checkpoints is not None and self._checkpoints.due
                interrupted, due = ranks.agreed((interrupt.is_set(), due))
                if self._checkpoints and (interrupted or due):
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
        self._replica.finish()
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
            total = self.accumulate(rows)
            rate = self._peak_rate * state.rate_scale * factor
            finite = self._optimizer.step(rate, state.loss_scale, total, state.step)
            loss, applied = torch.stack([total, finite]).tolist()  # the one wait for the device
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

    def accumulate(self, rows: Rows) -> Tensor:
        """Set the gradients to those of the mean loss of `rows`, however they must be divided."""
        replica, step, count = self._replica, self.state.step, self.task.loss_count(rows)
        if not replica.task.model.training:
            replica.task.model.train()
        scale = self.state.loss_scale * ranks.group.size  # their gradients are averaged
        while True:
            self._optimizer.zero_grad()
            self._seed(step, 0)
            if draw := getattr(replica.task, "draw", None):
                draw()
            if not ranks.leads():
                self._seed(step, ranks.group.rank)
            total = torch.zeros((), device=self._device)
            budget = self.pacer.at(step).token_budget
            parts = replica.parts(rows, budget, self.settings.micro_batch)
            for n, (part, weight) in enumerate(parts, 1):
                try:
                    with replica.accumulating(n == len(parts)):
                        with autocast(self._device, self._dtype):
                            loss, balancing = replica.loss(part, budget)
                        loss = loss * (weight / count)
                        balance = sum(balancing) * weight * len(part) / len(rows)
                        ((loss + balance) * scale).backward()
                except torch.OutOfMemoryError:
                    self._shrink_micro_batch(part, budget)
                    break
                total += loss.detach()
            else:
                return ranks.summed(total)

    def _seed(self, step: int, rank: int) -> None:
        entropy = [self.settings.seed, step, 1 + rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        if self._device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # torch.manual_seed also visits every GPU
        else:
            torch.manual_seed(seed)

    def _shrink_micro_batch(self, part: Rows, budget: int) -> None:
        tokens = min(int(self.task.lengths[part].sum()), budget)
        if ranks.group.size > 1:  # the others are in the middle of this step
            raise InputError(f"Out of memory. Add --resume --token-budget {max(tokens // 2, 1)}.")
        undivided = len(part) == 1 or getattr(self.task, "whole_batches", False)
        if undivided and tokens <= self.task.longest_window:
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
        with self._replica.readable():
            state, result = self.state, ranks.agreed(self.task.validate())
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
            parameter.copy_(placed_like(weights[name], parameter))

    def _save(self, checkpoints: Checkpoints) -> None:
        sections: Sections = {
            "weights": self._weights,
            "moments": self._optimizer.moments(),
            "best": self._best,
            "mean": self._mean,
        }
        facts = {"state": asdict(self.state), "revisions": self.pacer.revisions}
        on_host = {
            section: {name: whole(tensor.detach()).cpu() for name, tensor in tensors.items()}
            for section, tensors in sections.items()
        }
        if ranks.leads():
            checkpoints.save(self.state.step, on_host, facts)

    def _resume(self) -> None:
        latest = self._checkpoints.latest() if self._checkpoints and ranks.leads() else None
        if not (latest := ranks.agreed(latest)):
            return
        sections, facts = latest
        self._load(sections["weights"])
        self._optimizer.load_moments(sections.get("moments", {}))
        for name, best in self._best.items():
            best.copy_(placed_like(sections["best"][name], best))
        self._mean = {
            name: placed_like(mean.to(self._device, copy=True), self._weights[name])
            for name, mean in sections.get("mean", {}).items()
        }
        self.state = State(**facts["state"])
        budget_here = self.pacer.revisions[0].token_budget
        self.pacer.revisions[:] = [Revision(*revision) for revision in facts["revisions"]]
        if budget_here < self.pacer.at(self.state.step).token_budget:  # a smaller machine
            self.pacer.set_token_budget(self.state.step, budget_here)
        console.say(f"Resuming from step {self.state.step:,}.")
