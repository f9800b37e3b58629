"""One base on one set of rows: fit the head, then fine-tune."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch

from headwise import console
from headwise.data.batching import RowOrder, within_budget
from headwise.data.examples import Examples, Rows
from headwise.data.tokenizing import Tokens
from headwise.metrics.calibration import Floats
from headwise.models.runner import TorchRunner, best_token_budget
from headwise.recipe import defaults
from headwise.recipe.bases import Base
from headwise.recipe.dataset import Dataset
from headwise.recipe.journal import Arrays, Journal
from headwise.runtime.codec import label_ids
from headwise.runtime.machine import return_freed_memory
from headwise.runtime.predictor import run_all
from headwise.spec.settings import Revision, Settings
from headwise.tasks.classify import Classify, Encoded
from headwise.tasks.linear_head import fit_linear_head, seconds_per_row
from headwise.training.adapters import adapted
from headwise.training.loop import Loop, State
from headwise.training.memory import fit_to_memory
from headwise.training.pacing import Pacer

# Fine-tuning reads every row anyway, so more rows for the head would only cost time.
_HEAD_ROWS = {"quick": 200_000, "standard": 20_000, "thorough": 20_000}


@dataclass
class Context:
    """What all the trials of a run share."""

    settings: Settings
    dataset: Dataset
    journal: Journal
    device: torch.device
    dtype: torch.dtype
    class_weights: Floats

    def encode(self, base: Base, examples: Examples) -> Encoded:
        targets = label_ids(examples.labels, self.dataset.labels)
        return Encoded(base.tokenizer.encode(examples.texts), targets, examples.numbers)

    def cut_short(self) -> bool:
        """Whether the clock or the memory shaped the run."""
        usual = self.settings.token_budget or best_token_budget(self.device)
        plan = self.journal.plan
        return bool(plan.head_rows) or any(
            len(revisions) > 1 or revisions[0].token_budget != usual
            for revisions in plan.revisions.values()
        )


def share_of(deadline: float | None, share: float) -> float | None:
    """The time at which `share` of what is left until `deadline` has gone."""
    now = time.monotonic()
    return None if deadline is None else now + share * (deadline - now)


class Trial:
    """`rows` are those of `encoded`, the training side, that this trial learns from."""

    def __init__(
        self,
        context: Context,
        stage: str,
        base: Base,
        encoded: Encoded,
        rows: Rows | None = None,
        validation: Encoded | None = None,
    ) -> None:
        self.base, self.state = base, State()
        self._context, self._settings, self._stage = context, context.settings, stage
        self._rows = np.arange(len(encoded)) if rows is None else rows
        self._train = encoded if rows is None else encoded.take(rows)
        self._validation = validation
        self.model = base.classifier(len(context.dataset.labels), self._settings).to(context.device)
        smoothing = self._settings.label_smoothing
        self._task = Classify(self.model, self._train, validation, context.class_weights, smoothing)
        self.error = math.inf  # on validation, of the weights that the model now has

    def logits(self, tokens: Tokens) -> Floats:
        return run_all(TorchRunner(self.model), tokens)

    def features(self, tokens: Tokens) -> Floats:
        return run_all(self._feature_runner(), tokens)

    def _feature_runner(self) -> TorchRunner:
        return TorchRunner(self.model, self._context.dtype, text_vectors=True)

    def fit_head(
        self,
        deadline: float | None = None,
        most_rows: int | None = None,
        features: Floats | None = None,
    ) -> None:
        """`features`, of the whole training side, save computing them for each fold."""
        if self.base.checkpoint is None:
            return  # random features are not worth a head

        def fit() -> Arrays:
            rows = self._head_order()[: most_rows or _HEAD_ROWS[self._settings.effort]]
            vectors = (
                self._features_until(rows, deadline)
                if features is None
                else features[self._rows[rows]]
            )
            rows = rows[: len(vectors)]
            weight, bias = fit_linear_head(
                vectors,
                self._train.targets[rows],
                self._context.dataset.train.hashes[self._rows[rows]],
                self._context.class_weights,
                self._settings.head_c,
            )
            return {"out.weight": weight, "out.bias": bias}

        head = self._context.journal.remember(f"{self._stage}-head", fit)
        self.model.head.load_state_dict({name: torch.from_numpy(a) for name, a in head.items()})
        if result := self._task.validate():
            self.error = result.error
            console.say(f"Head on frozen features: validation {result}")

    def _head_order(self) -> Rows:
        """Shuffled, with a row of each class first, so that any start of it can fit a head."""
        order = np.random.default_rng(self._settings.seed).permutation(len(self._train))
        firsts = np.unique(self._train.targets[order], return_index=True)[1]
        return np.concatenate([order[firsts], np.delete(order, firsts)])

    def _features_until(self, rows: Rows, deadline: float | None) -> Floats:
        runner, tokens, replay = self._feature_runner(), self._train.tokens, self._settings.plan
        enough = replay.head_rows.get(self._stage, len(rows)) if replay else len(rows)
        classes = len(self._context.dataset.labels)
        fit_cost = seconds_per_row(self.base.spec.encoder.width, classes)
        batches, done = [], 0
        with console.progress("Reading the texts") as advance:
            for batch in within_budget(rows, tokens.lengths, runner.token_budget):
                batches.append(runner(tokens.take(batch)))
                done += len(batch)
                advance(done, len(rows), "")
                late = deadline is not None and time.monotonic() + done * fit_cost > deadline
                if done >= enough or (late and done >= classes):
                    break
        self._context.journal.plan.head_rows.pop(self._stage, None)
        if done < len(rows):
            self._context.journal.plan.head_rows[self._stage] = done
            console.say(f"To keep the time limit, the head learns from {done:,} rows.")
        return np.concatenate(batches)

    def fine_tune(
        self,
        title: str,
        deadline: float | None = None,
        closing_tokens: int = 0,
        most_steps: int | None = None,
    ) -> None:
        """`closing_tokens` will be scored after it, and before the deadline too."""
        settings, context, tokens = self._settings, self._context, self._train.tokens
        per_epoch = RowOrder(len(tokens), settings.batch_size, settings.seed).steps_per_epoch
        steps = math.ceil(per_epoch * defaults.epochs(settings, len(context.dataset.train)))
        steps = min(steps, most_steps or steps)
        rate = defaults.learning_rate(settings, self.base.spec.encoder)
        read = [tokens.ids] + ([self._validation.tokens.ids] if self._validation else [])
        return_freed_memory()
        torch.manual_seed(settings.seed)  # LoRA draws its first weights
        with adapted(self.model, settings, np.concatenate(read)):
            budget = fit_to_memory(self.model, settings, int(tokens.lengths.max()), context.dtype)
            revisions = [Revision(0, steps, budget)]
            if settings.plan and self._stage in settings.plan.revisions:
                revisions, deadline = list(settings.plan.revisions[self._stage]), None
            elif deadline is not None and time.monotonic() > deadline and self.base.checkpoint:
                revisions.append(Revision(0, 0, budget))
            pacer = Pacer(revisions, deadline, closing_tokens + self._task.validation_tokens)
            checkpoints = context.journal.checkpoints(self._stage)
            loop = Loop(self._task, settings, rate, context.dtype, pacer, checkpoints)
            self.state = loop.run(title, self.error)
            del loop  # its moments, before the table is merged
        return_freed_memory()
        self.error = self.state.best_error
        context.journal.plan.revisions[self._stage] = revisions
        if pacer.at(self.state.step).steps < steps and self._stage == "final":
            console.say(f"The time limit allowed {self.state.step:,} of {steps:,} steps.")
