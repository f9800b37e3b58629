"""One run of `pretrain`, from text to a saved base."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from headwise import console
from headwise.data.corpus import Corpus, Stream
from headwise.data.reading import Options
from headwise.errors import InputError
from headwise.recipe import language, output
from headwise.recipe.bases import Base, check_characters
from headwise.recipe.contrast_job import train_dual_encoder
from headwise.recipe.running import Request, Run, opened
from headwise.runtime.files import scratch_beside
from headwise.runtime.folder import Card
from headwise.runtime.splits import NO_SPLITS
from headwise.spec.architecture import Shape
from headwise.spec.search import Search
from headwise.tasks.pretraining import OBJECTIVES
from headwise.training import ranks

TIME_LIMIT = "10m"
_WINDOW = 128
_HELD_SHARE, _MOST_HELD_TOKENS, _FEWEST_HELD_TOKENS = 0.05, 50_000, 32
_SHAPES: dict[str, Shape] = {"causal": "causal", "span": "encoder-decoder"}


def pretrain_model(request: Request) -> dict[str, Any]:
    # Beside the model where it can be, since a temporary folder may be small or in memory.
    room: Any = scratch_beside(request.out) if ranks.leads() else TemporaryDirectory()
    with opened(request) as run, room as scratch:
        if (settings := run.settings).objective is None:
            raise InputError(f"{request.out} has an unfinished run of `headwise train`.")
        if settings.time_limit is None and settings.epochs is None:
            console.say(f"Taking up to {TIME_LIMIT}; --time-limit or --epochs changes that.")
            run = run._replace(settings=replace(settings, time_limit=TIME_LIMIT))
        if settings.objective == "contrastive":
            return train_dual_encoder(request, run)
        return _pretrain(request, run, Path(scratch))


def _streams(
    corpora: list[Corpus], base: Base, share: float | None, scratch: Path
) -> tuple[tuple[Stream, Stream], str]:
    """The training and the held-out tokens. Those are the last, since near text is alike."""
    end = language.first_rules(base).end
    read = [
        corpus.tokens(base.tokenizer, end, scratch / str(n)) for n, corpus in enumerate(corpora)
    ]
    train, held = read[0][0], read[-1][0]
    if len(read) == 1:
        usual = min(max(int(_HELD_SHARE * len(train)), _FEWEST_HELD_TOKENS), _MOST_HELD_TOKENS)
        cut = max(len(train) - (int(share * len(train)) if share else usual), 0)
        train, held = train[:cut], train[cut:]
    fewest = 2 * min(base.tokenizer.framing.max_length, len(held))
    if len(held) < _FEWEST_HELD_TOKENS or len(train) < fewest:
        raise InputError(
            f"There is too little text: {len(train):,} tokens to learn from and {len(held):,} to "
            "hold out. Pretraining needs many thousands."
        )
    console.say(f"{len(train):,} tokens train, and {len(held):,} are held out.")
    return (train, held), "".join(fingerprint for _, fingerprint in read)


def _pretrain(request: Request, run: Run, scratch: Path) -> dict[str, Any]:
    settings, objective = run.settings, run.settings.objective
    assert objective
    options = Options(
        settings.encoding, settings.sheet, settings.header, tuple(settings.text or ())
    )
    corpora = [Corpus(data, options, settings.text) for data in request.sources if data is not None]
    base = language.choose_base(
        settings, _SHAPES.get(objective, "masked"), _WINDOW, corpora[0].sample
    )
    if base.source:
        check_characters(base.tokenizer, corpora[0].sample(), "the corpus")
    streams, fingerprint = _streams(corpora, base, settings.holdout, scratch)
    model, rules = (
        language.language_model(base, settings).to(run.device),
        language.first_rules(base),
    )
    torch.manual_seed(settings.seed)
    task = OBJECTIVES[objective](model, base.tokenizer, streams, settings, rules.start)
    fitting = language.Fitting(run, [language.Tower(base, model)], task, fingerprint)
    state = fitting.fit("Pretraining")
    splits, spec = language.earlier_splits(base) or NO_SPLITS, model.spec
    card = Card(labels=[], origin=fitting.origin(splits))
    if spec.generates:
        if base.source is None and objective == "causal":  # greedy, a small model only loops
            rules = rules.model_copy(
                update={"search": Search(temperature=0.8), "usual_tokens": 200}
            )
        job = "translate" if spec.decoder else "generate"
        card = card.model_copy(update={"task": job, "generation": rules})
    elif objective == "electra":  # which never trained that head
        model.spec = spec.model_copy(update={"words": None})
        del model.words
    fitting.save(request.out, card, splits, "language_model")
    report = {
        "objective": objective,
        "tokens": len(streams[0]),
        "held_out_tokens": len(streams[1]),
        "metrics": state.best_metrics,
        "base": base.name,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "training": fitting.record(state),
        "seconds": run.elapsed(),
    }
    output.save_report(request.out, report)
    return report
