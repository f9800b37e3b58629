"""One run of `shrink`, from a model and perhaps data to a faster model."""

import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from headwise import console
from headwise.data.corpus import as_table
from headwise.data.examples import fingerprint
from headwise.data.labels import names_in
from headwise.data.reading import paths_in
from headwise.errors import GuardError, InputError, listing
from headwise.loading import load_model
from headwise.metrics.baselines import sample_of
from headwise.models.device import borrowed_torch
from headwise.recipe import output, refitting
from headwise.recipe.embedder_shrinking import shrink_embedder
from headwise.recipe.generator_shrinking import shrink_generator
from headwise.recipe.journal import Journal
from headwise.recipe.students import pretrained_student
from headwise.report.html import render_search
from headwise.runtime import folder
from headwise.runtime.files import locked, scratch_beside
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.running import outputs_for
from headwise.runtime.splits import SplitRecord, run_folder
from headwise.shrinking.candidates import Candidate, Graph
from headwise.shrinking.rows import Division, divide
from headwise.shrinking.search import Search
from headwise.sources import Source, open_source
from headwise.spec.config import seconds
from headwise.spec.settings import Settings

TIME_LIMIT = "10m"
_SURVEYED_CHARACTERS = 100_000


@dataclass(frozen=True)
class Request:
    model: str
    out: Path
    sources: tuple[Any, ...]  # data, validation data and unlabelled texts, or None for any
    max_drop: float  # in points
    student: str | None
    settings: Settings
    overwrite: bool
    started: float


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    card: folder.Card
    prototypes: Prototypes | None
    record: SplitRecord | None
    report: dict[str, Any]


def shrink_model(request: Request) -> Predictor | Generator:
    out, settings = request.out, request.settings
    request = replace(request, sources=tuple(map(as_table, request.sources)))
    given = (*request.sources, request.model, request.student)
    with ExitStack() as stack:
        stack.enter_context(locked(out.resolve()))
        inputs, journal = (
            [p for source in given for p in paths_in(source)],
            Journal(run_folder(out), 0),
        )
        output.check_output(out, inputs, journal, False, request.overwrite)
        scratch = stack.enter_context(scratch_beside(out))
        device = stack.enter_context(borrowed_torch(settings.device, settings.threads))
        original = open_source(request.model)
        if original.card.generation:
            if request.student or request.sources[2] is not None:
                raise InputError(
                    "A model that writes only gets int8: no student, so no more texts."
                )
            report = shrink_generator(
                original, request.sources[:2], request.max_drop, settings, scratch, out
            )
        elif original.card.only_embeds:
            if request.student:
                raise InputError("A model that only embeds gets int8, and no student.")
            report = shrink_embedder(
                original, request.sources, request.max_drop, settings, scratch, out
            )
        else:
            if all(source is None for source in request.sources):
                outcome = _without_data(original, scratch)
            else:
                original.model.to(device)
                outcome = _search(request, original, scratch)
            _save(outcome, original, scratch / "model", out)
            report = outcome.report
        journal.discard()
        report |= {
            "out": str(out),
            "bytes": sum(path.stat().st_size for path in out.glob("*-*/*")),
            "original_bytes": sum(w.nbytes for t in original.towers for w in t.model.parameters()),
            "seconds": time.monotonic() - request.started,
        }
        page = render_search(report, out.resolve().name) if report["candidates"] else None
        output.save_report(out, report, page)
        output.forget_recipes(out)
    model = load_model(str(out), "cpu", settings.threads)
    model.report = report
    return model


def _without_data(original: Source, scratch: Path) -> Outcome:
    console.say("Making the int8 model.")
    candidate = Candidate("int8", Graph.of(original.model, original.tokenizer, scratch / "int8"))
    card = refitting.withdraw_promise(original.card, "there are no labelled rows to renew it")
    report = {"chosen": 1, "candidates": []}
    return Outcome(candidate, card, original.prototypes, original.splits, report)


def _untaught(original: Source, rows: Division) -> list[str]:
    """Labels that no text shows. A student would forget them, and no guard row might tell."""
    shown = {name for label in rows.taught.labels if label is not None for name in names_in(label)}
    if None in rows.taught.labels and not shown >= {*original.card.labels}:
        answers = original.predictor().answers(sample_of(rows.taught, _SURVEYED_CHARACTERS).texts)
        shown |= {name for answer in answers for name in names_in(answer)}
    return [name for name in original.card.labels if name not in shown]


def _search(request: Request, original: Source, scratch: Path) -> Outcome:
    settings, predictor = request.settings, original.predictor()
    rows = divide(predictor, request.sources, settings)
    pretrained = None
    if rows.taught:
        pretrained = pretrained_student(original, request.student, rows.taught.texts, settings)
    search = Search(original, rows.guard, rows.labelled, request.max_drop / 100, settings, scratch)
    if (unseen := 300 / len(rows.guard)) > max(request.max_drop, 1):  # the rule of three
        console.warn(
            f"With {len(rows.guard)} rows, the guard can miss a drop of {unseen:.1f} points even "
            "if no answer changes. Give more with --validation."
        )
    if not rows.taught:
        console.say("There are no texts to teach a student, so only int8 is tried.")
    elif untaught := _untaught(original, rows):
        console.warn(
            f"No text shows {listing(untaught)}, which a student would forget, so only int8 is "
            "tried. Give --data with every label."
        )
    else:
        deadline = request.started + seconds(settings.time_limit or TIME_LIMIT)
        search.try_students(rows.taught, pretrained, deadline)
    best = search.best
    report = {
        "chosen": best and best.number,
        "metric": search.guard.codec.headline,
        "max_drop": request.max_drop,
        "guard_rows": len(rows.guard),
        "labelled": rows.labelled,
        "scored_on": "unseen_rows" if predictor.knows_its_rows else "unchecked_rows",
        "original": search.original_facts,
        "candidates": [{"name": t.candidate.name, **t.facts, **t.verdict} for t in search.tried],
    }
    if best is None:
        raise GuardError(report)
    runner = best.candidate.runner(outputs_for(original.card), settings.threads)
    prototypes = predictor.prototypes
    if prototypes and best.number > 1:
        prototypes = refitting.fresh_prototypes(original, runner, rows.taught)
    card, promise = refitting.with_abstention(original, best.codec.card, runner, prototypes, rows)
    origin = original.card.origin or folder.Origin(
        base=Path(request.model).name if Path(request.model).exists() else request.model,
        revision=original.revision,
        seed=settings.seed,
        data_fingerprint=fingerprint([rows.taught, rows.guard]),
        split_fingerprint="",
    )
    changes = {
        "split_fingerprint": rows.record.fingerprint,
        "ancestors_recorded": predictor.knows_its_rows,
    }
    card = card.model_copy(update={"origin": origin.model_copy(update=changes)})
    return Outcome(best.candidate, card, prototypes, rows.record, report | {"promise": promise})


def _save(outcome: Outcome, original: Source, staged: Path, out: Path) -> None:
    candidate = outcome.candidate
    if outcome.prototypes and outcome.card.abstention.distance_limit is not None:
        outcome.prototypes.save(candidate.graph.folder / folder.PROTOTYPES)
    staged.mkdir()
    parts: dict[str, folder.Part] = {}
    graphs: dict[folder.Role, Any] = {"classifier": candidate.graph, "fallback": candidate.fallback}
    for name, graph in graphs.items():
        if graph is not None:
            shutil.copytree(graph.folder, staged / name)  # Windows cannot move a mapped file
            gap, tokenizer = None if parts else candidate.sure_gap, original.tokenizer
            parts[name] = output.sealed_part(
                staged, name, graph.spec, tokenizer, weights="int8", sure_gap=gap
            )
    output.publish(staged, outcome.card, parts, outcome.record, out)
