"""From the chosen weights to the model that ships, and its score."""

from typing import Any

from headwise.data.scripts import readable_scripts
from headwise.recipe import abstaining, scoring
from headwise.recipe.context import Context
from headwise.recipe.selection import Chosen
from headwise.runtime.evaluation import Scored
from headwise.runtime.folder import Abstention, Card
from headwise.runtime.predictor import Predictor
from headwise.sources import SavedModel, Source


def finish(context: Context, chosen: Chosen) -> tuple[Predictor, Scored, dict[str, Any]]:
    """The model with its rules for abstaining, its answers on the scored rows, and their score."""
    settings, dataset, trial = context.settings, context.dataset, chosen.trial
    card, limit = _final_card(context, chosen)

    def model_with(rules: Abstention) -> Predictor:
        final = card.model_copy(update={"abstention": rules})
        parts = trial.base.tokenizer, dataset.record, chosen.prototypes
        return Source(trial.model, final, *parts).predictor()

    predictor = model_with(Abstention(distance_limit=limit))
    predictor.answers(dataset.train.texts[:1])  # fails if the last step broke the weights
    scored = predictor.judge(dataset.test) if dataset.test else chosen.cross_validated
    assert scored
    promised = {}
    if settings.precision is not None:
        promise = promised["promise"] = abstaining.promise(
            scored if dataset.test else None, settings.precision
        )
        if (least := promise["threshold"]) is not None and dataset.test:
            rules = Abstention(
                distance_limit=limit, precision=settings.precision, least_confidence=least
            )
            predictor = model_with(rules)
            scored = predictor.judge(dataset.test)
    predictor.card = predictor.card.model_copy(update={"reference": scored.reference(card)})
    report = {
        "rows": dataset.files.data.rows_read,
        **dataset.files.columns.model_dump(),
        **scoring.model_score(dataset, scored, predictor),
        **promised,
        **({"alignment": trial.alignment} if trial.alignment else {}),
        "base": trial.base.name,
        "kept": "fine_tuned" if chosen.fine_tuned else "frozen_head",
        "training": scoring.training_record(dataset, trial),
    }
    return predictor, scored, report


def _final_card(context: Context, chosen: Chosen) -> tuple[Card, float | None]:
    """And the strangeness past which a text is unfamiliar."""
    card, base, inheritance = chosen.codec.card, chosen.trial.base, context.inheritance
    assert card.origin
    origin = card.origin.model_copy(update=base.lineage)
    limit = abstaining.distance_limit(chosen.distances, context.settings.unfamiliar_share)
    calibration = card.calibration
    if inheritance:
        calibration = inheritance.with_thresholds(calibration)
        # The old rows, which are not here, must not turn unfamiliar.
        limit = limit and max(limit, inheritance.card.abstention.distance_limit or 0)
    changes: dict[str, Any] = {"origin": origin, "calibration": calibration}
    if not base.tokenizer.image:
        before = base.source.manifest.scripts if isinstance(base.source, SavedModel) else None
        scripts = {*readable_scripts(base.tokenizer, context.dataset.train.texts), *(before or ())}
        changes |= {"scripts": sorted(scripts), "keeps_alignment": chosen.trial.keeps_alignment}
    return card.model_copy(update=changes), limit
