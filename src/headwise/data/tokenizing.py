"""Texts to token ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from headwise.data.examples import Rows

_TEXTS_AT_ONCE = 512  # an Encoding weighs a hundred times its ids


@dataclass(frozen=True)
class Tokens:
    """The ids of many texts, end to end."""

    ids: NDArray[np.int32]
    lengths: Rows
    cut: NDArray[np.bool_]  # whether each text was longer than the limit

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def _starts(self) -> Rows:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, rows: Rows) -> "Tokens":
        lengths = self.lengths[rows]
        shifts = self._starts[rows] - (np.cumsum(lengths) - lengths)
        ids = self.ids[np.repeat(shifts, lengths) + np.arange(lengths.sum())]
        return Tokens(ids, lengths, self.cut[rows])


class Tokenizer:
    """A `tokenizer.json` that applies no stored padding or truncation, and for which a
    literal "[SEP]" in a text is text."""

    def __init__(self, source: bytes, max_length: int) -> None:
        self.source = source
        self.max_length = max_length
        self._backend = backend = tokenizers.Tokenizer.from_buffer(source)
        backend.no_padding()
        backend.enable_truncation(max_length)
        backend.encode_special_tokens = True
        specials = [t.content for t in backend.get_added_tokens_decoder().values() if t.special]
        if specials and isinstance(backend.model, models.Unigram):
            # A Unigram vocabulary holds "</s>" as a piece too, so cut it after its first character.
            starts = "|".join(f"{re.escape(s[0])}(?={re.escape(s[1:])})" for s in specials)
            steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(starts), "isolated")]
            backend.pre_tokenizer = pre_tokenizers.Sequence([s for s in steps if s is not None])

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.source, self.max_length)  # the backend forgets our settings

    @property
    def vocab_size(self) -> int:
        return int(self._backend.get_vocab_size())

    def knows(self, word: str) -> bool:
        return self._backend.token_to_id(word) is not None

    def encode(self, texts: Sequence[str]) -> Tokens:
        ids = [np.empty(0, np.int32)]
        lengths: list[int] = []
        cut: list[bool] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encodings = self._backend.encode_batch_fast(list(texts[start : start + _TEXTS_AT_ONCE]))
            ids.append(np.fromiter(chain.from_iterable(e.ids for e in encodings), np.int32))
            lengths += map(len, encodings)
            cut += (len(e) == self.max_length and bool(e.overflowing) for e in encodings)
        return Tokens(np.concatenate(ids), np.array(lengths, np.int64), np.array(cut, np.bool_))


def learn_tokenizer(texts: Iterable[str], vocab_size: int, max_length: int) -> Tokenizer:
    """Byte-level BPE: no text is ever unknown, and the same texts give the same vocabulary."""
    specials = ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Whitespace(),
            pre_tokenizers.Split(Regex(r"\p{Han}"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        special_tokens=specials,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return Tokenizer(backend.to_str().encode(), max_length)
