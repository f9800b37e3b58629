"""Chooses the base, and between the frozen head and fine-tuning, on rows that are not scored."""

import time
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from headwise import console
from headwise.data.examples import Examples
from headwise.metrics.calibration import Floats
from headwise.recipe.bases import Base
from headwise.recipe.context import Context
from headwise.recipe.journal import Arrays
from headwise.recipe.trial import PROTOTYPE_TOKENS, Trial
from headwise.runtime.codecs import Codec
from headwise.runtime.evaluation import Scored
from headwise.runtime.prototypes import Prototypes
from headwise.runtime.running import warn_of_cuts
from headwise.tasks.supervised import Encoded
from headwise.training import ranks
from headwise.training.pacing import share_of

_RACE_HEAD_VECTORS = 4000
_RACE_STEPS = 100
_RACE_SHARE = 0.3
_DISTANCE_TOKENS, _FEWEST_DISTANCES = 12_000, 100


@dataclass(frozen=True)
class Chosen:
    trial: Trial
    fine_tuned: bool
    codec: Codec  # calibrated
    prototypes: Prototypes
    distances: Floats | None  # the strangeness of rows that did not train
    cross_validated: Scored | None = None


def _cost(base: Base) -> float:
    """For sharing out time. The constant is what loading and a step cost in any model."""
    return base.spec.encoder.layers * base.spec.encoder.width**2 + 1_000_000


def _encode_training_side(context: Context, base: Base) -> Encoded:
    encoded, rows = context.encode(base, context.training_side), len(context.dataset.train)
    window = base.tokenizer.framing.max_length
    warn_of_cuts(int(encoded.tokens.cut[:rows].sum()), rows, window)
    if long := int((encoded.tokens.window_counts[:rows] > 1).sum()):
        console.say(f"{long:,} of {rows:,} texts are read in several windows of {window:,} tokens.")
    return encoded


def _closing_tokens(context: Context, encoded: Encoded) -> int:
    test = context.dataset.test
    return (
        PROTOTYPE_TOKENS
        + _DISTANCE_TOKENS
        + int(len(test or ()) * encoded.tokens.text_lengths.mean())
    )


def by_validation(
    context: Context, bases: list[Base], validation: Examples, deadline: float | None
) -> Chosen:
    base = bases[0] if len(bases) == 1 else _race(context, bases, validation, deadline)
    encoded, held = _encode_training_side(context, base), context.encode(base, validation)
    trial = Trial(context, "final", base, encoded, validation=held)
    trial.fit_head(share_of(deadline, 0.35 if context.fine_tunes else 0.6))
    if context.fine_tunes:
        title = "Fine-tuning" if base.source else "Training"
        trial.fine_tune(title, deadline, _closing_tokens(context, encoded))
    ranks.part_ways()
    logits = trial.validation_logits(held.tokens)
    codec = context.codec.calibrated(logits, validation, "validation")
    prototypes = trial.prototypes()
    enough = np.searchsorted(held.tokens.text_lengths.cumsum(), _DISTANCE_TOKENS)
    some = np.random.default_rng(0).permutation(len(held))[: max(enough, _FEWEST_DISTANCES)]
    if (distances := trial.distances(prototypes, held.tokens.take(some))) is not None:
        distances = codec.strangeness(logits[some], distances)
    return Chosen(trial, trial.state.best_step > 0, codec, prototypes, distances)


def _race(
    context: Context, bases: list[Base], validation: Examples, deadline: float | None
) -> Base:
    """A short fine-tuning of each: frozen features alone would favour sentence encoders."""

    def heat(index: int, until: float | None) -> Arrays:
        base = bases[index]
        console.say(f"Trying {base.name}.")
        encoded, held = (context.encode(base, side) for side in (context.training_side, validation))
        trial = Trial(context, f"race{index}", base, encoded, validation=held)
        units = int(np.ceil(encoded.tokens.unit_counts.mean()))
        trial.fit_head(share_of(until, 0.3), _RACE_HEAD_VECTORS * min(units, 5))
        trial.fine_tune("Racing", until, most_steps=_RACE_STEPS)
        return {"error": np.array(trial.error)}

    def heats() -> Arrays:
        end, errors = share_of(deadline, _RACE_SHARE), []
        for index, base in enumerate(bases):
            until = share_of(end, _cost(base) / sum(map(_cost, bases[index:])))
            errors.append(journal.remember(f"race{index}", partial(heat, index, until))["error"])
            if ranks.agreed(end is not None and time.monotonic() > end):
                break
        return {"errors": np.array(errors)}

    journal = context.journal
    winner = bases[int(journal.remember("race", heats)["errors"].argmin())]
    console.say(f"Going on with {winner.name}.")
    return winner


def by_cross_validation(context: Context, bases: list[Base], deadline: float | None) -> Chosen:
    """Each fold is predicted by every candidate. The best then learns from all the rows."""
    folds, journal, codec = context.dataset.folds, context.journal, context.codec
    sides = [_encode_training_side(context, base) for base in bases]

    @cache
    def features(index: int) -> Floats | None:
        if not context.fits_head(bases[index]):
            return None
        return Trial(context, "features", bases[index], sides[index]).features(sides[index].tokens)

    def predict_fold(index: int, k: int, share: float) -> Arrays:
        base, (rows, held) = bases[index], folds[k]
        tokens = sides[index].tokens.take(held)
        trial = Trial(context, f"base{index}-fold{k}", base, sides[index], rows)
        trial.fit_head(features=features(index))
        logits: Arrays = {}

        def note(kind: str) -> None:
            known = None if trial.state.step else features(index)  # while the encoder is the base's
            places = sides[index].tokens.output_runs.places(held)
            own = trial.features(tokens) if known is None else known[places]
            logits[kind] = trial.logits_from(own, tokens)
            if (found := trial.distances(trial.prototypes(known), tokens, own)) is not None:
                logits[f"{kind} distances"] = found

        if context.fits_head(base):
            note("head")
        if context.fine_tunes:
            title, closing = f"Fold {k + 1} of {len(folds)}", len(tokens.ids) + PROTOTYPE_TOKENS
            trial.fine_tune(title, share_of(deadline, share), closing)
            note("tuned")
        return logits

    candidates: dict[tuple[int, str], list[Floats]] = {}  # the logits of each fold
    distances: dict[tuple[int, str], list[Floats]] = {}
    work = (len(folds) * sum(map(_cost, bases))) + 1.5 * max(map(_cost, bases))
    for index, base in enumerate(bases):
        for k in range(len(folds)):
            compute = partial(predict_fold, index, k, _cost(base) / work)
            for kind, logits in journal.remember(f"base{index}-fold{k}", compute).items():
                store = distances if kind.endswith("distances") else candidates
                store.setdefault((index, kind.split()[0]), []).append(logits)
            work -= _cost(base)

    def rows_of(turns: list[int]) -> Encoded:
        return sides[0].take(np.concatenate([folds[k][1] for k in turns]))

    def best_on(turns: list[int]) -> tuple[tuple[int, str], Codec]:
        rows, weights = rows_of(turns), context.objective().class_weights
        logits = {
            name: np.concatenate([each[k] for k in turns]) for name, each in candidates.items()
        }
        best = min(logits, key=lambda name: codec.error(logits[name], rows.targets, weights))
        return best, codec.calibrated(logits[best], rows.examples, "cross_validation")

    # A fold is answered as the other folds chose and calibrated, so it has no say in either.
    every, answers = list(range(len(folds))), []
    for k in every:
        best, fitted = best_on([other for other in every if other != k])
        answers.append(Scored.of(fitted, rows_of([k]).examples, candidates[best][k], None))

    (index, kind), fitted = best_on(every)
    trial = Trial(context, "final", bases[index], sides[index])
    trial.fit_head(features=features(index))
    if kind == "tuned":
        trial.fine_tune("All rows", deadline, _closing_tokens(context, sides[index]))
    ranks.part_ways()
    usual = None
    if (index, kind) in distances:
        usual = fitted.strangeness(
            *(np.concatenate(of[index, kind]) for of in (candidates, distances))
        )
    scored, tuned = Scored.joined(rows_of(every).examples, answers), trial.state.step > 0
    prototypes = trial.prototypes(None if tuned else features(index))
    return Chosen(trial, tuned, fitted, prototypes, usual, scored)
