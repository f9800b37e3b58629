"""One run of `topics`, from texts to a model that assigns them, a sheet and a report."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headwise import console
from headwise.clustering.topics import Topics
from headwise.data.columns import text_columns
from headwise.data.corpus import as_table
from headwise.data.examples import Examples, Rows, fingerprint
from headwise.data.reading import Options, is_plain, paths_in, read_lines, read_tables, suffix_of
from headwise.data.scripts import readable_scripts
from headwise.data.table import Table
from headwise.data.writing import write_results
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.models.device import borrowed_torch
from headwise.recipe import output
from headwise.recipe.bases import Base, choose_bases
from headwise.recipe.embedding import fastest_embedder
from headwise.recipe.journal import Journal
from headwise.report.topics import render_topics
from headwise.runtime.files import locked, refuse_overlap, replacing, scratch_beside
from headwise.runtime.folder import Abstention, Card, Columns, Origin
from headwise.runtime.model import check_replaceable
from headwise.runtime.predictor import Predictor
from headwise.runtime.splits import NO_SPLITS, run_folder
from headwise.sources import Source, open_saved
from headwise.spec.settings import Settings

_FEWEST_TEXTS = 10


def sheet_path(model: Path) -> Path:
    return model.resolve().with_name(f"{model.resolve().name}.topics.csv")


def _read(data: Any, settings: Settings) -> tuple[list[Table], str, Examples]:
    """The tables, their column of text, and the rows that are not blank."""
    paths = paths_in(data)
    lines = bool(paths) and all(is_plain(p) and suffix_of(p) == ".txt" for p in paths)
    lines = lines and not (settings.text or settings.header)
    names = tuple(settings.text or ())
    options = Options(settings.encoding, settings.sheet, settings.header, names)
    tables = (read_lines if lines else read_tables)(data, options)
    (column,) = text_columns(tables[0], settings.text, count=1)
    texts = [text for table in tables for text in table.texts(column)]
    every = Examples(texts, [None] * len(texts), np.arange(1, len(texts) + 1), len(texts))
    rows = every.where(np.array([bool(text.strip()) for text in texts], np.bool_))
    console.say(f"Read {console.plural(len(texts), 'row')}: text from {listing([column])}.")
    if blank := len(every) - len(rows):
        console.warn(f"Left out {console.plural(blank, 'row')} with a blank text.")
    return tables, column, rows


def _sheet_rows(
    tables: list[Table], card: Card, topics: Rows, confidence: Floats
) -> Iterator[tuple[Table, list[dict[str, Any]]]]:
    """`train` takes the column `label`, and leaves out the outliers, whose cell is blank."""
    names, done = [*dict.fromkeys(name for table in tables for name in table.columns)], 0
    shown = [" ".join(words[:4]) for words in card.keywords or ()]
    for table in tables:
        cells = {n: table.cells(n) if n in table.columns else [None] * len(table) for n in names}
        own = slice(done, done := done + len(table))
        results = [
            {"label": topic, "keywords": shown[topic], "confidence": round(sure, 3)}
            if topic >= 0
            else dict.fromkeys(("label", "keywords", "confidence"))
            for topic, sure in zip(topics[own].tolist(), confidence[own].tolist(), strict=True)
        ]
        yield Table(table.source, cells), results


def _found(
    rows: Examples, count: int | None, settings: Settings, device: torch.device, scratch: Path
) -> tuple[Base, Topics]:
    _, firsts, copies = np.unique(rows.hashes, return_index=True, return_inverse=True)
    if len(firsts) < (fewest := max(_FEWEST_TEXTS, 2 * (count or 0))):
        who = f"--topics {count}" if fewest > _FEWEST_TEXTS else "This"
        raise InputError(f"{who} needs {fewest:,} different texts, and there are {len(firsts):,}.")
    # By content, so that neither copies nor the order of the rows shape the topics.
    texts = [rows.texts[n] for n in firsts]
    saved = open_saved(settings.base) if settings.base else None
    (base,) = choose_bases(texts, "classify", settings, saved)
    vectors = fastest_embedder(base, texts, settings, device, scratch)(texts)
    if len(np.unique(vectors[:5000].round(3), axis=0)) < max(count or 0, 3):
        raise InputError("The base gives these texts the same vector. Choose another --base.")
    console.say("Finding the topics.")
    return base, Topics(texts, vectors, copies, rows.numbers[firsts] - 1, count, settings.seed)


def _model(base: Base, topics: Topics, rows: Examples, column: str, settings: Settings) -> Source:
    card = Card(
        labels=[*map(str, range(len(topics.sizes)))],
        label_type="integer",
        class_rows=topics.sizes,
        window_sharpness=0,
        columns=Columns.of([column], ["label"]),
        abstention=Abstention(distance_limit=topics.limit),
        origin=Origin(
            **base.lineage,
            seed=settings.seed,
            data_fingerprint=fingerprint([rows]),
            split_fingerprint=NO_SPLITS.fingerprint,
        ),
        scripts=readable_scripts(base.tokenizer, topics.texts),
        keywords=topics.keywords,
    )
    model, head = base.with_head(len(topics.sizes), settings), topics.clusters.head
    tensors = {"out.weight": head[:-1].T, "out.bias": head[-1]}
    model.head.load_state_dict({name: torch.from_numpy(a) for name, a in tensors.items()})
    return Source(model, card, base.tokenizer, NO_SPLITS, topics.means)


def _check_outputs(out: Path, inputs: list[Path], journal: Journal, overwrite: bool) -> None:
    output.check_output(out, inputs, journal, False, overwrite)
    refuse_overlap(sheet := sheet_path(out), inputs)
    if sheet.exists() and not overwrite:
        raise InputError(f"{sheet} may hold your corrections. Move it, or add --overwrite.")
    check_replaceable(sheet, True)


def find_topics(
    data: Any, out: Path, count: int | None, settings: Settings, overwrite: bool, started: float
) -> Predictor:
    data, sheet = as_table(data), sheet_path(out)
    with ExitStack() as stack:
        stack.enter_context(locked(out.resolve()))
        inputs = [path for source in (data, settings.base) for path in paths_in(source)]
        _check_outputs(out, inputs, journal := Journal(run_folder(out), 0), overwrite)
        scratch = stack.enter_context(scratch_beside(out))
        device = stack.enter_context(borrowed_torch(settings.device, settings.threads))

        tables, column, rows = _read(data, settings)
        base, topics = _found(rows, count, settings, device, scratch)
        assignments, confidence = np.full(rows.rows_read, -1), np.zeros(rows.rows_read)
        assignments[rows.numbers - 1] = topics.assignments
        confidence[rows.numbers - 1] = topics.confidence
        report = {"rows": rows.rows_read, "text": [column], "base": base.name}
        report |= topics.summary() | {"assignments": assignments.tolist()}

        source, staged = _model(base, topics, rows, column, settings), scratch / "model"
        part = output.staged_part(staged, "classifier", source.model, base.tokenizer, topics.means)
        page = render_topics(report, topics.dots(), out.resolve().name)
        with replacing(sheet) as partial, partial.open("wb") as file:
            chunks = _sheet_rows(tables, source.card, assignments, confidence)
            write_results(file, sheet, chunks, {"label": 0, "keywords": "", "confidence": 0.0})
            output.publish(staged, source.card, {"classifier": part}, NO_SPLITS, out)
        journal.discard()
        output.forget_recipes(out)
        output.save_report(out, report, page)
        source.model.to(device)
    model = source.predictor()
    model.report = report | {"seconds": time.monotonic() - started}
    return model
