"""`shrink` for a model that writes: int8 decoding, guarded by BLEU or by perplexity."""

import math
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from headwise import console
from headwise.data.corpus import Corpus
from headwise.data.examples import Examples
from headwise.data.reading import Options
from headwise.errors import GuardError, InputError
from headwise.exporting.decoding import write_decoder
from headwise.metrics.translation import Tally
from headwise.models.language import LanguageModel
from headwise.recipe import output
from headwise.runtime import folder
from headwise.runtime.decoding import first_step
from headwise.runtime.generator import Generator
from headwise.runtime.graph_decoding import GraphDecoder
from headwise.runtime.probes import write_probes
from headwise.runtime.running import run_all
from headwise.runtime.splits import NO_SPLITS
from headwise.shrinking.candidates import varied_texts
from headwise.shrinking.rows import FEWEST_GUARD_ROWS
from headwise.sources import Source
from headwise.spec.settings import Settings

_MOST_ROWS, _MOST_TOKENS = 2000, 16_384


def _guard_rows(model: Generator, data: Any, named: bool, settings: Settings) -> Examples:
    """Test rows choose nothing, unless the user has `named` them as --validation."""
    reading = {"encoding": settings.encoding, "sheet": settings.sheet, "header": settings.header}
    rows = model.labelled(data, text=settings.text, label=settings.label, **reading)[0]
    known = model.splits or NO_SPLITS
    rows = rows.where(
        ~np.isin(rows.hashes, np.append(known.train, known.test[: 0 if named else None]))
    )
    if len(rows) < FEWEST_GUARD_ROWS:
        raise InputError(
            f"The guard needs {FEWEST_GUARD_ROWS} pairs that did not train the model, and has "
            f"{len(rows)}. Give others with --validation, or no data for int8 without a guard."
        )
    return rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]))


def _by_bleu(models: list[Generator], rows: Examples) -> dict[str, Any]:
    seconds, outputs = [], []
    for model in models:
        began = time.monotonic()
        outputs.append(model.answers(rows.texts))
        seconds.append(time.monotonic() - began)
    before, after = (Tally("bleu", rows.labels, each) for each in outputs)
    return {
        "metric": "bleu",
        "guard_rows": len(rows),
        "scores": [before.score, after.score],
        "drop": before.score - after.score,
        "interval": np.quantile(before.resampled() - after.resampled(), [0.025, 0.975]).tolist(),
        "agreement": float(np.mean([a == b for a, b in zip(*outputs, strict=True)])),
        "speed_up": seconds[0] / seconds[1],
    }


def _by_perplexity(models: list[Generator], corpus: Corpus) -> dict[str, Any]:
    """The drop is its rise, in percent."""
    before, after = (math.exp(m.losses(corpus, _MOST_TOKENS)[0].mean()) for m in models)
    return {"metric": "perplexity", "scores": [before, after], "drop": 100 * (after / before - 1)}


def shrink_generator(
    original: Source,
    sources: tuple[Any, ...],
    max_drop: float,
    settings: Settings,
    scratch: Path,
    out: Path,
) -> dict[str, Any]:
    """`sources` are the data and the validation data, or None for either."""
    assert isinstance(original.model, LanguageModel)
    given, staged = sources[sources[1] is not None], scratch / "model"
    exact, rows = original.generator().with_search(prefix=settings.prefix), None
    card = original.card.model_copy(update={"generation": exact.rules})
    if given is not None and exact.translates:
        rows = _guard_rows(exact, given, sources[1] is not None, settings)
    console.say("Making the int8 model.")
    (part := staged / "language_model").mkdir(parents=True)
    longest, spec = original.tokenizer.framing.max_length, original.model.spec
    brief = exact.with_search(temperature=0, beams=1, max_new_tokens=16)
    write_decoder(
        original.model,
        part,
        longest,
        lambda: run_all(brief.runner, brief.encode(varied_texts(original.tokenizer))),
    )
    shrunk = Generator(card, original.tokenizer, GraphDecoder(part, spec, "cpu", settings.threads))
    steps = (partial(first_step, model.runner.decoder, exact.rules) for model in (exact, shrunk))
    write_probes(part / folder.PROBES, original.tokenizer, *steps)
    report: dict[str, Any] = {"chosen": 1, "candidates": []}
    if given is not None:
        models = [model.with_search(temperature=0) for model in (exact, shrunk)]
        corpus = Corpus(
            given, Options(settings.encoding, settings.sheet, settings.header), settings.text
        )
        guard = _by_bleu(models, rows) if rows else _by_perplexity(models, corpus)
        report |= {"guard": guard, "max_drop": max_drop}
        if not guard["drop"] <= max_drop:
            raise GuardError(report | {"chosen": None})
        del models
    del shrunk  # Windows cannot move a mapped file
    sealed = output.sealed_part(staged, "language_model", spec, original.tokenizer, weights="int8")
    output.publish(staged, card, {part.name: sealed}, original.splits, out)
    return report
