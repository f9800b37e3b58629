"""A model's vector for each row, streamed to an array or a file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from headwise import console
from headwise.data.batching import within_budget
from headwise.data.columns import text_columns
from headwise.data.pictures import pictures_in, sizes_of
from headwise.data.reading import CHUNK_ROWS, Options
from headwise.data.table import Table
from headwise.data.texts import pair
from headwise.data.tokens import Tokens
from headwise.data.writing import Chunks
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime.codecs import Prediction, codec_for
from headwise.runtime.folder import Card
from headwise.runtime.model import Model, check_replaceable
from headwise.runtime.probes import made_up
from headwise.runtime.running import check_finite, run_all

_CHARACTERS_AT_ONCE = 1_000_000
_SUFFIXES = (".npy", ".parquet")


def text_vectors(features: Floats, tokens: Tokens) -> Floats:
    """The mean of each text's windows, at their usual length: a unit vector stays one."""
    if len(features) == len(tokens):
        return features
    means, lengths = tokens.window_runs.means, np.linalg.norm(features, axis=1, keepdims=True)
    vectors = means(features)
    return np.asarray(
        vectors * means(lengths) / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    )


class Embedder(Model):
    """A view of a model in which each row's result is its `embedding`."""

    _ACTIVITY = "Embedding"

    def __init__(self, model: Model, whole: bool = False, prefix: str | None = None) -> None:
        if model.card.task == "tag":
            raise InputError(f"{model.name} is a tagger, and has no vector for a whole text.")
        if model.reads_images and (whole or prefix):
            raise InputError("--whole and --prefix are for text.")
        own = model.card.columns
        columns = own if own and len(own.text) == 1 else None
        card = Card(labels=[], columns=columns, scripts=model.card.scripts)
        tokenizer = model.tokenizer.reading_whole(True) if whole else model.tokenizer
        super().__init__(card, tokenizer, model.runner, None)
        self._logits, self._prefix = len(codec_for(model.card).outputs), prefix or ""

    def vectors(self, texts: Sequence[str]) -> Floats:
        """Without progress or warnings."""
        return self._vectors(texts, lambda done: None)[0]

    def array(self, data: Any, **options: Any) -> Floats:
        rows = [row["embedding"] for row in self.predict(data, **options)]
        return np.stack(rows) if rows else self.vectors([])

    def _vectors(self, texts: Sequence[str], advance: Callable[[int], None]) -> tuple[Floats, int]:
        if not len(texts):
            return self.vectors(made_up(self.tokenizer)[:1])[:0], 0
        apart, parts, cut = self.tokenizer.framing.pairs_apart, [], 0
        sizes = sizes_of(texts) * (1 + 15 * self.reads_images)  # so that progress shows
        for rows in within_budget(np.arange(len(texts)), sizes, _CHARACTERS_AT_ONCE, CHUNK_ROWS):
            some = texts[rows[0] : rows[-1] + 1]
            some = [self._prefix + text for text in some] if self._prefix else some
            tokens = self.tokenizer.encode([pair("", text) for text in some] if apart else some)
            features = check_finite(run_all(self.runner, tokens))[:, self._logits :]
            if apart:  # the second text's vector is the last third of the comparison
                features = features[:, -(features.shape[1] // 3) :]
            parts.append(text_vectors(features, tokens))
            cut += int(tokens.cut.sum())
            advance(int(rows[-1]) + 1)
        vectors = np.concatenate(parts)
        vectors[[n for n, picture in enumerate(pictures_in(texts)) if picture.fault]] = np.nan
        return vectors, cut

    def _answer(self, texts: Sequence[str], advance: Any) -> tuple[list[Prediction], int]:
        self.foreign_scripts(texts)
        vectors, cut = self._vectors(texts, advance)
        return [{"embedding": vector} for vector in vectors], cut

    def _example(self, text: str) -> Prediction:
        return {"embedding": np.zeros(1, np.float32)}

    def _text_columns(self, table: Table, named: list[str], label: Sequence[str] = ()) -> list[str]:
        if self.reads_images or self.card.columns:
            return super()._text_columns(table, named, label)
        return text_columns(table, named, label, 1)

    def _check_output(self, out: Path, source: Path | Table, options: Options, force: bool) -> None:
        if out.suffix.lower() not in _SUFFIXES:
            raise InputError(f"The name of {out} must end in {' or '.join(_SUFFIXES)}.")
        if out.is_file() and out.stat().st_size and not force:
            raise InputError(f"{out} exists. --overwrite replaces it.")
        check_replaceable(out, force)

    def _write(self, file: IO[bytes], out: Path, chunks: Chunks, first: str) -> None:
        if out.suffix.lower() != ".npy":
            return super()._write(file, out, chunks, first)
        width, rows = self.vectors([]).shape[1], 0

        def write_header() -> None:
            """NumPy pads it, so that it can be rewritten for any number of rows."""
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header)

        write_header()
        for _, results in chunks:
            file.write(np.array([row["embedding"] for row in results], "<f4").tobytes())
            rows += len(results)
        return write_header()

    def _warn_of_cuts(self, cut: int, rows: int) -> None:
        if cut:
            console.warn(
                f"{cut:,} of {console.plural(rows, 'text')} ran past the model's "
                f"{self.tokenizer.framing.max_length:,} tokens and were cut. --whole reads all."
            )
