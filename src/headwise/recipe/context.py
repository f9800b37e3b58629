"""What all the trials of a run share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from headwise.data.augmenting import COPIES, with_copies
from headwise.data.examples import Examples, Rows
from headwise.data.pictures import are_pictures
from headwise.models.runner import best_token_budget
from headwise.recipe.bases import Base
from headwise.recipe.dataset import Dataset
from headwise.recipe.inheritance import Inheritance
from headwise.recipe.journal import Journal
from headwise.recipe.reading import Files
from headwise.runtime.codecs import Codec
from headwise.runtime.folder import Card, Origin, Scale
from headwise.spec.settings import Settings
from headwise.tasks.objectives import OBJECTIVES, Objective, class_weights
from headwise.tasks.supervised import Encoded

SHARPNESS = 2.0


@dataclass
class Context:
    settings: Settings
    dataset: Dataset
    journal: Journal
    device: torch.device
    dtype: torch.dtype
    codec: Codec  # not yet calibrated
    inheritance: Inheritance | None
    fine_tunes: bool
    retained: Files | None  # an earlier task's rows

    def objective(self, for_head: bool = False) -> Objective:
        card, taught = self.codec.card, np.ones(len(self.codec.outputs), np.bool_)
        if self.inheritance:
            taught = self.inheritance.taught(self.codec, by_stand_ins=for_head)
        return OBJECTIVES[card.task](taught, class_weights(self.settings.class_weights, card))

    @cached_property
    def training_side(self) -> Examples:
        """The training rows, and then any noisy copies of them."""
        train, settings = self.dataset.train, self.settings
        tagging = self.codec.card.task == "tag"
        return with_copies(train, settings.seed, keep_offsets=tagging) if self._copied else train

    @property
    def _copied(self) -> bool:
        """Images are changed afresh at each step."""
        return self.settings.augment and not are_pictures(self.dataset.train.texts)

    def with_copies(self, rows: Rows) -> Rows:
        """Training rows and their copies, as places in `training_side`."""
        copies = np.arange(1 + COPIES * self._copied)
        return (rows + len(self.dataset.train) * copies[:, None]).ravel()

    def fits_head(self, base: Base) -> bool:
        """On a novice's poor features a head needs huge weights, which would wreck fine-tuning."""
        return not (base.is_novice and self.fine_tunes)

    def encode(self, base: Base, examples: Examples) -> Encoded:
        return Encoded.of(examples, base.tokenizer, self.codec)

    def cut_short(self) -> bool:
        """Whether the clock or the memory shaped the run."""
        usual = self.settings.token_budget or best_token_budget(self.device)
        plan = self.journal.plan
        return bool(plan.head_rows) or any(
            len(revisions) > 1 or revisions[0].token_budget != usual
            for revisions in plan.revisions.values()
        )


def first_card(dataset: Dataset, inheritance: Inheritance | None, origin: Origin) -> Card:
    """What is known of the model before it trains."""
    files, train = dataset.files, dataset.train
    before = inheritance.card if inheritance else None
    absent = inheritance.absent_by_label if inheritance else {}
    scale = None
    if files.task == "regress":
        values = np.array(train.labels)
        mean, deviation = values.mean(), values.std() or 1.0
        if before and before.scale:  # the units that its head works in
            mean, deviation = before.scale.mean, before.scale.deviation
            values = np.append(values, [before.scale.low, before.scale.high])
        scale = Scale(mean=mean, deviation=deviation, low=values.min(), high=values.max())
    label_type = train.label_type
    if before and (files.labels == before.labels or before.label_type != label_type):
        label_type = before.label_type if files.labels == before.labels else "text"
    return Card(
        task=files.task,
        labels=files.labels,
        label_type=label_type,
        class_rows=[train.name_counts[name] + absent.get(name, 0) for name in files.labels],
        never_empty=files.task == "multilabel"
        and all(train.labels)
        and (not before or before.never_empty),
        scale=scale,
        window_sharpness=0.0 if files.task == "regress" else SHARPNESS,
        columns=files.columns,
        origin=origin,
    )
