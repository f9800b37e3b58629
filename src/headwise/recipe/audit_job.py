"""Audits from files to a report: the command, and what follows training."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from headwise import console
from headwise.auditing.findings import Finding, Subject
from headwise.auditing.review import Check, Judged, Review
from headwise.auditing.sheet import write_sheet
from headwise.data.examples import Examples
from headwise.data.reading import paths_in
from headwise.data.twins import families
from headwise.errors import InputError
from headwise.explaining.job import in_brief
from headwise.loading import load_model
from headwise.metrics.translation import copying_score, translation_score
from headwise.models.device import choose_device
from headwise.recipe.bases import choose_bases
from headwise.recipe.embedding import embedder
from headwise.recipe.reading import Files, read_files
from headwise.recipe.translation_job import read_sides
from headwise.recipe.translation_report import review_translator
from headwise.report.html import is_report, render
from headwise.runtime.codecs import codec_for
from headwise.runtime.evaluation import apart_from, baseline_scores, unseen_rows
from headwise.runtime.files import locked, refuse_overlap, write_text
from headwise.runtime.folder import Card
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.sources import open_saved
from headwise.spec.settings import Settings, TrainedTask

REPORT, FINDINGS, SHEET = "report.html", "findings.json", "corrections.csv"
_EXPLAINED_CHARACTERS = 30_000


def _check_output(out: Path, inputs: list[Path], overwrite: bool) -> None:
    refuse_overlap(out, inputs)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and --out needs that name for a folder.")
    if overwrite:
        return
    if (out / SHEET).exists():
        raise InputError(f"{out / SHEET} may hold your corrections. Move it, or add --overwrite.")
    ours = (out / REPORT).is_file() and is_report(out / REPORT)
    for path in (out / REPORT, out / FINDINGS):
        if path.exists() and not ours:
            raise InputError(f"{path} exists and is not from an audit. --overwrite replaces it.")


def _judge(model: Predictor, files: Files) -> Iterator[Judged | Finding]:
    rows = files.test or files.data
    seen = np.isin(rows.hashes, model.splits.seen) if model.splits else np.zeros(len(rows), bool)
    if seen.all():
        yield Finding(
            "skipped",
            "warning",
            "Every row trained or chose the model, so its answers were not judged.",
            "Give rows that it has not seen with --test.",
        )
        return
    scored = model.judge(rows.where(~seen).spelled_as(model.card.labels))
    others: Examples | None = (
        apart_from(files.data, scored.examples) if files.test or seen.any() else None
    )
    score = scored.score(model.codec) | {
        "scored_on": "unseen_rows" if model.knows_its_rows else "unchecked_rows",
        "baselines": baseline_scores(model.codec, [(others, scored.examples)]),
    }
    yield Judged(model, scored, score, "test" if files.test else "data")


def _write(out: Path, result: dict[str, Any], page: str) -> None:
    out.mkdir(exist_ok=True)
    write_text(out / REPORT, page)
    write_text(out / FINDINGS, json.dumps(result, ensure_ascii=False, indent=1) + "\n")


def _audit_pairs(
    data: Any, test: Any, model: Generator | None, out: Path | None, settings: Settings
) -> dict[str, Any]:
    if model and not model.translates:
        raise InputError("The audit is for labels and for pairs, and this model has neither.")
    found, (others,) = read_sides((data, test), settings)
    result = {
        "rows": found.rows.rows_read,
        "text": [found.text],
        "label": found.label,
        "task": "translate",
    }
    scored = None
    if model:
        rows, provenance = unseen_rows(
            others or found.rows, model.splits, False, model.knows_its_rows
        )
        scored = model, rows, model.answers(rows.texts)
        result |= translation_score(rows.labels, scored[2]) | provenance
        result["baselines"] = copying_score(rows.labels, rows.texts)
    page = review_translator(result, found.rows, others, scored, Path(found.tables[0].source).name)
    if out is not None:
        _write(out, result, page)
        console.say(f"Wrote {REPORT} and {FINDINGS} to {out}.")
    return result


def audit_files(
    data: Any, test: Any, name: str | None, out: Path | None, settings: Settings, overwrite: bool
) -> dict[str, Any]:
    """`name` is that of the model, if there is one."""
    with ExitStack() as stack:
        if out is not None:
            stack.enter_context(locked(out.resolve()))
            _check_output(
                out, [path for source in (data, test, name) for path in paths_in(source)], overwrite
            )
        device = choose_device(settings.device, settings.threads)
        model = None if name is None else load_model(name, settings.device, settings.threads)
        if isinstance(model, Generator) or (settings.task == "translate" and model is None):
            return _audit_pairs(data, test, model, out, settings)
        if model is not None:
            model.check_head()
            settings = replace(settings, task=cast(TrainedTask, model.card.task))
        files = read_files((data, None, test), settings, model.card if model else None)
        if model is not None:
            model.check_readable(files.data, files.columns)
        rows = files.data.with_extras(kin=families(files.data.texts, files.data.strata))
        # Even with a model, the labels are judged by an encoder that has not learned them.
        saved = open_saved(settings.base) if settings.base else None
        (base,) = choose_bases(rows.texts, "classify", settings, saved)
        embed = None if files.task == "tag" else embedder(base, settings, device)
        tokenizer = model.tokenizer if model else base.tokenizer
        subject = Subject(
            files.task,
            rows,
            files.test,
            tokenizer,
            embed,
            rows,
            embed(rows.texts) if embed else None,
        )
        card = Card(task=files.task, labels=files.labels, columns=files.columns)
        review = Review(subject, codec_for(card), model)
        for found in _judge(model, files) if model else ():
            if isinstance(found, Judged):
                review.judged = found
            else:
                review.findings.append(found)
        more: dict[str, Check] = {}
        if model and (judged := review.judged):
            explained = judged.scored.examples, judged.file, _EXPLAINED_CHARACTERS
            more["explanations"] = partial(in_brief, model, *explained)
        review.run(more)
        result = {
            "rows": rows.rows_read,
            **files.columns.model_dump(),
            "task": files.task,
            **(review.judged.score if review.judged else {}),
            **review.result(),
        }
        if out is not None:
            _write(
                out, result, render(result, review.exhibits(), Path(files.tables[0].source).name)
            )
            images = files.columns.text[0] if tokenizer.image else None
            write_sheet(out / SHEET, files.tables[0], result["findings"], images)
            console.say(f"Wrote {REPORT}, {FINDINGS} and {SHEET} to {out}.")
    return result
