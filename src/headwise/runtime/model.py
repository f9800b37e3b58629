"""What every model does with a user's rows: find their text, and stream the answers out."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from headwise import console
from headwise.data.columns import holds_predictions, image_column, text_columns
from headwise.data.examples import read_texts
from headwise.data.picture_columns import as_images, check_read
from headwise.data.pictures import pictures_in
from headwise.data.reading import Options, known_format, read_chunks, read_tables
from headwise.data.scripts import foreign_script, readable_scripts
from headwise.data.sharding import parse_shard, shard_of
from headwise.data.table import Table, from_object
from headwise.data.tokenizing import Tokenizer
from headwise.data.writing import Chunks, check_output, write_results
from headwise.errors import InputError, listing
from headwise.runtime.codecs import Prediction
from headwise.runtime.files import locked, refuse_overlap, replacing
from headwise.runtime.folder import Card
from headwise.runtime.insides import Insides
from headwise.runtime.running import Runner, warn_of_cuts
from headwise.runtime.splits import SplitRecord

if TYPE_CHECKING:
    from headwise.explaining.job import Explanations

Names = str | Sequence[str] | None


class Chunk(NamedTuple):
    table: Table
    texts: list[str]
    results: list[Prediction]


class Given(list[str]):
    """Texts, pairs or pictures that are already as a model reads them."""


class Model(ABC):
    """In its methods, `reading` is any of `encoding`, `sheet` and `header`. Where it answers row
    by row, `shard="1/4"` takes only the first quarter of the rows."""

    _ACTIVITY = "Predicting"

    def __init__(
        self, card: Card, tokenizer: Tokenizer, runner: Runner, splits: SplitRecord | None
    ) -> None:
        self.card, self.tokenizer, self.runner, self.splits = card, tokenizer, runner, splits
        self.name = "This model"  # for messages
        self._warned_of: set[str | None] = {None}
        self.revision: str | None = None  # of a model from the hub
        self.report: dict[str, Any] | None = None  # set on a model that `train` or `shrink` returns
        self.insides: Callable[[], Insides] | None = None  # a shrunk model has none

    @property
    def knows_its_rows(self) -> bool:
        """Whether every row that it or an ancestor has seen is on record."""
        origin = self.card.origin
        return self.splits is not None and (origin is None or origin.ancestors_recorded)

    @property
    def reads_images(self) -> bool:
        return self.tokenizer.image is not None

    @property
    def _what(self) -> str:
        return "images" if self.reads_images else "text"

    @cached_property
    def scripts(self) -> Collection[str]:
        """Those that it can read."""
        return self.card.scripts or readable_scripts(self.tokenizer)

    def foreign_scripts(self, texts: Sequence[str]) -> list[str | None]:
        """For each text, the script that keeps the model from reading it. Warns of each once."""
        if self.reads_images or (self.card.scripts is None and all(map(str.isascii, texts))):
            return []
        found = [foreign_script(text, self.scripts) for text in texts]
        if new := {*found} - self._warned_of:
            self._warned_of |= new
            console.warn(
                f"The model cannot read {' or '.join(sorted(map(str, new)))} script, so what it "
                "makes of such texts means little. The base `multilingual` reads most scripts."
            )
        return found

    def check_head(self) -> None:
        if self.card.only_embeds:
            raise InputError(
                f"{self.name} has no head for labels, and does not write. `headwise embed` gives "
                "its vectors, `predict --labels a,b,c` tells labels by their names, and "
                "`headwise train DATA --base MODEL` teaches it yours."
            )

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
        out, source, rows = Path(out), self.source_of(data), 0
        refuse_overlap(out, [source] if isinstance(source, Path) else [])

        def counted(chunks: Iterable[Chunk]) -> Iterator[tuple[Table, list[Prediction]]]:
            nonlocal rows
            for chunk in chunks:
                rows += len(chunk.results)
                yield chunk.table, chunk.results

        with locked(out):
            self._check_output(out, source, self._options(text, None, reading), overwrite)
            chunks = self.stream(source, text=text, **reading)
            first = next(chunks)
            with replacing(out) as partial, partial.open("wb") as file:
                self._write(file, out, counted(chain([first], chunks)), next(iter(first.texts), ""))
        return rows

    def stream(self, data: Any, *, text: Names = None, **reading: Any) -> Iterator[Chunk]:
        """Runs of rows with their predictions, so that a file need not fit in memory."""
        rows = cut = 0
        with console.progress(self._ACTIVITY) as advance:

            def counted(done: int) -> None:
                advance(rows + done, None, "rows")

            for table, texts in self.read_rows(data, text=text, **reading):
                results, cut_here = self._answer(texts, counted)
                if self.reads_images:
                    check_read(pictures_in(texts), table)
                rows, cut = rows + len(texts), cut + cut_here
                yield Chunk(table, texts, results)
        self._warn_of_cuts(cut, rows)

    def read_rows(
        self, data: Any, *, text: Names = None, **reading: Any
    ) -> Iterator[tuple[Table, list[str]]]:
        """Runs of rows, with what the model reads from each."""
        if isinstance(data, Given):
            yield Table("the request", {"text": data}), data
            return
        source, options = self.source_of(data), self._options(text, None, reading)
        shard = None if reading.get("shard") is None else parse_shard(reading["shard"])
        first = next(tables := chunks_of(source, options))
        columns, tables = self._text_columns(first, as_names(text)), chain([first], tables)
        if first is not source and len(first.columns) > 1:
            console.say(f"Reading {self._what} from {listing(columns)}.")
        if shard:
            rows = sum(map(len, chunks_of(source, replace(options, silent=True))))
            tables = shard_of(tables, rows, shard)
        for table in tables:
            yield table, read_texts(table, columns, self.card.task, self.reads_images)

    def explain(self, data: Any, **options: Any) -> "Explanations":
        """Which words or regions decided each row of `data`, which is as for `predict`.

        `options` are the flags of `headwise explain`. The result draws itself in a notebook.
        """
        from headwise.explaining.job import explain

        self.check_head()
        return explain(self, data, **options)

    def tables(
        self, data: Any, text: Names = None, label: Names = None, **reading: Any
    ) -> list[Table]:
        return read_tables(data, self._options(text, label, reading))

    def texts(self, table: Table, text: Names = None) -> tuple[list[str], list[str]]:
        """What the model reads from each row, and the columns that it comes from."""
        columns = self._text_columns(table, as_names(text))
        return read_texts(table, columns, self.card.task, self.reads_images), columns

    def _options(self, text: Names, label: Names, reading: dict[str, Any]) -> Options:
        own = self.card.columns
        expected = [*(as_names(text) or (own.text if own else ())), *as_names(label)]
        return Options(names=tuple(expected), **{k: v for k, v in reading.items() if k != "shard"})

    def source_of(self, data: Any) -> Path | Table:
        """A string is a text unless it is named like a data file and could be one."""
        if self.reads_images:
            data = Path(data) if isinstance(data, str) else as_images(data)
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
        if self.reads_images:
            return image_column(table, named or if_present(own.text if own else [], table))
        if own is None:
            return text_columns(table, named, label, 1 if self.card.task == "tag" else None)
        labels = label or if_present(own.label_columns, table)
        return text_columns(table, named or if_present(own.text, table), labels, len(own.text))

    def _check_output(self, out: Path, source: Path | Table, options: Options, force: bool) -> None:
        check_replaceable(out, force)
        check_output(out, source, options)

    def _write(self, file: IO[bytes], out: Path, chunks: Chunks, first: str) -> None:
        write_results(file, out, chunks, self._example(first))

    def _warn_of_cuts(self, cut: int, rows: int) -> None:
        warn_of_cuts(cut, rows, self.tokenizer.framing.max_length)

    @abstractmethod
    def _answer(
        self, texts: Sequence[str], advance: Callable[[int], None]
    ) -> tuple[list[Prediction], int]:
        """And how many of them were cut."""

    @abstractmethod
    def _example(self, text: str) -> Prediction:
        """A result that shows the keys and types of all those for texts like this one."""


def chunks_of(source: Path | Table, options: Options) -> Iterator[Table]:
    return read_chunks(source, options) if isinstance(source, Path) else iter([source])


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def if_present(names: list[str], table: Table) -> list[str]:
    """Without a header, `column_2` of one file need not be what it was in another."""
    return names if table.named and table.columns.keys() >= {*names} else []


def check_replaceable(out: Path, overwrite: bool) -> None:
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
