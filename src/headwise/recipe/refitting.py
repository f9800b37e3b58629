"""Abstention for a shrunk model, whose features and confidence are not the original's."""

from dataclasses import replace
from typing import Any

import numpy as np

from headwise import console
from headwise.data.examples import Examples
from headwise.metrics.baselines import sample_of
from headwise.recipe import abstaining
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import Abstention, Card
from headwise.runtime.predictor import Predictor
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.running import Runner, run_all
from headwise.shrinking.rows import Division
from headwise.sources import Source

_PROTOTYPE_CHARACTERS = 150_000


def withdraw_promise(card: Card, cause: str) -> Card:
    if (precision := card.abstention.precision) is not None:
        console.warn(
            f"The guarantee of --precision {precision:g} is withdrawn: it was for the original "
            f"weights, and {cause}. The shrunk model no longer abstains when it is unsure."
        )
    rules = Abstention(distance_limit=card.abstention.distance_limit)
    return card.model_copy(update={"abstention": rules})


def fresh_prototypes(original: Source, runner: Runner, taught: Examples) -> Prototypes:
    """`runner` gives logits and features. Texts are grouped by its own answers."""
    codec = codec_for(original.card)
    sample, width = sample_of(taught, _PROTOTYPE_CHARACTERS), len(codec.outputs)
    tokens = original.tokenizer.encode(sample.texts)
    outputs = run_all(runner, tokens)
    answers = codec.answers(codec.logits(outputs[:, :width], tokens), sample.texts)
    strata = replace(sample, labels=answers).strata
    return Prototypes.of(tokens.window_runs.means(outputs[:, width:]), strata, strata.max() + 1)


def with_abstention(
    original: Source, card: Card, runner: Runner, prototypes: Prototypes | None, rows: Division
) -> tuple[Card, dict[str, Any] | None]:
    """The card with new limits and reference for drift, and what became of a promised precision."""
    before, limit = original.card.abstention, None

    def with_rules(**rules: Any) -> Predictor:
        final = card.model_copy(update={"abstention": Abstention(**rules)})
        return Predictor(final, original.tokenizer, runner, prototypes=prototypes)

    if before.distance_limit is not None and prototypes and len(prototypes.known):
        # Scaled, and not fitted afresh: the guard's rows may be few, or unusually familiar.
        old, new = (
            model.outputs(rows.guard.texts).distances
            for model in (original.predictor(), with_rules(distance_limit=1))
        )
        assert old is not None and new is not None
        limit = before.distance_limit * float(np.quantile(new, 0.95) / np.quantile(old, 0.95))
    reference = with_rules().judge(rows.guard).reference(card)
    card = card.model_copy(update={"reference": reference})
    model = with_rules(distance_limit=limit)
    if before.precision is None:
        return model.card, None
    if rows.test is None:
        cause = "--data lacks the labelled test rows that could renew it"
        rules = Abstention(distance_limit=limit, precision=before.precision)
        return withdraw_promise(card.model_copy(update={"abstention": rules}), cause), None
    promise = abstaining.promise(model.judge(rows.test), before.precision)
    if (least := promise["threshold"]) is not None:
        model = with_rules(distance_limit=limit, precision=before.precision, least_confidence=least)
    return model.card, promise
