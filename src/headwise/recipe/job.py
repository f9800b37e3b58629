"""One run of `train`, from the user's data to a saved and scored model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headwise import console
from headwise.data.pictures import are_pictures
from headwise.errors import InputError, listing
from headwise.models.device import training_dtype
from headwise.recipe import output, scoring, selection
from headwise.recipe.bases import Base, choose_bases
from headwise.recipe.context import Context, first_card
from headwise.recipe.dataset import divide
from headwise.recipe.debrief import debrief
from headwise.recipe.finishing import finish
from headwise.recipe.inheritance import Inheritance, inherited_settings, may_fine_tune
from headwise.recipe.journal import Journal
from headwise.recipe.reading import continues, read_files
from headwise.recipe.running import Request, Run, opened
from headwise.recipe.translation_job import train_translator
from headwise.report.html import render
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import Origin
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.runtime.splits import NO_SPLITS
from headwise.sources import open_saved
from headwise.spec.config import seconds
from headwise.spec.settings import REGULARISING, TUNING, Settings, changed_in
from headwise.training import defaults

_SAVED_WEIGHTS_PER_SECOND = 40e6
_AUDIT_SHARE, _MOST_AUDIT_SECONDS = 0.08, 60


def train_model(request: Request) -> Predictor | Generator:
    with opened(request) as run:
        settings = run.settings
        if settings.objective is not None:
            raise InputError(f"{request.out} is for `headwise pretrain`, which takes --objective.")
        if settings.task == "translate":
            return train_translator(request, run)
        if settings.effort == "thorough" and settings.time_limit is None and not settings.plan:
            settings = replace(settings, time_limit=defaults.THOROUGH_TIME_LIMIT)
        if settings.effort == "quick" and (unused := changed_in(settings, TUNING, REGULARISING)):
            console.warn(f"--effort quick does not fine-tune, so {listing(unused)} will not apply.")
        context, bases = _prepare(request.sources, settings, run.journal, run.device)
        return _run(run._replace(settings=context.settings), context, bases, request.out)


def _prepare(
    sources: tuple[Any, Any, Any], given: Settings, journal: Journal, device: torch.device
) -> tuple[Context, list[Base]]:
    """Everything that can be refused before the work begins."""
    saved, settings = open_saved(given.base) if given.base else None, given
    files = read_files(sources, settings, saved.manifest if saved else None)
    journal.check_data(files.fingerprint)
    open_ended = not (given.time_limit or given.epochs or given.plan or given.from_scratch)
    if are_pictures(files.data.texts) and open_ended and given.effort == "standard":
        given = settings = replace(given, time_limit=defaults.IMAGE_TIME_LIMIT)
        console.say(f"This takes {given.time_limit} at most; --time-limit changes that.")
    if settings.plan and settings.plan.data != files.fingerprint:
        raise InputError("This replay file belongs to other data; settings.toml fits any data.")
    record = saved.splits() if saved else NO_SPLITS
    if record is None:
        console.warn(
            f"There is no record of the base's splits in {given.base}.run, so rows that trained "
            "it may be among those that give the score."
        )
    dataset = divide(files, settings, record or NO_SPLITS)
    if settings.precision is not None and files.task == "regress":
        raise InputError("--precision is for labels and spans; numbers come with an interval.")
    retained = None
    if settings.retain is not None:
        retained = read_files(
            (settings.retain, None, None), Settings(encoding=settings.encoding), None
        )
        if settings.from_scratch or settings.no_report or "tag" in (retained.task, files.task):
            raise InputError("--retain needs a base, the report, and a task other than tagging.")
    inheritance, fine_tunes = None, settings.effort != "quick"
    if saved and continues(saved.manifest, files.task, files.columns):
        settings, inheritance = inherited_settings(settings, saved), Inheritance.of(saved, dataset)
        fine_tunes = fine_tunes and may_fine_tune(inheritance, settings)
    elif saved and saved.manifest.columns:
        console.say("The base does another job, so only its encoder is used.")
    bases = choose_bases(dataset.train.texts, files.task, settings, saved)
    earlier = saved.manifest.origin if saved else None
    origin = Origin(
        base=None,
        revision=None,
        seed=settings.seed,
        data_fingerprint=files.fingerprint,
        split_fingerprint=dataset.record.fingerprint,
        ancestors_recorded=record is not None and (not earlier or earlier.ancestors_recorded),
    )
    codec = codec_for(first_card(dataset, inheritance, origin))
    dtype = training_dtype(device, settings.mixed_precision, bases[0].spec.encoder)
    context = Context(
        settings, dataset, journal, device, dtype, codec, inheritance, fine_tunes, retained
    )
    if context.objective(for_head=True).taught.sum() < 2 and files.task == "classify":
        raise InputError("This base can only go on learning from rows of at least two classes.")
    journal.begin(given, files.fingerprint, [base.identity(given) for base in bases])
    return context, bases


def _run(run: Run, context: Context, bases: list[Base], out: Path) -> Predictor:
    settings, dataset, journal = context.settings, context.dataset, context.journal
    run.announce(context.dtype)
    # First, so that the time they take is known when the steps are planned.
    baselines = journal.remember(
        "baselines",
        lambda: {"json": np.array(json.dumps(scoring.baselines(context)))},
    )
    deadline = journal.deadline()
    if deadline is not None:
        largest = max(base.spec.encoder.vocab_size * base.spec.encoder.width for base in bases)
        deadline -= 2 + 2 * largest / _SAVED_WEIGHTS_PER_SECOND
        if not settings.no_report:
            deadline -= min(_AUDIT_SHARE * seconds(settings.time_limit or ""), _MOST_AUDIT_SECONDS)
    if dataset.validation is None:
        chosen = selection.by_cross_validation(context, bases, deadline)
    else:
        chosen = selection.by_validation(context, bases, dataset.validation, deadline)

    predictor, scored, report = finish(context, chosen)
    predictor.report = report = report | {"baselines": json.loads(str(baselines["json"]))}
    scoring.warn_if_doubtful(report)
    output.save(out, context, chosen, predictor.card)
    page = None
    if not settings.no_report:  # after saving, so that no check can cost the model
        began, review = journal.elapsed, debrief(context, chosen, predictor, scored, report)
        report |= review.result() | {"audit_seconds": journal.elapsed - began}
        page = render(report, review.exhibits(), out.resolve().name)
    output.save_report(out, report, page)
    predictor.report["seconds"] = run.elapsed()
    return predictor
