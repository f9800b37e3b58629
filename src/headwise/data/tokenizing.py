"""Texts to token ids."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from tokenizers import Regex, models, pre_tokenizers

from headwise.data.batching import within_budget
from headwise.data.texts import UNSPACED, Bounds, Pair, units
from headwise.data.tokens import Tokens
from headwise.data.windows import first_tokens, pair_slices, places_in_windows, slices
from headwise.spec.images import ImageSpec

TOKENIZER, TARGET_TOKENIZER = "tokenizer.json", "target_tokenizer.json"
# An Encoding weighs a hundred times its ids.
_TEXTS_AT_ONCE = 512
_WORTH_THREADS = 2000  # characters; waking the threads takes longer than a short text
_CHARACTERS_AT_ONCE = 500_000


class Framing(NamedTuple):
    """How texts are laid out for one model."""

    max_length: int  # of a window
    truncate: bool = False  # whether only the first window is read
    pairs_apart: bool = False  # each text of a pair with special tokens of its own
    for_tagging: bool = False
    by_character: bool = False  # in scripts without spaces, so that no token straddles a span's end


class Tokenizer:
    """A `tokenizer.json` that applies no stored padding or truncation, and for which a
    literal "[SEP]" in a text is text."""

    image: ImageSpec | None = None  # a `Patcher` has one

    def __init__(self, source: bytes, framing: Framing, target: bytes | None = None) -> None:
        """`target` is for a translator that divides its two languages in different ways."""
        self.source, self.framing, self._target = source, framing, target
        self._backend = backend = tokenizers.Tokenizer.from_buffer(source)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        cuts = [rf"[{UNSPACED}]\p{{M}}*"] if framing.by_character else []
        if isinstance(backend.model, models.Unigram):
            # A Unigram vocabulary holds "</s>" as a piece too, so cut it after its first character.
            specials = [t.content for t in backend.get_added_tokens_decoder().values() if t.special]
            cuts += [f"{re.escape(s[0])}(?={re.escape(s[1:])})" for s in specials]
        if cuts:
            steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex("|".join(cuts)), "isolated")]
            backend.pre_tokenizer = pre_tokenizers.Sequence([s for s in steps if s is not None])

        before, after = self.around = _special_tokens(backend.encode("a"))
        probe = backend.encode("a", "b")
        self._around_two = _special_tokens(probe)
        kinds = zip(probe.sequence_ids, probe.type_ids, strict=True)
        self._first_specials = sum(owner is None and kind == 0 for owner, kind in kinds)
        if framing.pairs_apart:
            self._around_two = [before, after + before, after]
            self._first_specials = len(before + after)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.source, self.framing, self._target)  # the backend forgets settings

    @classmethod
    def read(cls, folder: Path, framing: Framing) -> "Tokenizer":
        path = folder / TARGET_TOKENIZER
        target = path.read_bytes() if path.exists() else None
        return cls((folder / TOKENIZER).read_bytes(), framing, target)

    def save(self, folder: Path) -> None:
        (folder / TOKENIZER).write_bytes(self.source)
        if self._target is not None:
            (folder / TARGET_TOKENIZER).write_bytes(self._target)

    def reading_whole(self, whole: bool) -> "Tokenizer":
        """The same, but reading all of a long text or only its first window."""
        other = object.__new__(type(self))  # a copy would parse the vocabulary again
        vars(other).update(vars(self), framing=self.framing._replace(truncate=not whole))
        return other

    def for_targets(self) -> "Tokenizer":
        return self if self._target is None else Tokenizer(self._target, self.framing)

    @property
    def special_ids(self) -> list[int]:
        return [n for n, t in self._backend.get_added_tokens_decoder().items() if t.special]

    def special(self, *names: str) -> int | None:
        """The id of the first of these that the vocabulary has."""
        return next((found for name in names if (found := self.id_of(name)) is not None), None)

    def bare_ids(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Of whole texts, without special tokens."""
        return (encodings[0].ids for _, encodings in self._encodings(texts))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=True))

    def spelled(self, ids: Iterable[int]) -> list[str]:
        """Each token on its own; a special one is blank."""
        return list(self._backend.decode_batch([[token] for token in ids]))

    @property
    def vocab_size(self) -> int:
        return int(self._backend.get_vocab_size())

    def as_json(self) -> str:
        """For other programs: without stored padding or truncation, and with our cuts."""
        return str(self._backend.to_str())

    def id_of(self, token: str) -> int | None:
        found: int | None = self._backend.token_to_id(token)
        return found

    def knows(self, word: str) -> bool:
        return self.id_of(word) is not None

    def pieces(self, words: Sequence[str]) -> list[tuple[int, bool]]:
        """How many tokens each word takes after a space, and whether any of them is unknown."""
        unknown = {self._backend.token_to_id(token) for token in ("[UNK]", "<unk>")}
        spaced = [f" {word}" for word in words]
        encodings = self._backend.encode_batch_fast(spaced, add_special_tokens=False)
        bare_space = self._backend.token_to_id("\u2581")
        return [(sum(n != bare_space for n in e.ids), bool(unknown & {*e.ids})) for e in encodings]

    def unknown_characters(self, texts: Iterable[str]) -> Counter[str]:
        """With how often each makes a word unknown."""

        def unknown(pieces: list[str]) -> set[str]:
            return {
                piece
                for piece, (_, is_so) in zip(pieces, self.pieces(pieces), strict=True)
                if is_so
            }

        words, counts = Counter(word for text in texts for word in text.split()), Counter[str]()
        letters = unknown(list({letter for word in words for letter in word}))
        for word in sorted(unknown([word for word in words if not letters.isdisjoint(word)])):
            for letter in filter(letters.__contains__, word):
                counts[letter] += words[word]
        return counts

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """In tokens, before any division into windows."""
        specials = sum(map(len, self.around))
        return [specials + sum(map(len, encodings)) for _, encodings in self._encodings(texts)]

    def encode(self, texts: Sequence[str]) -> Tokens:
        framing, ids = self.framing, array("i")
        lengths, firsts, window_counts, anchors, cut = [], [], [], [], []
        for text, encodings in self._encodings(texts):
            halves = [encoding.ids for encoding in encodings]
            specials, windows, is_cut = self._windows([len(half) for half in halves])
            cut.append(is_cut)
            window_counts.append(len(windows))
            for window in windows:
                row = list(specials[0])
                for half, part, following in zip(halves, window, specials[1:], strict=True):
                    row += half[part] + following
                row = row or self.special_ids[:1] or [0]  # GPT-2 puts nothing around a blank text
                ids.extend(row)
                lengths.append(len(row))
                first = window[0].stop - window[0].start + self._first_specials
                firsts.append(len(row) if len(halves) == 1 else first)
            if framing.for_tagging:
                starts = first_tokens(units(text), np.array(encodings[0].offsets, np.int64))
                parts = [window[0] for window in windows]
                anchors.append(places_in_windows(starts, parts, *map(len, specials)))
        tagged = framing.for_tagging
        return Tokens(
            np.frombuffer(ids, np.int32),
            np.array(lengths, np.int64),
            np.array(firsts, np.int64),
            np.array(window_counts, np.int64),
            np.array([len(a) for a in anchors] if tagged else [1] * len(texts), np.int64),
            np.concatenate([np.empty(0, np.int64), *anchors]) if tagged else None,
            np.array(cut, np.bool_),
        )

    def offsets(self, text: str) -> Bounds:
        """Where each token of `encode([text])` is in the text; (0, 0) for a special one."""
        parts = [text.first, text.second] if isinstance(text, Pair) else [text]
        halves = [
            [
                (a + shift, b + shift)
                for a, b in self._backend.encode(part, None, False, False).offsets
            ]
            for part, shift in zip(parts, (0, len(parts[0]) + 1), strict=False)
        ]
        specials, windows, _ = self._windows([len(half) for half in halves])
        found: list[tuple[int, int]] = []
        for window in windows:
            found += [(0, 0)] * len(specials[0])
            for half, part, following in zip(halves, window, specials[1:], strict=True):
                found += half[part] + [(0, 0)] * len(following)
        return np.array(found or [(0, 0)], np.int64)

    def _windows(
        self, sizes: list[int]
    ) -> tuple[list[list[int]], Sequence[tuple[slice, ...]], bool]:
        """For a text or a pair: the special tokens, each window's slices, and whether it is cut."""
        specials = self.around if len(sizes) == 1 else self._around_two
        room = self.framing.max_length - sum(map(len, specials))
        windows: Sequence[tuple[slice, ...]] = (
            pair_slices(sizes[0], sizes[1], room)
            if len(sizes) > 1
            else [(part,) for part in slices(sizes[0], room)]
        )
        if cut := self.framing.truncate and len(windows) > 1:
            windows = windows[:1] if len(sizes) > 1 else [(slice(0, room),)]
        return specials, windows, cut

    def _encodings(self, texts: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
        """Each text with its encoding, or a pair with two, without special tokens."""
        backend = self._backend
        encode = backend.encode_batch if self.framing.for_tagging else backend.encode_batch_fast
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        for rows in within_budget(
            np.arange(len(sizes)), sizes, _CHARACTERS_AT_ONCE, _TEXTS_AT_ONCE
        ):
            batch = texts[rows[0] : rows[-1] + 1]
            halves = [(t.first, t.second) if isinstance(t, Pair) else (t,) for t in batch]
            flat = [half for parts in halves for half in parts]
            if len(batch) == 1 and sizes[rows[0]] < _WORTH_THREADS:
                found = (backend.encode(half, add_special_tokens=False) for half in flat)
            else:
                found = (each for each in encode(flat, add_special_tokens=False))
            for text, parts in zip(batch, halves, strict=True):
                yield text, [next(found) for _ in parts]


def _special_tokens(probe: Any) -> list[list[int]]:
    """Those that an encoding has before, between and after its texts."""
    groups: list[list[int]] = [[] for _ in range(probe.n_sequences + 1)]
    group = 0
    for token, owner in zip(probe.ids, probe.sequence_ids, strict=True):
        if owner is None:
            groups[group].append(token)
        else:
            group = owner + 1
    return groups
