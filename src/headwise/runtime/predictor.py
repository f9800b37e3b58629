"""A trained model as users hold it, whatever runs it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headwise import console
from headwise.data.batching import within_budget
from headwise.data.columns import holds_predictions, label_columns, text_columns
from headwise.data.examples import Examples, labelled, read_texts
from headwise.data.labels import spelling_key
from headwise.data.reading import CHUNK_ROWS, Options, known_format, read_chunks, read_tables
from headwise.data.table import Table, from_object
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Tokens
from headwise.data.writing import check_output, write_results
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.runtime import abstention
from headwise.runtime.codecs import Prediction, codec_for
from headwise.runtime.files import locked, refuse_overlap, replacing
from headwise.runtime.folder import Card, Columns
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.running import Runner, run_all, warn_of_cuts
from headwise.runtime.splits import SplitRecord

if TYPE_CHECKING:
    from headwise.runtime.evaluation import Scored

Names = str | Sequence[str] | None
_CHARACTERS_AT_ONCE = 1_000_000


class Chunk(NamedTuple):
    table: Table
    texts: list[str]
    results: list[Prediction]


class Reading(NamedTuple):
    """What a model makes of some texts."""

    logits: Floats
    distances: Floats | None  # the strangeness of each text, if the model judges that
    moments: Floats | None  # the sums of the texts' vectors and of their squares, if it gives any


class Predictor:
    """In its methods, `reading` is any of `encoding`, `sheet` and `header`."""

    def __init__(
        self,
        card: Card,
        tokenizer: Tokenizer,
        runner: Runner,
        splits: SplitRecord | None = None,
        prototypes: Prototypes | None = None,
    ) -> None:
        """The runner gives at least what `outputs_for(card)` says."""
        self.card = card
        self.prototypes = None if card.abstention.distance_limit is None else prototypes
        self.tokenizer = tokenizer
        self.runner = runner
        self.splits = splits
        self.codec = codec_for(card)
        self.revision: str | None = None  # of a model from the hub
        self.report: dict[str, Any] | None = None  # set on a model that `train` or `shrink` returns

    def __repr__(self) -> str:
        return f"<headwise {self.codec.kind}{': ' * bool(self.labels)}{listing(self.labels)}>"

    @property
    def labels(self) -> list[Any]:
        return self.codec.labels

    @property
    def knows_its_rows(self) -> bool:
        """Whether every row that it or an ancestor has seen is on record."""
        origin = self.card.origin
        return self.splits is not None and (origin is None or origin.ancestors_recorded)

    def logits(self, texts: Sequence[str]) -> Floats:
        """Uncalibrated outputs: a row for each text, or for each of a tagger's units."""
        return self.outputs(texts).logits

    def answers(self, texts: Sequence[str]) -> list[Any]:
        """In the form of labels. For probing the model, so without progress or warnings."""
        return self.codec.answers(self._run(texts, lambda done: None)[0].logits, texts)

    def judge(self, examples: Examples) -> "Scored":
        from headwise.runtime.evaluation import Scored

        return Scored.of(self.codec, examples, *self.outputs(examples.texts))

    def predict(self, data: Any, *, text: Names = None, **reading: Any) -> list[Prediction]:
        """A prediction for each row of a file, table or list of texts, or for one text."""
        return [row for chunk in self.stream(data, text=text, **reading) for row in chunk.results]

    def predict_to(
        self,
        data: Any,
        out: str | os.PathLike[str],
        *,
        text: Names = None,
        overwrite: bool = False,
        **reading: Any,
    ) -> int:
        """Write each row with its prediction to the file `out`, and return how many there were."""
        out, source, rows = Path(out), self._source(data), 0
        refuse_overlap(out, [source] if isinstance(source, Path) else [])

        def counted(chunks: Iterable[Chunk]) -> Iterator[tuple[Table, list[Prediction]]]:
            nonlocal rows
            for chunk in chunks:
                rows += len(chunk.results)
                yield chunk.table, chunk.results

        with locked(out):
            _check_replaceable(out, overwrite)
            check_output(out, source, self._options(text, None, reading))
            chunks = self.stream(source, text=text, **reading)
            first = next(chunks)
            example = self.codec.example(first.texts[0] if first.texts else "")
            abstention.mark([example], np.zeros(1), self.card.abstention)
            example["abstain_reason"] = "blank"
            with replacing(out) as partial, partial.open("wb") as file:
                write_results(file, out, counted(chain([first], chunks)), example)
        return rows

    def stream(self, data: Any, *, text: Names = None, **reading: Any) -> Iterator[Chunk]:
        """Runs of rows with their predictions, so that a file need not fit in memory."""
        source, options = self._source(data), self._options(text, None, reading)
        tables = read_chunks(source, options) if isinstance(source, Path) else [source]
        columns, rows, cut = None, 0, 0
        with console.progress("Predicting") as advance:

            def counted(done: int) -> None:
                advance(rows + done, None, "rows")

            for table in tables:
                if columns is None:
                    columns = self._text_columns(table, _as_names(text))
                    if table is not source:
                        console.say(f"Reading text from {listing(columns)}.")
                texts = read_texts(table, columns, self.card.task)
                read, cut_here = self._run(texts, counted)
                rows, cut = rows + len(texts), cut + cut_here
                yield Chunk(table, texts, self.results(read, texts))
        warn_of_cuts(cut, rows, self.tokenizer.framing.max_length)

    def evaluate(
        self,
        data: Any,
        *,
        text: Names = None,
        label: Names = None,
        train: Any = None,
        include_seen: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Score the rows of `data` that neither trained nor chose this model.

        `train` is data for the baselines to learn from, since a model holds no rows.
        """
        from headwise.runtime.evaluation import apart_from, baseline_scores, unseen_rows

        every, columns = self.labelled(data, text=text, label=label, **reading)
        rows, provenance = unseen_rows(every, self.splits, include_seen)
        if provenance["scored_on"] == "unseen_rows" and not self.knows_its_rows:
            provenance["scored_on"] = "unchecked_rows"
        learned = None
        if train is not None:
            learned = apart_from(self.labelled(train, text=text, label=label, **reading)[0], rows)
        return {
            "rows": every.rows_read,
            **columns.model_dump(),
            **self.judge(rows).score(self.codec),
            **provenance,
            "baselines": baseline_scores(self.codec, [(learned, rows)]),
        }

    def tables(
        self, data: Any, text: Names = None, label: Names = None, **reading: Any
    ) -> list[Table]:
        return read_tables(data, self._options(text, label, reading))

    def texts(self, table: Table, text: Names = None) -> tuple[list[str], list[str]]:
        """What the model reads from each row, and the columns that it comes from."""
        columns = self._text_columns(table, _as_names(text))
        return read_texts(table, columns, self.card.task), columns

    def labelled(
        self, data: Any, *, text: Names = None, label: Names = None, **reading: Any
    ) -> tuple[Examples, Columns]:
        """The rows of `data` for this model's task, and the columns that they came from."""
        card, tables = self.card, self.tables(data, text, label, **reading)
        own = card.columns.label_columns if card.columns else []
        named = _as_names(label) or _if_present(own, tables[0])
        texts = self._text_columns(tables[0], _as_names(text), named)
        labels = label_columns(tables[0], named, texts)
        console.say(f"Reading text from {listing(texts)} and labels from {listing(labels)}.")
        rows = labelled(tables, texts, labels, card.task, card.labels).spelled_as(card.labels)
        self.check_readable(rows, columns := Columns.of(texts, labels))
        return rows, columns

    def check_readable(self, rows: Examples, columns: Columns) -> None:
        own, labels = self.card.columns, self.card.labels
        if own and len(own.text) != len(columns.text):
            raise InputError(
                f"The model reads {listing(own.text)}, and not {listing(columns.text)}."
            )
        if rows.name_counts and not {*map(spelling_key, rows.name_counts)} & {
            *map(spelling_key, labels)
        }:
            raise InputError(
                f"No label in {listing(columns.label_columns)} "
                f"({listing(sorted(rows.name_counts))}) "
                f"is one of the model's ({listing(labels)})."
            )

    def _options(self, text: Names, label: Names, reading: dict[str, Any]) -> Options:
        own = self.card.columns
        expected = [*(_as_names(text) or (own.text if own else ())), *_as_names(label)]
        return Options(names=tuple(expected), **reading)

    def _source(self, data: Any) -> Path | Table:
        """A string is a text unless it is named like a data file and could be one."""
        is_named = isinstance(data, str) and len(data) < 250 and known_format(Path(data))
        if isinstance(data, os.PathLike) or (is_named and (" " not in data or Path(data).exists())):
            return Path(data)
        if isinstance(data, str) and data.strip(" ./") and len(data) < 250 and os.path.isdir(data):  # noqa: PTH112 (never raises)
            if not {"/", os.sep} & {*data}:
                raise InputError(
                    f"{data!r} is a folder. Pass './{data}', or [{data!r}] for a text."
                )
            return Path(data)
        if isinstance(data, Table):
            return data
        own = self.card.columns
        rows = [data] if isinstance(data, str) else data
        if self.card.task == "tag" and isinstance(rows, list) and {*map(type, rows)} == {list}:
            rows = {"tokens": rows}
        return from_object(rows, own.text if own else ["text", "text_pair"])

    def _text_columns(self, table: Table, named: list[str], label: Sequence[str] = ()) -> list[str]:
        """Those named, else those that the model was trained on, else the evident ones."""
        own = self.card.columns
        if own is None:
            return text_columns(table, named, label, 1 if self.card.task == "tag" else None)
        labels = label or _if_present(own.label_columns, table)
        return text_columns(table, named or _if_present(own.text, table), labels, len(own.text))

    def outputs(self, texts: Sequence[str]) -> Reading:
        with console.progress("Predicting") as advance:
            reading, cut = self._run(texts, lambda done: advance(done, len(texts), ""))
        warn_of_cuts(cut, len(texts), self.tokenizer.framing.max_length)
        return reading

    def vectors(self, outputs: Floats, tokens: Tokens) -> Floats | None:
        """One for each text, if the runner's `outputs` hold features."""
        features = outputs[:, len(self.codec.outputs) :]
        return tokens.window_runs.means(features) if features.size else None

    def read(self, outputs: Floats, tokens: Tokens) -> Reading:
        """From the runner's `outputs` for `tokens`."""
        if not np.isfinite(outputs).all():
            raise InputError(
                "The model gave a score that is not a number: its weights are damaged."
            )
        logits = self.codec.logits(outputs[:, : len(self.codec.outputs)].copy(), tokens)
        if (vectors := self.vectors(outputs, tokens)) is None:
            return Reading(logits, None, None)
        distances = self.prototypes.distances(vectors) if self.prototypes else None
        if distances is not None:
            distances = self.codec.strangeness(logits, distances)
        return Reading(logits, distances, np.stack([vectors.sum(0), np.square(vectors).sum(0)]))

    def results(self, reading: Reading, texts: Sequence[str]) -> list[Prediction]:
        results = self.codec.decode(reading.logits, texts)
        abstention.mark(results, reading.distances, self.card.abstention)
        return results

    def _run(self, texts: Sequence[str], advance: Any) -> tuple[Reading, int]:
        """And how many texts were cut."""
        parts, cut = [Reading(np.empty((0, len(self.codec.outputs)), np.float32), None, None)], 0
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        for rows in within_budget(np.arange(len(texts)), sizes, _CHARACTERS_AT_ONCE, CHUNK_ROWS):
            tokens = self.tokenizer.encode(texts[rows[0] : rows[-1] + 1])
            parts.append(self.read(run_all(self.runner, tokens), tokens))
            cut += int(tokens.cut.sum())
            advance(int(rows[-1]) + 1)
        logits, distances, moments = (
            [part for part in each if part is not None] for each in zip(*parts, strict=True)
        )
        whole = Reading(
            np.concatenate(logits),
            np.concatenate(distances) if distances else None,
            np.sum(moments, axis=0) if moments else None,
        )
        return whole, cut


def _as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _if_present(names: list[str], table: Table) -> list[str]:
    """Without a header, `column_2` of one file need not be what it was in another."""
    return names if table.named and table.columns.keys() >= {*names} else []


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
        if holds_predictions(next(read_chunks(out, Options(silent=True)))):
            return
    raise InputError(f"{out} exists and does not hold predictions. --overwrite replaces it.")
