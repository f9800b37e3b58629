"""Text to pretrain on or to score. It streams through to a file of tokens, so may exceed memory."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise import console
from headwise.data.batching import within_budget
from headwise.data.columns import text_columns
from headwise.data.examples import read_texts
from headwise.data.reading import Options, is_plain, known_format, paths_in, read_chunks
from headwise.data.table import from_object
from headwise.data.tokenizing import Tokenizer
from headwise.errors import InputError, listing

Stream = NDArray[np.int32]
_PASSAGE_CHARACTERS = 4000
_PASSAGES_AT_ONCE = 256
_SAMPLE_CHARACTERS = 20_000_000


def as_table(data: Any) -> Any:
    """A list of strings is one of texts, unless all are named like data files."""
    strings = isinstance(data, list) and all(isinstance(item, str) for item in data)
    return {"text": data} if strings and not all(map(known_format, paths_in(data))) else data


@dataclass(frozen=True)
class Corpus:
    """A text file is one document, line breaks and all. In a table, each row is one."""

    data: Any
    options: Options
    text: Sequence[str] | None = None

    def passages(self, silent: bool = False) -> Iterator[tuple[str, bool]]:
        """Each with whether it ends a document."""
        options, data = replace(self.options, lines=True, silent=silent), as_table(self.data)
        paths: list[Any] = paths_in(data)
        for path in paths or [None]:
            tables, columns = read_chunks(path, options) if path else [from_object(data)], None
            for table in tables:
                if path and is_plain(path):
                    lines = table.cells("text")
                    sizes = np.fromiter(map(len, lines), np.int64) + 1
                    for run in within_budget(np.arange(len(lines)), sizes, _PASSAGE_CHARACTERS):
                        yield "\n".join(lines[run[0] : run[-1] + 1]) + "\n", False
                    continue
                if columns is None:
                    columns = text_columns(table, self.text)
                    if not silent:
                        console.say(f"Reading text from {listing(columns)}.")
                texts = read_texts(table, columns, "generate")
                yield from (("".join(text), True) for text in texts if text.strip())
            if path and is_plain(path):
                yield "", True

    def sample(self) -> list[str]:
        """Passages from all over it, to learn a vocabulary from."""
        kept: list[str] = []
        size, stride = 0, 1
        for number, (passage, _) in enumerate(self.passages(silent=True)):
            if number % stride == 0:
                kept.append(passage)
                if (size := size + len(passage)) > _SAMPLE_CHARACTERS:
                    kept, stride = kept[::2], 2 * stride
                    size = sum(map(len, kept))
        return kept

    def tokens(self, tokenizer: Tokenizer, end: int, path: Path) -> tuple[Stream, str]:
        """With `end` after each document, mapped from the file `path`; and their fingerprint."""
        passages, digest, count, blank = self.passages(), hashlib.sha256(), 0, True
        with path.open("wb") as file, console.progress("Reading the text") as advance:
            while batch := list(islice(passages, _PASSAGES_AT_ONCE)):
                texts, ends = zip(*batch, strict=True)
                blank = blank and not any(text.strip() for text in texts)
                each = zip(tokenizer.bare_ids(texts), ends, strict=True)
                ids = np.fromiter(chain.from_iterable(a + [end] * b for a, b in each), np.int32)
                file.write(ids.data)
                digest.update(ids.data)
                advance(count := count + len(ids), None, "tokens")
        if blank:
            raise InputError("The corpus has no text.")
        return np.memmap(path, np.int32, "r"), digest.hexdigest()[:32]
