"""What pretraining, dual encoders and translation share: the base, the loop and saving."""

import math
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from headwise import console, nn
from headwise.data.tokenizing import Framing
from headwise.data.vocabulary import learn_tokenizer
from headwise.errors import InputError
from headwise.hub import open_checkpoint
from headwise.models import building
from headwise.models.device import training_dtype
from headwise.models.encoder import Encoder
from headwise.models.language import LanguageModel
from headwise.models.runner import best_token_budget
from headwise.recipe import output
from headwise.recipe.bases import Base, check_reads_text, from_nothing, warn_if_capped
from headwise.recipe.running import Run
from headwise.runtime import folder
from headwise.runtime.files import write_text
from headwise.runtime.splits import NO_SPLITS, SplitRecord, run_folder
from headwise.sources import SavedModel, card_of, open_saved
from headwise.spec import architecture
from headwise.spec.architecture import Shape
from headwise.spec.config import as_toml
from headwise.spec.model import ModelSpec, WordHeadSpec
from headwise.spec.settings import Revision, Settings
from headwise.training import defaults, ranks
from headwise.training.adapters import adapted, check_adaptable
from headwise.training.loop import Loop, row_order
from headwise.training.memory import fit_to_memory
from headwise.training.pacing import Pacer
from headwise.training.state import State
from headwise.training.task import Task

_SAVED_BYTES_PER_SECOND = 100e6
_SUITED = {
    "masked": "an encoder, such as BERT",
    "causal": "a causal model, such as GPT-2",
    "encoder-decoder": "an encoder-decoder, such as T5, BART or Marian",
}


def _shape_of(spec: ModelSpec) -> Shape:
    return "encoder-decoder" if spec.decoder else "causal" if spec.encoder.causal else "masked"


def choose_base(
    settings: Settings, shape: Shape, usual_length: int, texts: Callable[[], Iterable[str]]
) -> Base:
    """`texts` are asked for only if a vocabulary must be learned."""
    window = architecture.window_of(settings.arch, settings.max_length, usual_length)
    if settings.base is None:
        spec = architecture.from_scratch(settings.arch or "small", shape, 1, window)
        return from_nothing(spec, learn_tokenizer(texts(), settings, shape, Framing(window)))
    source = open_saved(settings.base) or open_checkpoint(settings.base)
    check_reads_text(source.spec, settings.base)
    if _shape_of(source.spec) != shape:
        raise InputError(
            f"This job needs {_SUITED[shape]}, and {settings.base} is "
            f"{_SUITED[_shape_of(source.spec)].partition(',')[0]}. "
            "Choose another --base, or leave it out to train from scratch."
        )
    spec = source.with_words() or ModelSpec(encoder=source.spec.encoder)
    if settings.arch:
        spec = architecture.applied_to(spec, settings.arch, window)
    check_adaptable(spec.encoder, settings)
    warn_if_capped(spec, settings)
    return Base(spec, source.tokenizer(Framing(min(window, spec.encoder.max_length))), source)


def language_model(base: Base, settings: Settings) -> LanguageModel:
    """With a new head for words if the base has none."""
    model = base.model(settings)
    if isinstance(model, LanguageModel):
        return model
    if settings.objective != "electra":
        console.say("The base has no head for words, so a new one learns too, from a high loss.")
    spec = base.spec.model_copy(update={"words": WordHeadSpec(activation="gelu", bias=True)})
    whole = LanguageModel(spec, building.Dropouts.of(settings))
    nn.initialise(whole.words)
    whole.load_state_dict(model.state_dict(), strict=False)
    return whole


def first_rules(base: Base) -> folder.Generation:
    if base.source and (rules := card_of(base.source).generation):
        return rules
    end = base.tokenizer.special("[SEP]", "</s>", "<|endoftext|>") or 0
    start = base.tokenizer.id_of("[PAD]") or 0 if base.spec.decoder else end
    return folder.Generation(start=start, end=end)


def earlier_splits(base: Base) -> SplitRecord | None:
    return base.source.splits() if isinstance(base.source, SavedModel) else NO_SPLITS


class Tower(NamedTuple):
    base: Base
    model: Encoder
    token_ids: NDArray[np.int32] | None = None  # all that it will read, if no head writes the rest


@dataclass
class Fitting:
    run: Run
    towers: list[Tower]
    task: Task
    fingerprint: str

    @property
    def base(self) -> Base:
        return self.towers[0].base

    def fit(self, title: str, closing_tokens: int = 0, closing_seconds: float = 0.0) -> State:
        """The closing work is what must follow within the time limit."""
        run, task, encoder = self.run, self.task, self.base.spec.encoder
        run.journal.check_data(self.fingerprint)
        bases = [tower.base.identity(run.settings) for tower in self.towers]
        run.journal.begin(run.settings, self.fingerprint, bases)
        tokens, novice = int(task.lengths.sum()), self.base.is_novice
        self.settings = settings = defaults.for_language(run.settings, encoder, tokens, novice)
        assert settings.epochs and settings.learning_rate
        dtype = training_dtype(run.device, settings.mixed_precision, encoder)
        run.announce(dtype)
        if (deadline := run.journal.deadline()) is not None:
            size = sum(weight.nbytes for weight in task.model.parameters())
            deadline -= 1 + closing_seconds + size / _SAVED_BYTES_PER_SECOND
        steps = math.ceil(row_order(task.lengths, settings).steps_per_epoch * settings.epochs)
        # A narrow model needs more tokens at once to keep the kernels busy.
        wanted = settings.token_budget or best_token_budget(run.device) * (1 + 768 // encoder.width)
        to_beat, before = math.inf, ranks.agreed(task.validate() if self.base.source else None)
        if before:
            console.say(f"Before training: validation {before}")
            to_beat = math.inf if settings.objective == "electra" else before.error
        torch.manual_seed(settings.seed)
        with ExitStack() as stack:
            roomy, budget = replace(settings, token_budget=wanted), wanted
            for _, model, ids in self.towers:
                stack.enter_context(adapted(model, settings, ids))
                budget = min(budget, fit_to_memory(model, roomy, task.longest_window, dtype))
            closing = closing_tokens + task.validation_tokens * (1 + bool(settings.average))
            pacer = Pacer([Revision(0, steps, budget)], deadline, closing)
            checkpoints = run.journal.checkpoints("final")
            loop = Loop(task, settings, settings.learning_rate, dtype, pacer, checkpoints)
            state = loop.run(title, to_beat)
        ranks.part_ways()
        if state.step < steps and not state.stopped:
            console.say(f"The time limit allowed {state.step:,} of {steps:,} steps.")
        if before and not state.best_step:
            console.warn(
                "Training never beat the base on the held-out text, so its weights are kept."
            )
            state.best_metrics = before.metrics
        return state

    def record(self, state: State) -> dict[str, Any]:
        settings, rate = self.settings, float(self.task.lengths.mean()) * state.rows_seen
        return {
            **{key: getattr(settings, key) for key in ("epochs", "learning_rate", "optimizer")},
            **state.record(),
            "tokens_per_second": rate / state.step_seconds if state.step else None,
            "kept_average": state.kept_average,
            "head_error": None,
        }

    def origin(self, splits: SplitRecord) -> folder.Origin:
        source = self.base.source
        earlier = source.manifest.origin if isinstance(source, SavedModel) else None
        recorded = earlier_splits(self.base) is not None
        return folder.Origin(
            **self.base.lineage,
            seed=self.settings.seed,
            data_fingerprint=self.fingerprint,
            split_fingerprint=splits.fingerprint,
            ancestors_recorded=recorded and (not earlier or earlier.ancestors_recorded),
        )

    def save(self, out: Path, card: folder.Card, splits: SplitRecord, *roles: folder.Role) -> None:
        shutil.rmtree(staged := self.run.journal.folder / "model", ignore_errors=True)
        parts = {
            role: output.staged_part(staged, role, tower.model, tower.base.tokenizer)
            for role, tower in zip(roles, self.towers, strict=False)
        }
        output.publish(staged, card, parts, splits, out)
        output.forget_recipes(out)
        second = self.towers[-1].base.address
        second = None if second == self.base.address else second
        settings = replace(self.settings, base=self.base.address, second_base=second)
        recipe = as_toml(settings, output.RECIPE_COMMENT)
        write_text(run_folder(out) / "settings.toml", recipe)
