"""The audit of a run that has just trained, from the features that it already has."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from headwise.auditing import curves, forgetting
from headwise.auditing.findings import Embed, Finding, Subject
from headwise.auditing.review import Check, Judged, Review
from headwise.data.examples import Examples
from headwise.explaining.job import in_brief
from headwise.loading import load_predictor
from headwise.metrics.baselines import sample_of
from headwise.recipe.alignment import MOST_LOST
from headwise.recipe.context import Context
from headwise.recipe.embedding import embedder, embedder_of
from headwise.recipe.selection import Chosen
from headwise.runtime.evaluation import Scored
from headwise.runtime.predictor import Predictor

_SAMPLE_CHARACTERS, _SAMPLE_TOKENS = 8000, 2400
_RETAINED_CHARACTERS = 500_000


def debrief(
    context: Context, chosen: Chosen, model: Predictor, scored: Scored, report: dict[str, Any]
) -> Review:
    files, settings, trial = context.dataset.files, context.settings, chosen.trial

    @cache
    def base() -> Embed:
        return embedder(trial.base, settings, context.device)

    def frozen(texts: Any) -> Any:
        return base()(texts)

    tuned = embedder_of(trial.model, trial.base.tokenizer, settings)
    rows, vectors = trial.frozen or (context.dataset.train, None)
    subject = Subject(files.task, files.data, files.test, model.tokenizer, frozen, rows, vectors)
    judged = Judged(model, scored, report, "data" if files.test is None else "test")
    review = Review(subject, model.codec, model, judged, list(curves.diagnose(report["training"])))
    if trial.base.source:
        review.findings += _retention(context, model, frozen, tuned)
    if trial.alignment:
        review.findings.append(forgetting.alignment(trial.alignment, MOST_LOST))
    size = _sample_size(model, scored.examples)
    more: dict[str, Check] = {
        "explanations": lambda: in_brief(model, scored.examples, judged.file, size)
    }
    if chosen.fine_tuned and trial.base.source:
        texts = sample_of(scored.examples, max(size, 12 * len(scored.examples.texts[0]))).texts
        more["forgetting"] = lambda: forgetting.drift(texts, frozen, tuned)
    review.run(more, context.journal.deadline(), depth=int(settings.effort != "quick"))
    return review


def _sample_size(model: Predictor, rows: Examples) -> int:
    """In characters, of which Chinese has few to a token."""
    if model.reads_images:
        return _SAMPLE_CHARACTERS
    tokens = len(model.tokenizer.encode(sample_of(rows, _SAMPLE_CHARACTERS).texts).ids)
    return _SAMPLE_CHARACTERS * _SAMPLE_TOKENS // max(tokens, _SAMPLE_TOKENS)


def _retention(
    context: Context, model: Predictor, frozen: Embed, tuned: Embed
) -> Iterator[Finding]:
    if (earlier := context.retained) is None:
        return
    rows, settings = sample_of(earlier.data, _RETAINED_CHARACTERS), context.settings
    unseen = rows.where(~np.isin(rows.hashes, context.dataset.record.seen))
    known = context.inheritance.card.labels if context.inheritance else None
    same_job = (
        known is not None and earlier.task == model.card.task and {*earlier.labels} <= {*known}
    )
    if same_job and len(unseen):
        parent = load_predictor(settings.base or "", settings.device, settings.threads)
        metric, how = model.codec.headline, "with the base and then the new model answering"
        scores = [m.codec.metrics(unseen.labels, m.answers(unseen.texts)) for m in (parent, model)]
        before, after = (score[metric] for score in scores)
    else:
        how = "for a fresh head on the encoder"
        (metric, before), (_, after) = (forgetting.probe_score(rows, e) for e in (frozen, tuned))
    yield forgetting.retention(metric, before, after, how)
