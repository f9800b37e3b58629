"""The score that `train` reports, from rows that chose nothing."""

from typing import Any

from headwise import console
from headwise.metrics.baselines import MOST_CHARACTERS
from headwise.recipe.context import Context
from headwise.recipe.dataset import Dataset
from headwise.recipe.trial import Trial
from headwise.runtime.evaluation import Scored, baseline_scores, outdone_by
from headwise.runtime.predictor import Predictor
from headwise.spec.config import seconds

_BASELINE_CHARACTERS_PER_SECOND = 15_000  # of a time limit; it then takes a twentieth or less
_WIDE_INTERVAL = 0.15


def baselines(context: Context) -> dict[str, Any]:
    dataset, limit, characters = context.dataset, context.settings.time_limit, MOST_CHARACTERS
    if limit is not None:
        characters = min(characters, int(seconds(limit) * _BASELINE_CHARACTERS_PER_SECOND))
    train = dataset.train
    folds = [(train.take(rows), train.take(held)) for rows, held in dataset.folds]
    return baseline_scores(
        context.codec, [(train, dataset.test)] if dataset.test else folds, characters
    )


def warn_if_doubtful(report: dict[str, Any]) -> None:
    ((metric, (low, high)),) = report["intervals"].items()
    if rival := outdone_by(report):
        console.warn(f"This model may be no better than the {rival} baseline.")
    if high - low > _WIDE_INTERVAL:
        console.warn(
            f"The score is uncertain: on {console.plural(report['scored_rows'], 'row')}, {metric} "
            f"may be anywhere from {low:.2f} to {high:.2f}. Four times the rows would halve that."
        )


def model_score(dataset: Dataset, scored: Scored, predictor: Predictor) -> dict[str, Any]:
    kind = "held_out_rows" if dataset.files.test is None else "test_file"
    kind = kind if dataset.test else "cross_validation"
    provenance = {"scored_on": kind if predictor.knows_its_rows else "unchecked_rows"}
    return scored.score(predictor.codec) | provenance


def training_record(dataset: Dataset, trial: Trial) -> dict[str, Any]:
    return {
        "rows": len(dataset.train),
        "validation_rows": len(dataset.validation or ()),
        "epochs": trial.settings.epochs,
        "learning_rate": trial.settings.learning_rate,
        "head_error": trial.head_error,
        **trial.state.record(),
    }
