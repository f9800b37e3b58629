"""One base on one set of rows: fit the head, then fine-tune."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from headwise import console
from headwise.data.batching import within_budget
from headwise.data.examples import Examples, Rows
from headwise.data.tokens import Runs, Tokens
from headwise.metrics.calibration import Floats
from headwise.models.runner import TorchRunner
from headwise.models.vision import jittered
from headwise.recipe import alignment
from headwise.recipe.bases import Base
from headwise.recipe.context import Context
from headwise.recipe.journal import Arrays
from headwise.runtime.machine import return_freed_memory
from headwise.runtime.prototypes import FEWEST_ROWS, Prototypes
from headwise.spec.settings import Revision
from headwise.tasks.linear_head import features_of, fit_linear_head, seconds_per_vector
from headwise.tasks.supervised import Encoded, Supervised
from headwise.training import defaults, ranks
from headwise.training.adapters import adapted, trained_weights
from headwise.training.loop import Loop, row_order
from headwise.training.memory import fit_to_memory
from headwise.training.pacing import Pacer
from headwise.training.state import State

# Fine-tuning reads every row anyway, so more vectors for the head would only cost time.
_HEAD_VECTORS = {True: 20_000, False: 200_000}
PROTOTYPE_TOKENS = 12_000


class Trial:
    """`encoded` is the context's training side. `rows` are the training rows to learn from."""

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
        self._context, self._stage, self._validation = context, stage, validation
        self._side = encoded
        self._rows = np.arange(len(encoded)) if rows is None else context.with_copies(rows)
        self._train = encoded if rows is None else encoded.take(self._rows)
        self.settings = defaults.resolved(
            context.settings, base.spec.encoder, encoded.tokens.text_lengths, base.is_novice
        )
        self.keeps_alignment = alignment.is_guarded(base, self.settings)
        if self.keeps_alignment and context.settings.learning_rate is None:
            assert self.settings.learning_rate
            self.settings = replace(self.settings, learning_rate=self.settings.learning_rate / 2)
        self.model = base.with_head(len(context.codec.outputs), self.settings).to(context.device)
        sides, smoothing = (self._train, validation), self.settings.label_smoothing
        augment = partial(jittered, strong=self.settings.augment) if base.tokenizer.image else None
        self._task = Supervised(
            self.model, context.codec, context.objective(), sides, smoothing, augment
        )
        self.error = math.inf  # on validation, of the weights that the model now has
        self.head_error: float | None = None
        self.alignment: dict[str, Any] | None = None  # what fine-tuning did to it
        self.frozen: tuple[Examples, Floats] | None = None  # the rows and vectors of the head

    @torch.inference_mode()
    def logits_from(self, features: Floats, tokens: Tokens) -> Floats:
        outputs = self.model.head(torch.from_numpy(features).to(self.model.device))
        return self._context.codec.logits(outputs.cpu().numpy(), tokens)

    def validation_logits(self, tokens: Tokens) -> Floats:
        best = self._task.best  # unless the best step came before a resumption
        return best[1] if best and best[0] == self.error else self._task.logits(tokens)

    def features(self, tokens: Tokens) -> Floats:
        return ranks.run_all(self._feature_runner(), tokens)

    def _feature_runner(self) -> TorchRunner:
        return TorchRunner(self.model, self._context.dtype, "features")

    def fit_head(
        self,
        deadline: float | None = None,
        most_vectors: int | None = None,
        features: Floats | None = None,
    ) -> None:
        """`features`, of the whole training side, save computing them for each fold."""
        if not self._context.fits_head(self.base):
            return
        context, inheritance = self._context, self._context.inheritance

        def fit() -> Arrays:
            rows = self._head_rows(most_vectors or _HEAD_VECTORS[context.fine_tunes])
            if features is None:
                vectors, done = self._features_until(rows, deadline)
                rows = rows[:done]
            else:
                vectors = features[self._side.tokens.output_runs.places(self._rows[rows])]
            # A noisy copy has its row's hash, so that the two stay together.
            originals = context.dataset.train
            hashes = originals.kin[self._rows[rows] % len(originals)]
            read = self._train.take(rows)
            learned, kept = features_of(read, vectors, hashes), {}
            if self._stage == "final" and read.tokens.anchors is None:
                real = np.flatnonzero(rows < len(originals))
                real = real[np.argsort(rows[real])]
                kept = {"rows": rows[real], "vectors": read.tokens.window_runs.means(vectors)[real]}
            outputs = len(context.codec.outputs)
            start = np.zeros((self.base.spec.feature_width + 1, outputs), np.float32)
            if inheritance:
                start = inheritance.starting_head(outputs)
                if stand_ins := inheritance.stand_ins(outputs, self.settings.seed):
                    learned += stand_ins
            objective = context.objective(for_head=True)
            head = fit_linear_head(learned, start, context.codec, objective, self.settings.head_c)
            return {"out.weight": head[:-1].T, "out.bias": head[-1], **kept}

        head = context.journal.remember(f"{self._stage}-head", fit)
        if "rows" in head:
            self.frozen = context.dataset.train.take(head.pop("rows")), head.pop("vectors")
        self.model.head.load_state_dict({name: torch.from_numpy(a) for name, a in head.items()})
        if result := self._task.validate():
            self.error = self.head_error = result.error
            console.say(f"Head on frozen features: validation {result}")

    def _vector_counts(self, rows: Rows) -> Rows:
        return np.maximum(self._train.tokens.unit_counts, self._train.tokens.window_counts)[rows]

    def _head_rows(self, most_vectors: int) -> Rows:
        """Shuffled, with a row of each class first, so that any start of them can fit a head."""
        order = np.random.default_rng(self.settings.seed).permutation(len(self._train))
        firsts = np.unique(self._train.examples.strata[order], return_index=True)[1]
        order = np.concatenate([order[firsts], np.delete(order, firsts)])
        fitting = int(np.searchsorted(self._vector_counts(order).cumsum(), most_vectors, "right"))
        return order[: max(fitting, len(firsts))]

    def _features_until(self, rows: Rows, deadline: float | None) -> tuple[Floats, int]:
        """The features of as many of `rows` as there is time for, and that number."""
        runner, tokens, replay = self._feature_runner(), self._train.tokens, self.settings.plan
        enough = replay.head_rows.get(self._stage, len(rows)) if replay else len(rows)
        classes = len(np.unique(self._train.examples.strata))
        each = seconds_per_vector(self.base.spec.feature_width, len(self._context.codec.outputs))
        fit_seconds = each * self._vector_counts(rows).cumsum()
        batches, done = [], 0
        budget = runner.token_budget * (4 if runner.image else 1)  # one runs while one is decoded
        with console.progress(f"Reading the {'images' if runner.image else 'texts'}") as advance:
            for batch in within_budget(rows, tokens.text_lengths, budget * ranks.group.size):
                batches.append(ranks.run_all(runner, tokens.take(batch)))
                done += len(batch)
                advance(done, len(rows), "")
                late = deadline is not None and time.monotonic() + fit_seconds[done - 1] > deadline
                if done >= enough or (ranks.agreed(late) and done >= classes):
                    break
        self._context.journal.plan.head_rows.pop(self._stage, None)
        if done < len(rows):
            self._context.journal.plan.head_rows[self._stage] = done
            console.say(f"To keep the time limit, the head learns from {done:,} rows.")
        return np.concatenate(batches), done

    def fine_tune(
        self,
        title: str,
        deadline: float | None = None,
        closing_tokens: int = 0,
        most_steps: int | None = None,
    ) -> None:
        """`closing_tokens` will be scored after it, and before the deadline too."""
        settings, context, tokens = self.settings, self._context, self._train.tokens
        assert settings.epochs and settings.learning_rate
        steps = math.ceil(
            row_order(tokens.text_lengths, settings).steps_per_epoch * settings.epochs
        )
        steps = min(steps, most_steps or steps)
        read = [tokens.ids] + ([self._validation.tokens.ids] if self._validation else [])
        return_freed_memory()
        torch.manual_seed(settings.seed)  # LoRA draws its first weights
        watch = alignment.watch(self.model, self.base, self.keeps_alignment, self._stage == "final")
        with adapted(self.model, settings, np.concatenate(read), self.keeps_alignment):
            start = trained_weights(self.model) if self.keeps_alignment else {}
            budget = fit_to_memory(self.model, settings, self._task.longest_window, context.dtype)
            revisions = [Revision(0, steps, budget)]
            if settings.plan and self._stage in settings.plan.revisions:
                revisions, deadline = list(settings.plan.revisions[self._stage]), None
            elif (
                deadline is not None
                and time.monotonic() > deadline
                and context.fits_head(self.base)
            ):
                revisions.append(Revision(0, 0, budget))
            pacer = Pacer(revisions, deadline, closing_tokens + self._task.validation_tokens)
            checkpoints = context.journal.checkpoints(self._stage)
            loop = Loop(
                self._task, settings, settings.learning_rate, context.dtype, pacer, checkpoints
            )
            self.state = loop.run(title, self.error)
            del loop  # its moments, before the table is merged
            self.error = self.state.best_error
            if watch and start:
                self._pull_back(watch, start)
        return_freed_memory()
        self.alignment = watch.outcome() if watch else None
        context.journal.plan.revisions[self._stage] = revisions
        if pacer.at(self.state.step).steps < steps and self._stage == "final":
            console.say(f"The time limit allowed {self.state.step:,} of {steps:,} steps.")

    def _pull_back(self, watch: alignment.Watch, start: dict[str, torch.Tensor]) -> None:
        if watch.pull_back(start) == 1 or not (result := ranks.agreed(self._task.validate())):
            return
        self.error = result.error
        if self.head_error is not None and self.head_error <= result.error:
            watch.undo(start)
            self.error, self.state.best_step = self.head_error, 0
        console.say(f"To keep languages aligned, {watch.kept:.0%} of the fine-tuning is kept.")

    def prototypes(self, features: Floats | None = None) -> Prototypes:
        """Of the present weights, from a few training rows of each class, tag or stratum."""
        side, train = self._side, self._context.dataset.train
        own = self._rows[self._rows < len(train)]
        distinct = own[np.unique(train.hashes[own], return_index=True)[1]]  # and so shuffled
        order = distinct[np.argsort(train.strata[distinct], kind="stable")]
        strata = train.strata[order]
        rank = np.arange(len(order)) - np.searchsorted(strata, strata)
        each = PROTOTYPE_TOKENS / side.tokens.text_lengths.mean() / len(np.unique(strata))
        rows = order[rank < max(FEWEST_ROWS, each)]
        sample, places = side.take(rows), side.tokens.output_runs.places(rows)
        outputs = self.features(sample.tokens) if features is None else features[places]
        found = features_of(sample, outputs, train.hashes[rows])
        named = side.targets.ndim == 1  # whether each mean belongs to an output
        count = len(self._context.codec.outputs) if named else int(found.strata.max()) + 1
        fresh = Prototypes.of(Runs(found.windows).means(found.vectors), found.strata, count)
        if (inheritance := self._context.inheritance) is None:
            return fresh
        here = np.bincount(side.targets_of(own), minlength=count) if named else None
        return inheritance.merged(fresh, here)

    def distances(
        self, prototypes: Prototypes, tokens: Tokens, features: Floats | None = None
    ) -> Floats | None:
        if tokens.anchors is not None or not self.settings.unfamiliar_share:
            return None
        features = self.features(tokens) if features is None else features
        return prototypes.distances(tokens.window_runs.means(features))
