"""One row as a thing to explain: its words or regions, and the answers without some of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from headwise.data.batching import within_budget
from headwise.data.examples import Rows
from headwise.data.pictures import Picture
from headwise.data.pixels import view_of
from headwise.data.texts import Pair, pair
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Runs, Tokens, Windows
from headwise.data.words import with_only, word_bounds
from headwise.metrics.calibration import Floats
from headwise.runtime.decoding import Steps, rows_at_once
from headwise.runtime.generator import Generator
from headwise.runtime.insides import Question
from headwise.runtime.predictor import Predictor
from headwise.runtime.running import run_all

_TOKENS_AT_ONCE = 100_000
_IMAGES_AT_ONCE = 32


class Case(ABC):
    """Its units are words or regions. `about` says, for people, what each target is."""

    tokens: Tokens
    count: int
    sign = 1  # -1 where the top units are those that lower the value
    movable: Any  # for each gate, whether it belongs to a unit and not to a special token

    def __init__(self, question: Question, about: list[dict[str, Any]]) -> None:
        self.question, self.about = question, about

    @abstractmethod
    def gathered(self, scores: Floats) -> Floats:
        """`[..., units]`, from a score for each gate or token."""

    @abstractmethod
    def without(self, removed: Sequence[Rows]) -> Floats:
        """`[variants, targets]`: the values when each set of units is gone."""

    @staticmethod
    def without_each(cases: Sequence[Any], removed: Sequence[Sequence[Rows]]) -> list[Floats]:
        """The same for several of one kind, which may then share batches."""
        return [case.without(sets) for case, sets in zip(cases, removed, strict=True)]

    @abstractmethod
    def units(self) -> list[dict[str, Any]]:
        """Where each is in the user's own input."""

    def occluded(self) -> Floats:
        """The values of the whole, and then without each unit in turn."""
        return self.without([np.empty(0, np.int64), *np.arange(self.count)[:, None]])

    def _valued(self, logits: Floats) -> list[float]:
        return [float(target.value(logits)) for target in self.question.targets]


class WordCase(Case):
    """A token that spans several words is shared among them by its characters."""

    def _read(self, text: str, tokenizer: Tokenizer, lead: int = 0) -> None:
        """The first `lead` characters are an instruction, and none of the user's words."""
        self.text, self.tokens = text, tokenizer.encode([text])
        self.words = words = word_bounds(text[lead:]) + lead
        self.count, spans = len(words), tokenizer.offsets(text)
        firsts = np.searchsorted(words[:, 1], spans[:, 0], "right")
        sizes = (np.searchsorted(words[:, 0], spans[:, 1]) - firsts).clip(0)
        self.movable, self.owners = sizes > 0, firsts.clip(max=max(self.count - 1, 0))
        self._token = token = np.repeat(np.arange(len(spans)), sizes)
        self._word = word = np.arange(len(token)) + np.repeat(firsts - Runs(sizes).starts, sizes)
        common = np.minimum(words[word, 1], spans[token, 1]) - np.maximum(
            words[word, 0], spans[token, 0]
        )
        self._share = common.clip(1) / np.bincount(token, common.clip(1))[token]

    def gathered(self, scores: Floats) -> Floats:
        totals = np.zeros((self.count, *scores.shape[-2::-1]))
        np.add.at(totals, self._word, (scores[..., self._token] * self._share).T)
        return totals.T

    def _tokens_of(self, words: Rows) -> Rows:
        return self._token[np.isin(self._word, words)]

    def units(self) -> list[dict[str, Any]]:
        text = self.text
        words = [{"text": text[a:b], "start": a, "end": b} for a, b in self.words.tolist()]
        for word in words if isinstance(text, Pair) else ():
            assert isinstance(text, Pair)
            shift = (len(text.first) + 1) * (word["start"] > len(text.first))
            word.update(start=word["start"] - shift, end=word["end"] - shift, side=int(shift > 0))
        return words


class TextCase(WordCase):
    """Words are deleted from the text itself, so that `predict` can repeat what is claimed. A
    tagger's are masked, since its answers belong to places."""

    def __init__(
        self, model: Predictor, text: str, question: Question, about: list[dict[str, Any]]
    ) -> None:
        super().__init__(question, about)
        self._model = model
        self._read(text, model.tokenizer)

    def _valued(self, logits: Floats) -> list[float]:
        return super()._valued(logits / self._model.card.calibration.temperature)

    def without(self, removed: Sequence[Rows]) -> Floats:
        if self.tokens.anchors is not None:
            return self._by_window(removed)
        return self.without_each([self], [removed])[0]

    @staticmethod
    def without_each(cases: Sequence[Any], removed: Sequence[Sequence[Rows]]) -> list[Floats]:
        model, rows = cases[0]._model, list(zip(cases, removed, strict=True))
        if cases[0].tokens.anchors is not None:
            return Case.without_each(cases, removed)
        tokens = model.tokenizer.encode([c._shortened(words) for c, sets in rows for words in sets])
        logits = iter(model.codec.logits(cases[0]._run(tokens), tokens))
        return [np.array([c._valued(next(logits)[None]) for _ in sets]) for c, sets in rows]

    def _shortened(self, removed: Rows) -> str:
        text, kept = self.text, np.delete(np.arange(self.count), removed)
        if not len(removed):
            return text
        if not isinstance(text, Pair):
            return with_only(text, self.words.tolist(), kept.tolist())
        second = self.words[kept, 0] > len(text.first)
        sides = (
            with_only(text, self.words.tolist(), kept[at].tolist()) for at in (~second, second)
        )
        return pair(*sides)

    def occluded(self) -> Floats:
        if len(self.tokens.lengths) == 1:
            return super().occluded()
        return self._by_window([np.empty(0, np.int64), *np.arange(self.count)[:, None]])

    @cached_property
    def _outputs(self) -> Floats:
        return self._run(self.tokens)

    def _run(self, windows: Windows) -> Floats:
        return run_all(self._model.runner, windows)[:, : len(self._model.codec.outputs)]

    def _by_window(self, removed: Sequence[Rows]) -> Floats:
        """Only the windows that change are read again, so a document's cost is linear."""
        tokens, tagging, values = self.tokens, self.tokens.anchors is not None, []
        window_of = np.repeat(np.arange(len(tokens.lengths)), tokens.lengths)
        gone = [self._tokens_of(words) for words in removed]
        touched = [np.unique(window_of[places]) for places in gone]
        sizes = np.array([tokens.lengths[windows].sum() for windows in touched])
        for some in within_budget(np.arange(len(gone)), sizes, _TOKENS_AT_ONCE):
            places = [tokens.token_runs.places(touched[n]) for n in some]
            hit = np.concatenate([np.isin(at, gone[n]) for at, n in zip(places, some, strict=True)])
            batch, fresh = tokens.windows(np.concatenate([touched[n] for n in some])), self._outputs
            if hit.any() and tagging:
                mask = self._model.tokenizer.special("[MASK]", "<mask>", "[UNK]", "<unk>", "<pad>")
                fresh = self._run(replace(batch, ids=np.where(hit, mask or 0, batch.ids)))
            elif hit.any():
                fresh = self._run(batch.where(~hit))
            for rows in places if tagging else (touched[n] for n in some):
                outputs = self._outputs.copy()
                outputs[rows], fresh = fresh[: len(rows)], fresh[len(rows) :]
                values.append(self._valued(self._model.codec.logits(outputs, tokens)))
        return np.array(values)


class SourceCase(WordCase):
    """One piece of a translator's source, which stands at `start` in the user's text."""

    def __init__(
        self,
        model: Generator,
        piece: tuple[str, str],
        start: int,
        question: Question,
        about: list[dict[str, Any]],
    ) -> None:
        super().__init__(question, about)
        self._model, self._shift = model, start - len(piece[0])
        self._read("".join(piece), model.tokenizer, len(piece[0]))

    def without(self, removed: Sequence[Rows]) -> Floats:
        places, decoder = np.arange(len(self.tokens.ids)), self._model.runner.decoder
        sources = [
            self.tokens.where(~np.isin(places, self._tokens_of(w))).ids.tolist() for w in removed
        ]
        written = list(self.question.written or ())
        size, parts = rows_at_once(decoder, len(places) + len(written)), []
        for start in range(0, len(sources), size):
            batch = sources[start : start + size]
            steps, logs = Steps(decoder, self._model.rules, batch, True), []
            for token in written[1:]:
                logs.append(steps.next()[:, token].copy())
                steps.follow(np.full((len(batch), 1), token))
            parts.append(np.array(logs))
        return np.stack([np.hstack(parts)[t.rows].sum(axis=0) for t in self.question.targets], 1)

    def units(self) -> list[dict[str, Any]]:
        shift = self._shift
        return [w | {"start": w["start"] + shift, "end": w["end"] + shift} for w in super().units()]


class ImageCase(Case):
    """Its regions are a grid of squares. One that is gone has the model's mean colour."""

    def __init__(
        self, model: Predictor, picture: Picture, question: Question, about: list[dict[str, Any]]
    ) -> None:
        super().__init__(question, about)
        assert model.tokenizer.image
        self._model, self._picture, self._spec = model, picture, model.tokenizer.image
        self._pixels, patches = picture.pixels(self._spec), self._spec.side
        self._side = next((n for n in range(10, 3, -1) if patches % n == 0), min(patches, 8))
        self.count, self.movable = self._side**2, np.ones(self._spec.size**2, np.bool_)
        self.tokens = model.tokenizer.encode([Picture.of(picture, self._pixels)])

    def _cells(self, length: int) -> Rows:
        """The cell of each pixel, or each patch, along a side."""
        return (2 * np.arange(length) + 1) * self._side // (2 * length)

    def gathered(self, scores: Floats) -> Floats:
        length = int(scores.shape[-1] ** 0.5)  # less a class token
        squares = scores[..., -(length**2) :].reshape(*scores.shape[:-1], length, length)
        into = np.eye(self._side)[self._cells(length)]
        return np.asarray(into.T @ squares @ into).reshape(*scores.shape[:-1], -1)

    def without(self, removed: Sequence[Rows]) -> Floats:
        along, model, values = self._cells(self._spec.size), self._model, []
        region = (along[:, None] * self._side + along)[..., None]
        blank = np.round(255 * np.array(self._spec.mean)).astype(np.uint8)
        for start in range(0, len(removed), _IMAGES_AT_ONCE):
            batch = removed[start : start + _IMAGES_AT_ONCE]
            edited = [np.where(np.isin(region, gone), blank, self._pixels) for gone in batch]
            tokens = model.tokenizer.encode([Picture.of("", pixels) for pixels in edited])
            logits = run_all(model.runner, tokens)[:, : len(model.codec.outputs)]
            values += [self._valued(z[None] / model.card.calibration.temperature) for z in logits]
        return np.array(values)

    def units(self) -> list[dict[str, Any]]:
        look = self._picture.look
        left, top, right, bottom = view_of(look.width, look.height, self._spec)
        xs, ys = (
            np.linspace(*ends, self._side + 1).round(1).tolist()
            for ends in ((left, right), (top, bottom))
        )
        return [
            {"left": xs[x], "top": ys[y], "right": xs[x + 1], "bottom": ys[y + 1]}
            for y, x in np.ndindex(self._side, self._side)
        ]
