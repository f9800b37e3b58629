"""A trained model as users hold it, whatever runs it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from headwise import console
from headwise.data.batching import by_length
from headwise.data.columns import holds_predictions, label_column, text_column
from headwise.data.examples import Examples, labelled
from headwise.data.reading import CHUNK_ROWS, format_of, known_format, read_chunks, read_tables
from headwise.data.table import Table, from_object
from headwise.data.tokenizing import Tokenizer, Tokens
from headwise.data.writing import write_results
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.runtime.codec import ClassifyCodec, Label, Prediction
from headwise.runtime.files import locked, refuse_overlap, replacing
from headwise.runtime.folder import Card
from headwise.runtime.splits import SplitRecord


class Runner(Protocol):
    """Arrays in, arrays out."""

    token_budget: int

    def __call__(self, batch: Tokens) -> Floats: ...


def run_all(runner: Runner, tokens: Tokens) -> Floats:
    """The outputs for one or more texts, in their order."""
    batches = list(by_length(np.arange(len(tokens)), tokens.lengths, runner.token_budget))
    outputs = np.concatenate([runner(tokens.take(rows)) for rows in batches])
    return outputs[np.argsort(np.concatenate(batches))]


def warn_of_cuts(cut: int, rows: int, max_length: int) -> None:
    if cut:
        console.warn(
            f"{cut:,} of {console.plural(rows, 'text')} ran past {max_length:,} tokens; "
            "the model reads only that many from the start of each."
        )


class Predictor:
    def __init__(
        self, card: Card, tokenizer: Tokenizer, runner: Runner, splits: SplitRecord | None = None
    ) -> None:
        self.card = card
        self.tokenizer = tokenizer
        self.runner = runner
        self.splits = splits
        self.codec = ClassifyCodec(card)
        self.report: dict[str, Any] | None = None  # set on the model that `train` returns

    def __repr__(self) -> str:
        return f"<headwise classifier: {listing(self.labels)}>"

    @property
    def labels(self) -> list[Label]:
        return self.codec.labels

    def logits(self, texts: Sequence[str]) -> Floats:
        """Uncalibrated outputs, one column for each of `labels`."""
        outputs, cut = [], 0
        with console.progress("Predicting") as advance:
            for start in range(0, max(len(texts), 1), CHUNK_ROWS):
                logits, cut_here = self._run(texts[start : start + CHUNK_ROWS])
                outputs.append(logits)
                cut += cut_here
                advance(start + len(logits), len(texts), "")
        warn_of_cuts(cut, len(texts), self.tokenizer.max_length)
        return np.concatenate(outputs)

    def predict(
        self, data: Any, *, text: str | Sequence[str] | None = None, encoding: str | None = None
    ) -> list[Prediction]:
        """A prediction for each row of a file, table or list of texts, or for one text."""
        return [result for _, results in self.stream(data, text, encoding) for result in results]

    def predict_to(
        self,
        data: Any,
        out: str | os.PathLike[str],
        *,
        text: str | Sequence[str] | None = None,
        encoding: str | None = None,
        overwrite: bool = False,
    ) -> int:
        """Write each row with its prediction to the file `out`, and return how many there were."""
        out, source, rows = Path(out), _as_path(data), 0
        format_of(out)
        refuse_overlap(out, [source] if source else [])

        def counted() -> Iterator[tuple[Table, list[Prediction]]]:
            nonlocal rows
            for table, results in self.stream(data, text, encoding):
                rows += len(results)
                yield table, results

        with locked(out):
            _check_replaceable(out, overwrite)
            with replacing(out) as partial, partial.open("wb") as file:
                write_results(file, out, counted(), self.codec.example())
        return rows

    def stream(
        self, data: Any, text: str | Sequence[str] | None = None, encoding: str | None = None
    ) -> Iterator[tuple[Table, list[Prediction]]]:
        """Runs of rows with their predictions, so that a file need not fit in memory."""
        source = _as_path(data)
        tables: Iterable[Table] = (
            read_chunks(source, encoding)
            if source
            else [from_object([data] if isinstance(data, str) else data)]
        )
        column, rows, cut = None, 0, 0
        with console.progress("Predicting") as advance:
            for table in tables:
                if column is None:
                    column = self.text_column(table, text)
                    if source:
                        console.say(f"Reading text from the column {column!r}.")
                texts = table.texts(column)
                logits, cut_here = self._run(texts)
                rows, cut = rows + len(texts), cut + cut_here
                advance(rows, None, "rows")
                yield table, self.codec.decode(logits, texts)
        warn_of_cuts(cut, rows, self.tokenizer.max_length)

    def evaluate(
        self,
        data: Any,
        *,
        text: str | Sequence[str] | None = None,
        label: str | None = None,
        encoding: str | None = None,
        train: Any = None,
        include_seen: bool = False,
    ) -> dict[str, Any]:
        """Score the rows of `data` that neither trained nor chose this model.

        `train` is data for the TF-IDF baseline to learn from, since a model holds no rows.
        """
        from headwise.runtime.evaluation import baseline_scores, unseen_rows

        def examples(source: Any) -> tuple[Examples, str, str]:
            tables = read_tables(source, encoding)
            own = self.card.columns.label if self.card.columns else None
            named = label or (own if own in tables[0].columns else None)
            text_name = self.text_column(tables[0], text, named)
            label_name = label_column(tables[0], named, text_name)
            rows = labelled(tables, text_name, label_name).spelled_as(self.card.labels)
            return rows, text_name, label_name

        every, text_name, label_name = examples(data)
        console.say(f"Reading text from the column {text_name!r} and labels from {label_name!r}.")
        if not {*every.labels} & {*self.card.labels}:
            raise InputError(
                f"No label in the column {label_name!r} ({listing(sorted({*every.labels}))}) "
                f"is one of the model's ({listing(self.card.labels)})."
            )
        scored, provenance = unseen_rows(every, self.splits, include_seen)
        baselines = baseline_scores(
            self.card, scored, None if train is None else examples(train)[0]
        )
        return {
            "rows": every.rows_read,
            "text": [text_name],
            "label": label_name,
            **self.codec.score(self.logits(scored.texts), scored.labels),
            **provenance,
            "baselines": baselines,
        }

    def text_column(
        self, table: Table, named: str | Sequence[str] | None, label: str | None = None
    ) -> str:
        """The column named, else the one that the model was trained on, else the evident one."""
        own = self.card.columns
        if not named and own and all(name in table.columns for name in own.text):
            named = own.text
        named = [named] if isinstance(named, str) else named
        return text_column(table, named, label or (own.label if own else None))

    def _run(self, texts: Sequence[str]) -> tuple[Floats, int]:
        if not texts:
            return np.empty((0, len(self.labels))), 0
        tokens = self.tokenizer.encode(texts)
        logits = run_all(self.runner, tokens)
        if not np.isfinite(logits).all():
            raise InputError(
                "The model gave a score that is not a number: its weights are damaged."
            )
        return logits, int(tokens.cut.sum())


def _as_path(data: Any) -> Path | None:
    """A string is a text unless it is named like a data file and could be one."""
    if isinstance(data, str) and len(data) < 250 and known_format(Path(data)):
        return Path(data) if " " not in data or Path(data).exists() else None
    return Path(data) if isinstance(data, os.PathLike) else None


def _check_replaceable(out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"--out {out} is a folder.")
    if not out.exists():
        return
    try:
        out.open("rb+").close()
    except OSError as error:
        raise InputError(
            f"Cannot write {out}: {error.strerror}. If it is open in Excel, close it."
        ) from None
    if overwrite or not out.stat().st_size:
        return
    with suppress(InputError):
        if holds_predictions(next(read_chunks(out))):
            return
    raise InputError(f"{out} exists and does not hold predictions. --overwrite replaces it.")
