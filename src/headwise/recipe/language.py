"""What pretraining and translation share: their base, their loop and how they are saved."""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from headwise import console, nn
from headwise.data.tokenizing import Framing
from headwise.data.vocabulary import learn_tokenizer
from headwise.errors import InputError
from headwise.hub import open_checkpoint
from headwise.models import building
from headwise.models.device import training_dtype
from headwise.models.language import LanguageModel
from headwise.models.runner import best_token_budget
from headwise.models.weights import tensors_of, write_tensors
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
from headwise.training import defaults
from headwise.training.adapters import adapted, check_adaptable
from headwise.training.loop import Loop, State, Task, row_order
from headwise.training.memory import fit_to_memory
from headwise.training.pacing import Pacer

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


@dataclass
class Fitting:
    run: Run
    base: Base
    model: LanguageModel
    task: Task
    fingerprint: str

    def fit(self, title: str, closing_tokens: int = 0, closing_seconds: float = 0.0) -> State:
        """The closing work is what must follow within the time limit."""
        run, task, encoder = self.run, self.task, self.model.spec.encoder
        run.journal.check_data(self.fingerprint)
        run.journal.begin(run.settings, self.fingerprint, [self.base.identity(run.settings)])
        tokens, novice = int(task.lengths.sum()), self.base.is_novice
        self.settings = settings = defaults.for_language(run.settings, encoder, tokens, novice)
        assert settings.epochs and settings.learning_rate
        dtype = training_dtype(run.device, settings.mixed_precision, encoder)
        run.announce(dtype)
        if (deadline := run.journal.deadline()) is not None:
            size = sum(weight.nbytes for weight in self.model.parameters())
            deadline -= 1 + closing_seconds + size / _SAVED_BYTES_PER_SECOND
        steps = math.ceil(row_order(task.lengths, settings).steps_per_epoch * settings.epochs)
        # A narrow model needs more tokens at once to keep the kernels busy.
        wanted = settings.token_budget or best_token_budget(run.device) * (1 + 768 // encoder.width)
        to_beat, before = math.inf, task.validate() if self.base.source else None
        if before:
            console.say(f"Before training: validation {before}")
            to_beat = math.inf if settings.objective == "electra" else before.error
        torch.manual_seed(settings.seed)
        with adapted(self.model, settings):
            roomy = replace(settings, token_budget=wanted)
            budget = fit_to_memory(self.model, roomy, task.longest_window, dtype)
            closing = closing_tokens + task.validation_tokens * (1 + bool(settings.average))
            pacer = Pacer([Revision(0, steps, budget)], deadline, closing)
            checkpoints = run.journal.checkpoints("final")
            loop = Loop(task, settings, settings.learning_rate, dtype, pacer, checkpoints)
            state = loop.run(title, to_beat)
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

    def save(self, out: Path, card: folder.Card, splits: SplitRecord, spec: ModelSpec) -> None:
        staged, tokenizer = self.run.journal.folder / "model", self.base.tokenizer
        shutil.rmtree(staged, ignore_errors=True)
        (part := staged / "language_model").mkdir(parents=True)
        tensors = tensors_of(self.model).items()
        kept = {name: t for name, t in tensors if spec.words or not name.startswith("words.")}
        write_tensors(kept, part / folder.WEIGHTS)
        tokenizer.save(part)
        name, length = folder.seal_part(staged, part.name), tokenizer.framing.max_length
        sealed = folder.Part(folder=name, spec=spec, max_length=length)
        output.publish(staged, card, {part.name: sealed}, splits, out)
        recipe = as_toml(replace(self.settings, base=self.base.address), output.RECIPE_COMMENT)
        write_text(run_folder(out) / "settings.toml", recipe)
        (run_folder(out) / "replay.toml").unlink(missing_ok=True)
