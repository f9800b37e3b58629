"""One run of `explain`, from a user's rows to explanations and what they say together."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from headwise import console
from headwise.auditing.findings import Finding, sampled
from headwise.auditing.quoting import summary as graded_findings
from headwise.data.examples import Examples
from headwise.data.picture_columns import check_read
from headwise.data.pictures import pictures_in
from headwise.data.reading import FORMATS, paths_in, suffix_of
from headwise.data.table import Table, cell_text
from headwise.data.writing import write_results
from headwise.errors import InputError, listing
from headwise.explaining import heads as attention_heads
from headwise.explaining.asking import Asked, Asker
from headwise.explaining.explainer import Explainer, Explanation
from headwise.explaining.summary import Summary, rationale_spans
from headwise.metrics.baselines import sample_of
from headwise.report import explanations as drawing
from headwise.report.html import is_report
from headwise.runtime.files import locked, refuse_overlap, replacing, write_text
from headwise.runtime.generator import Generator
from headwise.runtime.model import check_replaceable
from headwise.runtime.predictor import Predictor
from headwise.spec.search import Search

MAX_CHARACTERS = 200_000
_ROWS_AT_ONCE, _ROWS_ON_A_PAGE = 32, 200
_READING = ("text", "sheet", "encoding", "header")
_BRIEF_ROWS = 400


class Explanations(list[Explanation]):
    """One for each row, or for the first few if the rest went to a file. `texts` are theirs, and
    `report` is what they say together."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []
        self.report: dict[str, Any] = {}

    def _repr_html_(self) -> str:
        return drawing.notebook_view(self.texts[:_ROWS_ON_A_PAGE], self)


@dataclass
class _Run:
    model: Predictor | Generator
    asker: Asker
    explainer: Explainer
    summary: Summary
    rationale: str | None
    most_rows: int | None

    def __post_init__(self) -> None:
        self.sample: list[Asked] = []

    def chunks(
        self, rows: Iterable[tuple[Table, list[str]]]
    ) -> Iterator[tuple[Table, list[str], list[Explanation]]]:
        with console.progress("Explaining") as advance:
            for table, texts in rows:
                left = None if self.most_rows is None else self.most_rows - self.summary.rows
                texts = texts[:left]
                table = replace(table, columns={k: v[:left] for k, v in table.columns.items()})
                found = []
                for explanation in self._explained(table, texts):
                    found.append(explanation)
                    advance(self.summary.rows, table.first_row + len(texts), "")
                check_read(pictures_in(texts), table)
                yield table, texts, found
                if self.summary.rows == self.most_rows:
                    return

    def _explained(self, table: Table, texts: list[str]) -> Iterator[Explanation]:
        marked = table.cells(self.rationale) if self.rationale else None
        for n, text in enumerate(texts, table.first_row + 1):
            if len(text) > MAX_CHARACTERS:
                raise InputError(
                    f"{table.source}, data row {n:,} is over {MAX_CHARACTERS:,} characters, the "
                    "limit for an explanation."
                )
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            asked = list(self.asker.ask(texts[start : start + _ROWS_AT_ONCE]))
            self.explainer.choose(asked, len(texts))
            self.sample += [row for row in asked if row.cases][
                : attention_heads.MOST_ROWS - len(self.sample)
            ]
            found = zip(asked, self.explainer.explain(asked), strict=True)
            for n, (row, explanation) in enumerate(found, start):
                spans = None if marked is None else rationale_spans(marked[n], row.text)
                if marked and not spans and cell_text(marked[n]).strip() not in ("", "[]"):
                    self.summary.lost_rationales.append(table.first_row + n + 1)
                self.summary.add(table.first_row + n, row.text, explanation, spans)
                yield explanation


def _check_output(out: Path, data: Any, overwrite: bool) -> None:
    refuse_overlap(out, [path for path in paths_in(data) if os.path.exists(path)])  # noqa: PTH110 (never raises)
    if out.suffix.lower() == ".html":
        if out.is_dir() or (out.exists() and not (overwrite or is_report(out))):
            raise InputError(f"{out} exists and is not from headwise. --overwrite replaces a file.")
    elif FORMATS.get(suffix_of(out)) in ("json", "jsonl"):
        check_replaceable(out, overwrite)
    else:
        raise InputError(f"Explanations are nested, so --out {out} must be .jsonl, .json or .html.")


def explain(
    model: Any,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    method: str = "auto",
    target: Any = None,
    against: Any = None,
    keywords: str | Sequence[str] = (),
    rationale: str | None = None,
    heads: bool = False,
    rows: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Explanations:
    reading = {key: options.pop(key) for key in _READING if key in options}
    options = {key: value for key, value in options.items() if value is not None}
    if isinstance(model, Generator) and options.keys() <= Search.__annotations__.keys():
        model = model.with_search(**options)
    elif options:
        raise InputError(f"explain has no option {listing(options)} for this model.")
    if rows is not None and rows < 1:
        raise InputError("--rows must be 1 or more.")
    if model.reads_images and (keywords or rationale):
        raise InputError("--keywords and --rationale are for text.")
    given = keywords.replace("，", ",").split(",") if isinstance(keywords, str) else keywords
    summary = Summary(model.card, [word.strip() for word in given if word.strip()])
    run = _Run(
        model,
        Asker(model, target, against),
        Explainer(model, method, target is not None or against is not None),
        summary,
        rationale,
        rows,
    )
    insides = attention_heads.check_heads(run.explainer.insides) if heads else None
    kept, path = Explanations(), None if out is None else Path(out).expanduser()
    views: list[dict[str, Any]] = []

    def chunks() -> Iterator[tuple[Table, list[Explanation]]]:
        for table, texts, found in run.chunks(model.read_rows(data, **reading)):
            room = None if path is None else _ROWS_ON_A_PAGE - len(kept)
            kept.texts += texts[:room]
            kept.extend(found[:room])
            yield table, found

    with ExitStack() as stack:
        if path is not None:
            stack.enter_context(locked(path))
            _check_output(path, data, overwrite)
        every, page = chunks(), path is not None and path.suffix.lower() == ".html"
        if path is None or page:
            for _ in every:
                pass
        else:
            first = next(every)
            with replacing(path) as partial, partial.open("wb") as file:
                keys = dict.fromkeys(key for found in first[1] for key in found)
                write_results(file, path, chain([first], every), keys)
        summary.warn_of_lost_rationales()
        kept.report = {
            "rows": summary.rows,
            "task": model.card.task,
            "method": run.explainer.method,
            "methods_tried": run.explainer.tried,
            **summary.result(),
            **graded_findings(list(summary.findings())),
        }
        if insides and run.sample:
            kept.report["heads"], views = attention_heads.analyse(model, insides, run.sample)
        if path is not None and page:
            write_text(path, drawing.page(kept.texts, kept, kept.report, views, path.stem))
    return kept


def in_brief(model: Predictor, rows: Examples, file: Any, characters: int) -> Iterator[Finding]:
    """For an audit: the words behind each label, and the part that punctuation plays."""
    explainer = Explainer(model)
    explainer.choose([], 0)
    if model.reads_images or (explainer.method == "occlusion" and model.card.task == "tag"):
        return
    short = np.flatnonzero([len(text) <= characters / 4 for text in rows.texts])
    if not len(short):
        return
    some, summary = (
        sample_of(rows.take(sampled(short, _BRIEF_ROWS)), characters),
        Summary(model.card),
    )
    asked = list(Asker(model, None, None).ask(some.texts))
    found = explainer.explain(asked, checked=False)
    for number, text, explanation in zip(some.numbers.tolist(), some.texts, found, strict=True):
        summary.add(number - 1, text, explanation)
    yield from (replace(finding, file=file) for finding in summary.findings())
    yield Finding(
        "words",
        "info",
        f"The words that count most for each label were found by {explainer.method}, on "
        f"{console.plural(len(some), 'row')}.",
        "Look for any that should not matter. `headwise explain` shows more, row by row.",
        evidence={"words": summary.result()["words"]},
    )
