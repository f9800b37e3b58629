"""Learning from text alone. Each objective reads equal windows of a stream of tokens."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from headwise import nn
from headwise.data.corpus import Stream
from headwise.data.examples import Rows
from headwise.data.tokenizing import Tokenizer
from headwise.data.tokens import Windows
from headwise.data.vocabulary import SENTINELS
from headwise.errors import InputError
from headwise.models.language import LanguageModel
from headwise.models.runner import best_token_budget, pack, with_spare_rows
from headwise.spec.model import EncoderSpec, ModelSpec, WordHeadSpec
from headwise.spec.parts import LayerSpec, Rotary
from headwise.spec.settings import PretrainingObjective, Settings
from headwise.tasks.corrupting import Masker, span_counts, without_spans
from headwise.tasks.translating import by_loss, writing_loss
from headwise.training import ranks
from headwise.training.task import Validation

Draws = list[np.random.Generator]
_DETECTION_WEIGHT = 50.0


class Pretraining(ABC):
    """`streams` are the training and the held-out tokens. `start` begins a decoder's input."""

    size: int  # the tokens of the stream in a window
    predicted: int  # in each window

    def __init__(
        self,
        model: LanguageModel,
        tokenizer: Tokenizer,
        streams: tuple[Stream, Stream],
        settings: Settings,
        start: int = 0,
    ) -> None:
        self.language, self.model = model, torch.nn.ModuleDict({"language": model})
        self._tokenizer, self._settings, self._start = tokenizer, settings, start
        (self._train, self._held), self._seed = streams, settings.seed
        self.longest_window = window = min(tokenizer.framing.max_length, len(self._held) - 1)
        self._prepare(window)
        self.model.to(model.device).eval()
        count = (len(self._train) - 1) // self.size
        self.lengths, self.row_numbers = np.broadcast_to(window, count), np.arange(1, count + 1)
        self.validation_tokens = len(self._held)
        self._tally: Counter[str] = Counter()  # for validation, sums of each window's means

    @abstractmethod
    def _prepare(self, window: int) -> None: ...

    @abstractmethod
    def _loss(self, stream: Stream, starts: Rows, draws: Draws) -> Tensor:
        """Summed over the predicted tokens."""

    def _windows(self, stream: Stream, starts: Rows, more: int = 0) -> Rows:
        return np.asarray(stream[starts[:, None] + np.arange(self.size + more)], np.int64)

    def _packed(self, windows: Rows) -> tuple[Tensor, nn.Packed]:
        lengths = np.full(len(windows), windows.shape[1])
        return pack(windows.ravel(), lengths, self.language.device)

    def _note(self, name: str, total: Tensor) -> None:
        if not self.model.training:
            self._tally[name] += float(total)  # type: ignore[assignment]

    def draw(self) -> None:
        if self._settings.masks != "static":
            self._seed = int(torch.randint(2**31, ()))

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        static = self._settings.masks == "static"
        draws = [np.random.default_rng([self._seed, row]) for row in rows.tolist()]
        # Each pass cuts the stream at other places, unless its masks must stay.
        shifts = np.array([0 if static else rng.integers(self.size) for rng in draws])
        starts = np.minimum(rows * self.size + shifts, len(self._train) - self.size - 1)
        return self._loss(self._train, starts, draws)

    def loss_count(self, rows: Rows) -> float:
        return float(len(rows) * self.predicted)

    @torch.inference_mode()
    def validate(self) -> Validation:
        """The same tokens are hidden each time."""
        self.model.eval()
        self._tally.clear()
        count, total = (len(self._held) - 1) // self.size, 0.0
        batches = -(-count * self.size // best_token_budget(self.language.device))
        for rows in ranks.in_turn(np.array_split(np.arange(count), min(batches, count))):
            draws = [np.random.default_rng(row) for row in rows.tolist()]
            total += float(self._loss(self._held, rows * self.size, draws)) / self.predicted
        totals, tallies = zip(*ranks.gathered((total, self._tally)), strict=True)
        total, tally = sum(totals), sum(tallies, Counter[str]())
        others = {name: tally[name] / count for name in max(tallies, key=len)}
        words = by_loss(loss := others.pop("loss", total / count))
        return Validation(words.error, {"loss": loss, **words.metrics, **others})


class Causal(Pretraining):
    def _prepare(self, window: int) -> None:
        self.size = self.predicted = window

    def _loss(self, stream: Stream, starts: Rows, draws: Draws) -> Tensor:
        windows, model = self._windows(stream, starts, 1), self.language
        ids, layout = self._packed(windows[:, :-1])
        wanted = with_spare_rows(windows[:, 1:].ravel(), layout, -1)
        return model.words.loss_sum(model.written(ids, layout), wanted)


class Masked(Pretraining):
    separators = 0  # besides the special tokens around a text

    def _prepare(self, window: int) -> None:
        tokenizer, mask = self._tokenizer, self._tokenizer.special("[MASK]", "<mask>")
        if mask is None:
            raise InputError("This tokenizer has no mask token, which the objective needs.")
        self._before, self._after = (np.array(ids, np.int64) for ids in tokenizer.around)
        self.size = window - len(self._before) - len(self._after) * (1 + self.separators)
        self.predicted = max(round(self._settings.mask_share * self.size), 1)
        special = np.array(tokenizer.special_ids)
        ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), special)
        self._masker = Masker(mask, special, ordinary, self.predicted)

    def _masked(self, windows: Rows, draws: Draws) -> tuple[Rows, Tensor, Tensor]:
        """What is shown, the packed rows to predict, and their tokens."""
        shown, places = map(np.array, zip(*map(self._masker, windows, draws), strict=True))
        rows = (places + windows.shape[1] * np.arange(len(windows))[:, None]).ravel()
        both = nn.sent(np.stack([rows, windows.ravel()[rows]]), self.language.device)
        return shown, both[0], both[1]

    def _framed(self, stream: Stream, starts: Rows) -> Rows:
        bodies = self._windows(stream, starts)
        return np.stack([np.concatenate([self._before, body, self._after]) for body in bodies])

    def _loss(self, stream: Stream, starts: Rows, draws: Draws) -> Tensor:
        shown, rows, wanted = self._masked(self._framed(stream, starts), draws)
        vectors = self.language.written(*self._packed(shown), only=rows)
        return self.language.words.loss_sum(vectors, wanted)


class MaskedWithNext(Masked):
    """Half of the windows go on with text from elsewhere, and the first token must tell."""

    separators = 1

    def _prepare(self, window: int) -> None:
        super()._prepare(window)
        self.model["next"] = nn.Head(self.language.spec.encoder.width, 2, "tanh")

    def _loss(self, stream: Stream, starts: Rows, draws: Draws) -> Tensor:
        model, size = self.language, self.size
        cuts = np.array([rng.integers(size // 4, 3 * size // 4 + 1) for rng in draws])
        others = np.array([rng.integers(len(stream) - size) for rng in draws])
        swapped = np.array([rng.random() < 0.5 for rng in draws]) & (others != starts)
        seconds = self._windows(stream, np.where(swapped, others, starts))
        windows = [
            np.concatenate([self._before, first[:cut], self._after, second[cut:], self._after])
            for first, second, cut in zip(self._windows(stream, starts), seconds, cuts, strict=True)
        ]
        shown, rows, wanted = self._masked(np.stack(windows), draws)
        (ids, layout), types = self._packed(shown), None
        if model.spec.encoder.token_types > 1:
            second = np.arange(shown.shape[1]) >= cuts[:, None] + len(self._before) + len(
                self._after
            )
            types = with_spare_rows(second.ravel(), layout, 0)
        vectors = model.token_vectors(ids, layout, types)
        words = model.words.loss_sum(vectors[rows], wanted)
        logits, truth = self.model["next"](vectors[layout.starts]), nn.sent(swapped * 1, ids.device)
        self._note("loss", words / self.predicted)
        self._note("next_accuracy", (logits.argmax(dim=1) == truth).sum())
        return words + self.predicted * functional.cross_entropy(logits, truth, reduction="sum")


class Electra(Masked):
    """A small masked model fills the gaps, and this one tells at every token whether it was."""

    may_skip_weights = True  # its own head for words

    def _prepare(self, window: int) -> None:
        super()._prepare(window)
        body, table = self.language.spec.encoder, self.language.embeddings.tokens
        heads = max(body.width // 128, 2)
        small = EncoderSpec(
            vocab_size=body.vocab_size,
            max_length=body.max_length,
            width=32 * heads,
            layers=body.layers,
            heads=heads,
            feed_forward=128 * heads,
            pre_norm=True,
            embedding_width=body.width_of_tables,
            positions=None,
            pattern=(LayerSpec(positions=Rotary()),),
        )
        words = WordHeadSpec(activation="gelu", bias=True)
        self._filler = filler = LanguageModel(ModelSpec(encoder=small, words=words))
        nn.initialise(filler)
        tied: Any = table.weight
        filler.embeddings.tokens, filler.words.out.weight = table, tied
        self.model.update({"filler": filler, "detector": nn.Head(body.width, 1, "gelu")})

    def _loss(self, stream: Stream, starts: Rows, draws: Draws) -> Tensor:
        original = self._framed(stream, starts)
        shown, rows, wanted = self._masked(original, draws)
        ids, layout = self._packed(shown)
        logits = self._filler.words(self._filler.written(ids, layout, only=rows)).float()
        filling = functional.cross_entropy(logits, wanted, reduction="sum")
        chances = np.concatenate([rng.random(self.predicted) for rng in draws])
        sums = logits.detach().softmax(dim=1).cumsum(dim=1)
        drawn = torch.searchsorted(
            sums, nn.sent(chances, sums.device, sums.dtype)[:, None] * sums[:, -1:]
        )[:, 0]
        ids = ids.index_put((rows,), drawn)
        replaced = torch.zeros_like(ids, dtype=torch.bool).index_put((rows,), drawn != wanted)
        found = self.model["detector"](self.language.token_vectors(ids, layout))[: original.size, 0]
        truth, length = replaced[: original.size].to(found.dtype), original.shape[1]
        detection = functional.binary_cross_entropy_with_logits(found, truth, reduction="sum")
        self._note("loss", filling / self.predicted)
        self._note("detection_loss", detection / length)
        return torch.add(filling, detection, alpha=_DETECTION_WEIGHT * self.predicted / length)


class Spans(Pretraining):
    def _prepare(self, window: int) -> None:
        found = map(self._tokenizer.id_of, SENTINELS)
        self._sentinels = [token for token in found if token is not None]
        if not self._sentinels:
            raise InputError(
                "Span corruption needs T5's <extra_id_0> tokens, and this base has none."
            )
        self.size = window - 1
        self.predicted = (
            sum(span_counts(self.size, self._settings.mask_share, len(self._sentinels))) + 1
        )

    def _loss(self, stream: Stream, starts: Rows, draws: Draws) -> Tensor:
        share, end = self._settings.mask_share, self._tokenizer.around[1]
        each = zip(self._windows(stream, starts), draws, strict=True)
        pairs = [without_spans(window, share, self._sentinels, rng) for window, rng in each]
        sources, targets = (Windows.of([pair[side] + end for pair in pairs]) for side in (0, 1))
        return writing_loss(self.language, (sources, targets), self._start)


OBJECTIVES: dict[PretrainingObjective, type[Pretraining]] = {
    "mlm": Masked,
    "mlm-nsp": MaskedWithNext,
    "electra": Electra,
    "causal": Causal,
    "span": Spans,
}
