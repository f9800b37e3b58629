"""One run of `pretrain --objective contrastive`, from sentences or pairs to a saved embedder."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from headwise import console
from headwise.data.examples import Examples, fingerprint
from headwise.data.matches import read_matches
from headwise.data.pictures import are_pictures
from headwise.data.reading import Options
from headwise.data.scripts import readable_scripts
from headwise.errors import InputError
from headwise.models.device import training_dtype
from headwise.models.runner import TorchRunner
from headwise.recipe import language, output
from headwise.recipe.bases import Base
from headwise.recipe.dataset import divide_pairs
from headwise.recipe.language import Tower
from headwise.recipe.running import Request, Run
from headwise.recipe.towers import choose_towers
from headwise.runtime.folder import Card
from headwise.runtime.matching import sides_of
from headwise.runtime.splits import NO_SPLITS, SplitRecord
from headwise.sources import card_of, open_saved
from headwise.spec.config import seconds
from headwise.tasks.contrasting import Contrasting, Side, Sides, fitted_projection
from headwise.training import defaults, ranks

_MOST_HELD = 5000  # each is scored against all the others
_PROJECTION_TOKENS, _PROJECTION_TOKENS_PER_SECOND = 300_000, 600  # of a time limit


def _encode(rows: Examples, bases: list[Base], use: str) -> Sides:
    sides, cut = [], 0
    each = zip((rows.texts, rows.labels), sides_of(rows), (bases[0], bases[-1]), strict=True)
    for texts, distinct, base in each:
        if len(distinct.rows) < 2:
            raise InputError(f"The rows that {use} have one text on a side, so no wrong match.")
        tokens = base.tokenizer.encode([texts[n] for n in distinct.rows])
        sides.append(Side(tokens, distinct.ids))
        cut = max(cut, int(tokens.cut.sum()))
    if cut:
        most, count = bases[-1].tokenizer.framing.max_length, console.plural(cut, "text")
        console.warn(f"{count} that {use} ran past {most:,} tokens and were cut; see --max-length.")
    return sides[0], sides[1]


def _join(towers: list[Tower], train: Sides, run: Run) -> None:
    """Gives the first tower a projection into the second one's space, unless they share one."""
    (base, first, _), (other, second, _) = towers
    related = base.address == other.address and not (base.tokenizer.image and base.source is None)
    if related and first.spec.feature_width == second.spec.feature_width:
        return
    if first.spec.projection:
        raise InputError("The base has a second tower of its own; leave out --second-base.")
    shape = second.spec.feature_width, first.spec.feature_width
    if not (base.source and other.source):
        first.project(torch.randn(shape) * shape[1] ** -0.5)
        return
    console.say("Fitting a projection between the frozen towers.")
    limit, tokens = run.settings.time_limit, _PROJECTION_TOKENS
    tokens = min(tokens, int(seconds(limit) * _PROJECTION_TOKENS_PER_SECOND)) if limit else tokens
    count = max(int(tokens / sum(side.items.lengths.mean() for side in train)), 64)
    rows = np.random.default_rng(run.settings.seed).permutation(len(train[0].ids))[:count]
    dtype, vectors, ids = training_dtype(run.device, run.settings.mixed_precision), [], []
    for model, side in zip((first, second), train, strict=True):
        chosen, places = np.unique(side.ids[rows], return_inverse=True)
        vectors.append(ranks.run_all(TorchRunner(model, dtype), side.items.windows(chosen)))
        ids.append(places)
    first.project(ranks.agreed(fitted_projection(vectors[0], vectors[1], ids[0], ids[1])))


def train_dual_encoder(request: Request, run: Run) -> dict[str, Any]:
    settings = run.settings
    options = Options(settings.encoding, settings.sheet, settings.header)
    data, given = (
        None if source is None else read_matches(source, options, settings.text, settings.template)
        for source in request.sources[:2]
    )
    assert data
    kinds = {(each.paired, are_pictures(each.rows.texts)) for each in (data, given) if each}
    if len(kinds) > 1:
        raise InputError("--validation must hold what the data does: sentences, pairs or images.")
    saved = open_saved(settings.base) if settings.base else None
    earlier = (saved.splits() if saved else None) or NO_SPLITS
    train, held = divide_pairs(data.rows, [given.rows if given else None], settings, earlier)
    scored = held.take(np.arange(0, len(held), -(-len(held) // _MOST_HELD)))
    bases = choose_towers(train, data.paired, settings)
    encoders, novice = [base.spec.encoder for base in bases], bases[0].is_novice
    run = run._replace(settings=defaults.for_contrast(settings, encoders, len(train), novice))
    sides = _encode(train, bases, "train"), _encode(scored, bases, "validate")
    towers = []
    for n, base in enumerate(bases):
        read = [side.items.ids for pair in sides for side in pair[n :: len(bases)]]
        model = base.model(replace(run.settings, seed=settings.seed + n)).to(run.device)
        towers.append(Tower(base, model, None if base.tokenizer.image else np.concatenate(read)))
    if towers[1:]:
        _join(towers, sides[0], run)
    scale = (card_of(bases[0].source) if bases[0].source else Card(labels=[])).similarity_scale
    models = [tower.model for tower in towers]
    task = Contrasting(models, sides, train.numbers, scale, not data.paired, settings.augment)
    fitting = language.Fitting(
        run, towers, task, fingerprint([data.rows, given.rows if given else None])
    )
    state = fitting.fit("Training")
    # A sentence alone gives no label away, so it may still be held out from a classifier.
    splits = (
        earlier + SplitRecord(train.hashes, held.hashes, NO_SPLITS.test) if data.paired else earlier
    )
    first = bases[0].tokenizer
    card = Card(
        labels=[],
        origin=fitting.origin(splits),
        sides=(data.columns[0], data.columns[1]) if towers[1:] else None,
        similarity_scale=float(task.scale.detach()),
        scripts=None if first.image else readable_scripts(first, train.texts + train.labels),
    )
    fitting.save(request.out, card, splits, "embedder", "partner")
    report = {
        "objective": "contrastive",
        "rows": data.rows.rows_read,
        "text": data.columns,
        "towers": "separate" if towers[1:] else "shared",
        "held_out_rows": len(scored),
        "candidates": len(sides[1][1].items.lengths),
        "metrics": state.best_metrics,
        "base": bases[0].name,
        "parameters": sum(weight.numel() for weight in task.model.parameters()),
        "training": fitting.record(state),
        "seconds": run.elapsed(),
    }
    output.save_report(request.out, report)
    return report
