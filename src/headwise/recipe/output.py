"""Where a run writes: the model folder, and `model.run` beside it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from headwise.data.tokenizing import Tokenizer
from headwise.errors import InputError
from headwise.models.encoder import Encoder
from headwise.models.weights import tensors_of, write_tensors
from headwise.recipe.context import Context
from headwise.recipe.journal import Journal
from headwise.recipe.selection import Chosen
from headwise.recipe.trial import Trial
from headwise.report.html import is_report
from headwise.runtime import folder
from headwise.runtime.files import refuse_overlap, write_text
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.splits import SplitRecord, run_folder
from headwise.spec.config import as_toml
from headwise.spec.model import ModelSpec
from headwise.spec.settings import Settings

RECIPE_COMMENT = "Repeats this recipe, on any data: --config"


def check_output(
    out: Path, inputs: list[Path], journal: Journal, resume: bool, overwrite: bool
) -> None:
    for place in (out, run_folder(out)):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file, and --out needs that name for a folder.")
        refuse_overlap(place, inputs)
    if (page := report_path(out)).exists() and not (
        page.is_file() and (overwrite or is_report(page))
    ):
        raise InputError(
            f"{page} exists and is not a headwise report. Move it, or choose another --out."
        )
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


def report_path(model: Path) -> Path:
    model = model.resolve()
    return model.with_name(f"{model.name}.report.html")


def save_report(out: Path, report: dict[str, Any], page: str | None = None) -> None:
    if page is not None:
        write_text(report_path(out), page)
    elif report_path(out).exists() and is_report(report_path(out)):
        report_path(out).unlink()  # it describes the model that was replaced
    run_folder(out).mkdir(exist_ok=True)
    text = json.dumps(report, ensure_ascii=False, indent=1)
    write_text(run_folder(out) / "report.json", text + "\n")


def publish(
    staged: Path,
    card: folder.Card,
    parts: dict[Any, folder.Part],
    record: SplitRecord | None,
    out: Path,
) -> None:
    facts = {name: getattr(card, name) for name in folder.Card.model_fields}
    manifest = folder.Manifest(format_version=folder.FORMAT_VERSION, parts=parts, **facts)
    (run := run_folder(out)).mkdir(exist_ok=True)
    kept = record and record.save(run)
    folder.publish(staged, manifest, out)
    for old in run.glob("splits-*.npz"):
        if old != kept:
            old.unlink()


def sealed_part(
    staged: Path, role: folder.Role, spec: ModelSpec, tokenizer: Tokenizer, **more: Any
) -> folder.Part:
    """Of the files in `staged / role`, and `tokenizer`."""
    if role != "fallback":  # it reads its student's tokens
        tokenizer.save(staged / role)
    length, truncate = tokenizer.framing.max_length, tokenizer.framing.truncate
    name = folder.seal_part(staged, role)
    return folder.Part(folder=name, spec=spec, max_length=length, truncate=truncate, **more)


def staged_part(
    staged: Path,
    role: folder.Role,
    model: Encoder,
    tokenizer: Tokenizer,
    prototypes: Prototypes | None = None,
) -> folder.Part:
    (staged / role).mkdir(parents=True)
    write_tensors(tensors_of(model), staged / role / folder.WEIGHTS)
    if prototypes:
        prototypes.save(staged / role / folder.PROTOTYPES)
    return sealed_part(staged, role, model.spec, tokenizer)


def forget_recipes(out: Path) -> None:
    """Those of a model that was replaced."""
    for recipe in ("settings.toml", "replay.toml"):
        (run_folder(out) / recipe).unlink(missing_ok=True)


def save(out: Path, context: Context, chosen: Chosen, card: folder.Card) -> None:
    trial = chosen.trial
    run, staged = run_folder(out), context.journal.folder / "model"
    shutil.rmtree(staged, ignore_errors=True)
    part = staged_part(staged, "classifier", trial.model, trial.base.tokenizer, chosen.prototypes)
    publish(staged, card, {"classifier": part}, context.dataset.record, out)
    settings = _resolved(context, trial)
    write_text(run / "settings.toml", as_toml(settings, RECIPE_COMMENT))
    if context.cut_short():
        # A race needs no replay, since its winner starts afresh.
        replay = replace(settings, plan=context.journal.plan, threads=torch.get_num_threads())
        replay = replace(replay, time_limit=None)
        write_text(run / "replay.toml", as_toml(replay, "Repeats this run step for step: --config"))
    else:
        (run / "replay.toml").unlink(missing_ok=True)


def _resolved(context: Context, trial: Trial) -> Settings:
    """Columns that were worked out stay open, since new data may name them otherwise."""
    settings = trial.settings if context.fine_tunes else context.settings
    guard = trial.keeps_alignment if trial.alignment else settings.keep_alignment
    return replace(settings, base=trial.base.address, keep_alignment=guard, plan=None)
