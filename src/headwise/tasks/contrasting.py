"""Learning vectors by which each row finds its match among the others in its batch."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from headwise import nn
from headwise.data.batching import within_budget
from headwise.data.examples import Rows
from headwise.data.patching import decode_ahead
from headwise.data.tokens import Windows
from headwise.metrics.calibration import Floats
from headwise.metrics.retrieval import recalls
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner, run_windows
from headwise.models.vision import jittered
from headwise.training import ranks
from headwise.training.task import Validation

_MOST_SCALE = 100.0
_DELETED = 0.25  # of a sentence's tokens, in each of its two views
_FITTING_STEPS, _FITTING_ROWS = 150, 512


class Side(NamedTuple):
    """The distinct texts or images on one side of some pairs."""

    items: Windows
    ids: Rows  # each pair's item


Sides = tuple[Side, Side]


def contrast(first: Tensor, second: Tensor, firsts: Rows, seconds: Rows, scale: Tensor) -> Tensor:
    """The summed loss of finding each pair's second by its first, and the reverse. The vectors are
    distinct items', so neither a copy nor another right match counts as a wrong one."""
    a, b = (nn.sent(ids, first.device) for ids in (firsts, seconds))
    right = np.zeros((len(first), len(second)), np.bool_)
    right[firsts, seconds] = True
    with torch.autocast(first.device.type, enabled=False):
        first, second = (functional.normalize(side.float(), dim=1) for side in (first, second))
        scores = scale * first @ second.T
        wrong = scores.masked_fill(nn.sent(right, first.device), -1e4)
        own = scores[a, b]
        rivals = torch.stack([wrong.logsumexp(dim=1)[a], wrong.logsumexp(dim=0)[b]])
        losses: Tensor = functional.softplus(rivals - own)
    return losses.sum() / 2


def fitted_projection(first: Floats, second: Floats, firsts: Rows, seconds: Rows) -> Tensor:
    """From one frozen tower's vectors to another's. Fine-tuning then starts from towers that
    already agree, as a classifier's does from a fitted head."""
    x, y = torch.from_numpy(first), torch.from_numpy(second)
    gram, wanted = x[firsts].T @ x[firsts], y[seconds]
    ridge = gram + gram.diagonal().mean() * torch.eye(len(gram))
    weight: Tensor = torch.linalg.solve(ridge, x[firsts].T @ wanted).T.contiguous().requires_grad_()
    optimizer = torch.optim.Adam([weight], 0.01 * float(weight.detach().std()))
    for step in range(_FITTING_STEPS):
        rows = np.random.default_rng(step).permutation(len(firsts))[:_FITTING_ROWS]
        (a, at_a), (b, at_b) = (
            np.unique(ids[rows], return_inverse=True) for ids in (firsts, seconds)
        )
        optimizer.zero_grad()
        contrast(x[a] @ weight.T, y[b], at_a, at_b, torch.tensor(20.0)).backward()
        optimizer.step()
    return weight.detach()


def _thinned(items: Windows, keys: Rows, seed: Sequence[int]) -> Windows:
    """Without some tokens, but with the special ones at either end."""
    sizes = zip(keys.tolist(), items.lengths.tolist(), strict=True)
    kept = (
        np.concatenate([np.random.default_rng([*seed, k]).random(n) for k, n in sizes]) > _DELETED
    )
    starts = items.token_runs.starts
    kept[starts] = kept[starts + items.lengths - 1] = True
    return items.where(kept)


class Contrasting:
    """One of `towers` reads both sides, or each reads its own. Where sentences are `unpaired`,
    two thinned views of each make a pair."""

    whole_batches = True

    def __init__(
        self,
        towers: Sequence[Encoder],
        sides: tuple[Sides, Sides],
        row_numbers: Rows,
        scale: float,
        unpaired: bool,
        augment: bool,
    ) -> None:
        own = torch.nn.ParameterDict({"log": torch.tensor([math.log(scale)])}).to(towers[0].device)
        self.model = torch.nn.ModuleDict({"towers": torch.nn.ModuleList(towers), "scale": own})
        (self._train, self._held), self.row_numbers = sides, row_numbers
        self._unpaired, self._jitter, self._seed = unpaired, partial(jittered, strong=augment), 0
        self.lengths = np.add(*(side.items.lengths[side.ids] for side in self._train))
        self.longest_window = max(int(side.items.lengths.max()) for side in self._train)
        self.validation_tokens = sum(len(side.items.ids) for side in self._held)

    @property
    def scale(self) -> Tensor:
        logarithm: Tensor = self.model.get_parameter("scale.log")
        return logarithm.exp().clamp(max=_MOST_SCALE)

    def _tower(self, side: int) -> Encoder:
        towers: Sequence[Encoder] = self.model["towers"]  # type: ignore[assignment]
        return towers[min(side, len(towers) - 1)]

    def prepare(self, rows: Rows) -> None:
        items, ids = self._train[0]
        if (image := self._tower(0).spec.encoder.image) and ranks.group.size == 1:
            decode_ahead(items.windows(ids[rows]), image)

    def draw(self) -> None:
        self._seed = int(torch.randint(2**31, ()))

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        (a, firsts), (b, seconds) = (
            np.unique(side.ids[rows], return_inverse=True) for side in self._train
        )
        vectors = self._vectors(0, a, token_budget), self._vectors(1, b, token_budget)
        size, scale = ranks.group.size, self.scale
        # Each rank has all of the loss, and all of the gradient for the items that it has read.
        loss = contrast(*vectors, firsts, seconds, scale.detach().lerp(scale, 1 / size))
        return loss - loss.detach() * (1 - 1 / size)

    def _vectors(self, side: int, chosen: Rows, budget: int) -> Tensor:
        tower, items = self._tower(side), self._train[side].items.windows(chosen)
        items = _thinned(items, chosen, [self._seed, side]) if self._unpaired else items
        own = ranks.share(np.arange(len(chosen)), items.lengths)
        read = own if len(own) else np.arange(1)  # so that its gradients exist
        *earlier, last = map(items.windows, within_budget(read, items.lengths, budget))
        run = partial(
            run_windows, tower, augment=self._jitter if tower.spec.encoder.image else None
        )
        # Past the budget only vectors are kept, and the backward pass reads their texts again.
        parts = [checkpoint(run, part, use_reentrant=False) for part in earlier]
        vectors = torch.cat([*parts, run(last)]).float()[: len(own)]
        if ranks.group.size == 1:
            return vectors
        places, every = (
            nn.sent(own, vectors.device),
            vectors.new_zeros(len(chosen), vectors.shape[1]),
        )
        every = ranks.summed(every.index_copy_(0, places, vectors.detach()))
        return every.index_copy(0, places, vectors)

    def loss_count(self, rows: Rows) -> float:
        return float(len(rows))

    @torch.no_grad()
    def validate(self) -> Validation:
        vectors, (firsts, seconds) = [], (side.ids for side in self._held)
        for side, (items, _) in enumerate(self._held):
            every = np.arange(len(items.lengths))
            items = _thinned(items, every, [0, side]) if self._unpaired else items
            vectors.append(ranks.run_all(TorchRunner(self._tower(side)), items))
        self.model.eval()
        first, second = map(torch.from_numpy, vectors)
        loss = float(contrast(first, second, firsts, seconds, self.scale.cpu())) / len(firsts)
        metrics = recalls(vectors[0], vectors[1], firsts, seconds)
        # The loss only breaks ties: it rises with overconfidence while recall still gains.
        return Validation(1 - metrics["recall@1"] + 1e-3 * loss, metrics | {"loss": loss})
