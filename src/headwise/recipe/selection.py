"""Chooses the base, and between the frozen head and fine-tuning, on rows that are not scored."""

import time
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from headwise import console
from headwise.data.examples import Examples, Rows
from headwise.metrics.calibration import Floats, brier_score, fit_temperature
from headwise.recipe.bases import Base
from headwise.recipe.journal import Arrays
from headwise.recipe.trial import Context, Trial, share_of
from headwise.runtime.folder import Calibration
from headwise.runtime.predictor import warn_of_cuts
from headwise.tasks.classify import Encoded

_RACE_HEAD_ROWS = 4000
_RACE_STEPS = 100
_RACE_SHARE = 0.3


@dataclass(frozen=True)
class Chosen:
    trial: Trial
    fine_tuned: bool
    calibration: Calibration
    cross_validated_logits: Floats | None = None  # for each training row


def _cost(base: Base) -> float:
    """For sharing out time. The constant is what loading and a step cost in any model."""
    return base.spec.encoder.layers * base.spec.encoder.width**2 + 1_000_000


def _encode_training_side(context: Context, base: Base) -> Encoded:
    encoded = context.encode(base, context.dataset.train)
    warn_of_cuts(int(encoded.tokens.cut.sum()), len(encoded), base.tokenizer.max_length)
    return encoded


def _closing_tokens(context: Context, encoded: Encoded) -> int:
    test = context.dataset.test
    return int(len(test) * encoded.tokens.lengths.mean()) if test else 0


def by_validation(
    context: Context, bases: list[Base], validation: Examples, deadline: float | None
) -> Chosen:
    base = bases[0] if len(bases) == 1 else _race(context, bases, validation, deadline)
    encoded, held = _encode_training_side(context, base), context.encode(base, validation)
    trial = Trial(context, "final", base, encoded, validation=held)
    quick = context.settings.effort == "quick"
    trial.fit_head(share_of(deadline, 0.6 if quick else 0.35))
    if not quick:
        # Calibrating reads the validation rows once more.
        closing = _closing_tokens(context, encoded) + len(held.tokens.ids)
        trial.fine_tune("Fine-tuning" if base.checkpoint else "Training", deadline, closing)
    temperature = fit_temperature(trial.logits(held.tokens), held.targets)
    calibration = Calibration(temperature=temperature, fitted_on="validation")
    return Chosen(trial, trial.state.best_step > 0, calibration)


def _race(
    context: Context, bases: list[Base], validation: Examples, deadline: float | None
) -> Base:
    """A short fine-tuning of each: frozen features alone would favour sentence encoders."""

    def heat(index: int, until: float | None) -> Arrays:
        base = bases[index]
        console.say(f"Trying {base.name}.")
        encoded, held = (context.encode(base, side) for side in (context.dataset.train, validation))
        trial = Trial(context, f"race{index}", base, encoded, validation=held)
        trial.fit_head(share_of(until, 0.3), _RACE_HEAD_ROWS)
        trial.fine_tune("Racing", until, most_steps=_RACE_STEPS)
        return {"error": np.array(trial.error)}

    def heats() -> Arrays:
        end, errors = share_of(deadline, _RACE_SHARE), []
        for index, base in enumerate(bases):
            until = share_of(end, _cost(base) / sum(map(_cost, bases[index:])))
            errors.append(journal.remember(f"race{index}", partial(heat, index, until))["error"])
            if end is not None and time.monotonic() > end:
                break
        return {"errors": np.array(errors)}

    journal = context.journal
    winner = bases[int(journal.remember("race", heats)["errors"].argmin())]
    console.say(f"Going on with {winner.name}.")
    return winner


def by_cross_validation(context: Context, bases: list[Base], deadline: float | None) -> Chosen:
    """Each fold is predicted by every candidate. The best then learns from all the rows."""
    folds, journal = context.dataset.folds, context.journal
    tunes = context.settings.effort != "quick"
    sides = [_encode_training_side(context, base) for base in bases]

    @cache
    def features(index: int) -> Floats | None:
        if bases[index].checkpoint is None:
            return None
        return Trial(context, "features", bases[index], sides[index]).features(sides[index].tokens)

    def predict_fold(index: int, k: int, share: float) -> Arrays:
        base, (rows, held) = bases[index], folds[k]
        tokens = sides[index].tokens.take(held)
        trial = Trial(context, f"base{index}-fold{k}", base, sides[index], rows)
        trial.fit_head(features=features(index))
        logits = {"head": trial.logits(tokens)} if base.checkpoint else {}
        if tunes:
            title = f"Fold {k + 1} of {len(folds)}"
            trial.fine_tune(title, share_of(deadline, share), len(tokens.ids))
            logits["tuned"] = trial.logits(tokens)
        return logits

    candidates: dict[tuple[int, str], Floats] = {}
    shape = (len(sides[0]), len(context.dataset.labels))
    work = (len(folds) * sum(map(_cost, bases))) + 1.5 * max(map(_cost, bases))
    for index, base in enumerate(bases):
        for k, (_, held) in enumerate(folds):
            compute = partial(predict_fold, index, k, _cost(base) / work)
            for kind, logits in journal.remember(f"base{index}-fold{k}", compute).items():
                candidates.setdefault((index, kind), np.empty(shape, np.float32))[held] = logits
            work -= _cost(base)

    targets = sides[0].targets

    def best_on(rows: Rows) -> tuple[int, str]:
        weights = context.class_weights
        return min(
            candidates, key=lambda c: brier_score(candidates[c][rows], targets[rows], weights)
        )

    # A fold is scored with the candidate that the other folds chose, so it has no say in that.
    scored = np.empty(shape, np.float32)
    for rows, held in folds:
        scored[held] = candidates[best_on(rows)][held]

    index, kind = best_on(np.arange(len(targets)))
    trial = Trial(context, "final", bases[index], sides[index])
    trial.fit_head(features=features(index))
    if kind == "tuned":
        trial.fine_tune("All rows", deadline, _closing_tokens(context, sides[index]))
    temperature = fit_temperature(candidates[index, kind], targets)
    calibration = Calibration(temperature=temperature, fitted_on="cross_validation")
    return Chosen(trial, trial.state.step > 0, calibration, scored)
