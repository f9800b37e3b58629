"""One run of `train`, from the user's data to a saved and scored model."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from headwise import console
from headwise.data.reading import paths_in
from headwise.errors import InputError, listing
from headwise.models.device import choose_device, training_dtype
from headwise.models.runner import TorchRunner
from headwise.recipe import defaults, output, scoring, selection
from headwise.recipe.bases import Base, choose_bases
from headwise.recipe.dataset import Dataset, prepare
from headwise.recipe.journal import Journal
from headwise.recipe.trial import Context
from headwise.runtime.files import locked
from headwise.runtime.folder import Card, Origin
from headwise.runtime.predictor import Predictor
from headwise.runtime.splits import run_folder
from headwise.spec.config import seconds, validated
from headwise.spec.settings import REGULARISING, TUNING, Settings, changed_in
from headwise.tasks.classify import class_weights

_SAVED_WEIGHTS_PER_SECOND = 40e6


def train_classifier(
    sources: tuple[Any, Any, Any],
    out: Path,
    given: dict[str, Any],
    *,
    resume: bool,
    overwrite: bool,
    started: float,
) -> Predictor:
    """`sources` are the data, and the validation and test data or None."""
    settings = validated(given)
    inputs = [path for source in (*sources, settings.base) for path in paths_in(source)]
    journal = Journal(run_folder(out), started)
    with ExitStack() as stack:
        stack.enter_context(locked(out.resolve()))
        output.check_output(out, inputs, journal, resume, overwrite)
        if resume and journal.exists:
            settings = journal.resumed_settings(given)
        elif resume:
            console.say("There is no run to resume, so this one starts from the beginning.")
        if settings.effort == "thorough" and settings.time_limit is None and not settings.plan:
            settings = replace(settings, time_limit=defaults.THOROUGH_TIME_LIMIT)

        if settings.effort == "quick" and (unused := changed_in(settings, TUNING, REGULARISING)):
            console.warn(f"--effort quick does not fine-tune, so {listing(unused)} will not apply.")

        stack.callback(torch.set_num_threads, torch.get_num_threads())
        device = choose_device(settings.device, settings.threads)
        stack.enter_context(threadpool_limits(torch.get_num_threads(), "blas"))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.enter_context(torch.enable_grad())

        dataset = prepare(*sources, settings)
        journal.check_data(dataset.fingerprint)
        if settings.plan and settings.plan.data != dataset.fingerprint:
            raise InputError("This replay file belongs to other data; settings.toml fits any data.")
        weights = class_weights(settings.class_weights, dataset.labels, dataset.class_rows)
        bases = choose_bases(dataset.train.texts, settings)
        versions = [[b.name, b.checkpoint.revision if b.checkpoint else None] for b in bases]
        journal.begin(settings, dataset.fingerprint, versions)
        dtype = training_dtype(device, settings.mixed_precision)
        try:
            predictor = _run(
                Context(settings, dataset, journal, device, dtype, weights), bases, out
            )
        except InputError:
            if not journal.has_checkpoints:  # nothing to resume, so do not demand --overwrite
                journal.discard()
            raise
        journal.discard()
    return predictor


def _run(context: Context, bases: list[Base], out: Path) -> Predictor:
    settings, dataset, journal = context.settings, context.dataset, context.journal
    where = (
        console.plural(torch.get_num_threads(), "CPU thread")
        if context.device.type == "cpu"
        else context.device
    )
    console.say(f"Running on {where}, in {str(context.dtype).removeprefix('torch.')}.")

    # First, so that the time they take is known when the steps are planned.
    baselines = journal.remember(
        "baselines",
        lambda: {
            "json": np.array(json.dumps(scoring.baseline_scores(dataset, settings.time_limit)))
        },
    )
    deadline = journal.deadline()
    if deadline is not None:
        largest = max(base.spec.encoder.vocab_size * base.spec.encoder.width for base in bases)
        deadline -= 2 + 2 * largest / _SAVED_WEIGHTS_PER_SECOND
    if dataset.validation is None:
        chosen = selection.by_cross_validation(context, bases, deadline)
    else:
        chosen = selection.by_validation(context, bases, dataset.validation, deadline)

    trial, state = chosen.trial, chosen.trial.state
    card = _card(dataset, settings, chosen)
    predictor = Predictor(card, trial.base.tokenizer, TorchRunner(trial.model), dataset.record)
    predictor.logits(dataset.train.texts[:1])  # fails if the last step broke the weights
    predictor.report = {
        "rows": dataset.train.rows_read,
        "text": dataset.columns.text,
        "label": dataset.columns.label,
        **scoring.model_score(dataset, chosen, predictor),
        "baselines": json.loads(str(baselines["json"])),
        "base": trial.base.name,
        "kept": "fine_tuned" if chosen.fine_tuned else "frozen_head",
        "training": {
            "rows": len(dataset.train),
            "validation_rows": len(dataset.validation or ()),
            "steps": state.step,
            "best_step": state.best_step if state.history else state.step,
            "skipped_steps": state.skipped_steps,
            "rollbacks": state.rollbacks,
            "rows_per_second": state.rows_seen / state.step_seconds if state.step else None,
            "history": state.history,
        },
    }
    scoring.warn_if_outdone(predictor.report)
    output.save(out, context, trial, card, predictor.report)
    if settings.time_limit is not None and journal.elapsed > seconds(settings.time_limit):
        console.warn(
            f"The run took {journal.elapsed:.0f} s, past its limit of {settings.time_limit}: "
            "loading, scoring and saving cannot be cut short."
        )
    predictor.report["seconds"] = journal.elapsed
    return predictor


def _card(dataset: Dataset, settings: Settings, chosen: selection.Chosen) -> Card:
    base = chosen.trial.base
    return Card(
        labels=dataset.labels,
        label_type=dataset.train.label_type,
        class_rows=dataset.class_rows.tolist(),
        columns=dataset.columns,
        calibration=chosen.calibration,
        origin=Origin(
            base=base.name,
            revision=base.checkpoint.revision if base.checkpoint else None,
            seed=settings.seed,
            data_fingerprint=dataset.fingerprint,
            split_fingerprint=dataset.record.fingerprint,
        ),
    )
