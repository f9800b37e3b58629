"""What carries over when training goes on from a headwise model that does the same job."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from headwise import console
from headwise.data.examples import Rows
from headwise.data.spans import OUTSIDE, parse_tag
from headwise.errors import InputError, listing
from headwise.metrics.calibration import Floats
from headwise.recipe.dataset import Dataset
from headwise.runtime.codecs import Codec
from headwise.runtime.codecs.base import Targets
from headwise.runtime.folder import Calibration, Card
from headwise.runtime.prototypes import Prototypes
from headwise.sources import SavedModel
from headwise.spec.architecture import window_of
from headwise.spec.settings import Settings
from headwise.tasks.linear_head import Features

_MOST_STAND_INS = 20_000
_OUTSIDE_PER_TAG = 3
_ROWS_WITHOUT_RECORD = 500


@dataclass(frozen=True)
class Inheritance:
    card: Card
    head: Floats  # as `fit_linear_head` has it
    prototypes: Prototypes | None
    absent_rows: list[int]  # of each output: the examples that trained the base, and are not here
    absent_texts: int
    missing: list[str]  # labels with no training row here

    @classmethod
    def of(cls, saved: SavedModel, dataset: Dataset) -> "Inheritance":
        card, weights, train = saved.manifest, saved.weights(saved.spec), dataset.train
        head = np.vstack([weights["head.out.weight"].numpy().T, weights["head.out.bias"].numpy()])
        returned = train.where(np.isin(train.hashes, dataset.earlier.train))
        again, before = returned.name_counts, len(dataset.earlier.train) or _ROWS_WITHOUT_RECORD
        rows = zip(card.labels, card.class_rows or [], strict=True)
        absent_rows = [max(count - again[name], 0) for name, count in rows]
        if card.task == "tag":
            by_tag = [count for count in absent_rows for _ in "BI"]
            absent_rows = [_OUTSIDE_PER_TAG * sum(by_tag), *by_tag]
        missing = [name for name in card.labels if name not in train.name_counts]
        return cls(
            card, head, saved.prototypes(), absent_rows, max(before - len(returned), 0), missing
        )

    @property
    def absent_by_label(self) -> dict[str, int]:
        counts = self.absent_rows[1::2] if self.card.task == "tag" else self.absent_rows
        return dict(zip(self.card.labels, counts, strict=True))

    def starting_head(self, outputs: int) -> Floats:
        """New outputs start as unlikely as the old ones are on average."""
        added = outputs - self.head.shape[1]
        typical = self.head[:, 1:] if self.card.task == "tag" else self.head
        return np.hstack([self.head, np.repeat(typical.mean(axis=1, keepdims=True), added, axis=1)])

    def taught(self, codec: Codec, by_stand_ins: bool = False) -> NDArray[np.bool_]:
        """The outputs that training may move."""
        missing = {*self.missing}
        if by_stand_ins and self.prototypes and self.card.task == "classify":
            missing -= {self.card.labels[n] for n in self.prototypes.known}
        if by_stand_ins and self.prototypes and self.card.task == "multilabel":
            missing.clear()
        if self.card.task == "tag":
            return np.array([t == OUTSIDE or parse_tag(t)[1] not in missing for t in codec.outputs])
        return np.array([name not in missing for name in codec.outputs])

    def stand_ins(self, outputs: int, seed: int) -> Features | None:
        """Made-up vectors that weigh as much as the rows that are absent."""
        if self.prototypes is None:
            return None
        by_output = self.card.task in ("classify", "tag")
        rows = np.full(len(self.prototypes.means), self.absent_texts / len(self.prototypes.means))
        rows = np.array(self.absent_rows) if by_output else rows
        if not (known := [n for n in self.prototypes.known if rows[n]]):
            return None
        each = min(max(_MOST_STAND_INS // len(known), 4), 100)
        means = np.repeat(known, each)
        vectors = self.prototypes.draw(means, seed)
        targets = means if by_output else self._answers(vectors, outputs, seed)
        ones, serial = np.ones_like(means), np.arange(len(means), dtype=np.uint64)
        return Features(vectors, ones, targets, rows[means] / each, means, serial)

    def _answers(self, vectors: Floats, outputs: int, seed: int) -> Targets:
        """The base's numbers, or labels drawn by its probabilities."""
        logits = vectors @ self.head[:-1] + self.head[-1]
        if self.card.task == "regress":
            return np.asarray(logits)
        given = logits > np.random.default_rng(seed).logistic(size=logits.shape)
        return np.pad(given, [(0, 0), (0, outputs - given.shape[1])])

    def with_thresholds(self, calibration: Calibration) -> Calibration:
        """No validation row can choose the threshold of a missing label, so it keeps its own."""
        old, new = self.card.calibration.thresholds, list(calibration.thresholds or ())
        for n, name in enumerate(self.card.labels):
            if old and name in self.missing:
                new[n] = old[n]
        return calibration.model_copy(update={"thresholds": new or None})

    def merged(self, fresh: Prototypes, new_rows: Rows | None) -> Prototypes:
        """Each class keeps the mean that rests on more rows. `new_rows` count those here."""
        if self.prototypes is None:
            return fresh
        if new_rows is None:  # the means belong to no label, and are all kept
            return Prototypes(np.vstack([self.prototypes.means, fresh.means]), fresh.spread)
        means = fresh.means.copy()
        for n in self.prototypes.known:
            if not means[n].any() or new_rows[n] < min(self.absent_rows[n], 10):
                means[n] = self.prototypes.means[n]
        few = new_rows.sum() < min(sum(self.absent_rows), 500)
        return Prototypes(means, self.prototypes.spread if few else fresh.spread)


def inherited_settings(settings: Settings, saved: SavedModel) -> Settings:
    """A head fits only the features that it was trained on, so texts are read as before."""
    part, spec = saved.part, saved.spec
    reads_pairs = bool(saved.manifest.columns and len(saved.manifest.columns.text) > 1)
    for name, own in (("pooling", spec.pooling), ("pairs", spec.pairs)):
        if getattr(settings, name) not in (None, own):
            raise InputError(f"The base was trained with --{name} {own}, and its head needs that.")
    if spec.encoder.image:
        return settings
    return replace(
        settings,
        pairs=spec.pairs if reads_pairs else settings.pairs,
        max_length=window_of(settings.arch, settings.max_length, part.max_length),
        truncate=settings.truncate or part.truncate,
    )


def may_fine_tune(inheritance: Inheritance, settings: Settings) -> bool:
    """No validation row would show what fine-tuning did to a label that the data lacks."""
    if not inheritance.missing:
        return True
    kept = f"The base's labels that this data lacks are kept: {listing(inheritance.missing)}."
    if settings.epochs is None:
        console.say(f"{kept} So that they are not forgotten, only the head learns.")
        console.say("To fine-tune all of the model, give the earlier data too.")
    else:
        console.warn(f"{kept} Fine-tuning for --epochs may weaken them, unseen by the score.")
    return settings.epochs is not None
