"""Where a run writes: the model folder, and `model.run` beside it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from headwise.errors import InputError
from headwise.models.weights import write_tensors
from headwise.recipe import defaults
from headwise.recipe.journal import Journal
from headwise.recipe.trial import Context, Trial
from headwise.runtime import folder
from headwise.runtime.files import refuse_overlap, write_text
from headwise.runtime.splits import run_folder
from headwise.spec.config import as_toml
from headwise.spec.settings import Settings


def check_output(
    out: Path, inputs: list[Path], journal: Journal, resume: bool, overwrite: bool
) -> None:
    for place in (out, run_folder(out)):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file, and --out needs that name for a folder.")
        refuse_overlap(place, inputs)
    if journal.exists:
        if not (resume or overwrite):
            raise InputError(
                f"{out} has an unfinished run. --resume finishes it; --overwrite starts again."
            )
    elif folder.is_model(out):
        if not overwrite:
            nothing = "There is no run to resume: " if resume else ""
            raise InputError(f"{nothing}{out} holds a finished model. --overwrite replaces it.")
    elif out.exists() and any(out.iterdir()) and not overwrite:
        raise InputError(
            f"{out} holds files and is not a headwise model. Choose another --out, "
            "or add --overwrite to put the model beside them."
        )


def save(
    out: Path, context: Context, trial: Trial, card: folder.Card, report: dict[str, Any]
) -> None:
    weights = dict(trial.model.named_parameters())
    run, staged = run_folder(out), context.journal.folder / "model"
    shutil.rmtree(staged, ignore_errors=True)
    (staged / "classifier").mkdir(parents=True)
    write_tensors(weights, staged / "classifier" / folder.WEIGHTS)
    (staged / "classifier" / folder.TOKENIZER).write_bytes(trial.base.tokenizer.source)
    part = folder.Part(
        folder=folder.seal_part(staged, "classifier"),
        spec=trial.model.spec,
        max_length=trial.base.tokenizer.max_length,
    )
    manifest = folder.Manifest(
        format_version=folder.FORMAT_VERSION, parts={"classifier": part}, **dict(card)
    )
    record = context.dataset.record.save(run)
    folder.publish(staged, manifest, out)

    for old in run.glob("splits-*.npz"):
        if old != record:
            old.unlink()
    settings = _resolved(context, trial)
    write_text(
        run / "settings.toml", as_toml(settings, "Repeats this recipe, on any data: --config")
    )
    if context.cut_short():
        # A race needs no replay, since its winner starts afresh.
        replay = replace(settings, plan=context.journal.plan, threads=torch.get_num_threads())
        replay = replace(replay, time_limit=None)
        write_text(run / "replay.toml", as_toml(replay, "Repeats this run step for step: --config"))
    else:
        (run / "replay.toml").unlink(missing_ok=True)
    write_text(run / "report.json", json.dumps(report, ensure_ascii=False, indent=1) + "\n")


def _resolved(context: Context, trial: Trial) -> Settings:
    """Columns that were worked out stay open, since new data may name them otherwise."""
    settings, checkpoint = context.settings, trial.base.checkpoint
    base = None
    if checkpoint is not None:
        base = checkpoint.name if checkpoint.revision else str(checkpoint.folder.resolve())
    settings = replace(settings, base=base, plan=None)
    if settings.effort == "quick":
        return settings
    return replace(
        settings,
        epochs=float(defaults.epochs(settings, len(context.dataset.train))),
        learning_rate=defaults.learning_rate(settings, trial.base.spec.encoder),
    )
