"""Labelled rows, divided into what trains, what chooses and what is scored."""

from dataclasses import dataclass, replace

import numpy as np

from headwise import console
from headwise.data.examples import Examples, Hashes, Rows
from headwise.data.splitting import folds, hold_out, hold_out_latest, holdout_size, is_tiny
from headwise.data.twins import families
from headwise.errors import InputError, listing
from headwise.metrics.selective import rows_needed
from headwise.recipe.reading import Files
from headwise.runtime.splits import NO_SPLITS, SplitRecord
from headwise.spec.settings import Settings

_FEWEST_PAIRS = 20


@dataclass(frozen=True)
class Dataset:
    """Without `validation`, `folds` of the training rows take its place; without `test`, they
    give the score too."""

    files: Files
    train: Examples
    validation: Examples | None
    test: Examples | None
    folds: list[tuple[Rows, Rows]]
    earlier: SplitRecord  # of the base, if that is a headwise model

    @property
    def record(self) -> SplitRecord:
        sides = (self.train, self.validation, self.test)
        return self.earlier + SplitRecord(
            *(side.hashes if side else NO_SPLITS.test for side in sides)
        )


def divide(files: Files, settings: Settings, earlier: SplitRecord = NO_SPLITS) -> Dataset:
    """Rows that `earlier` knows stay on their side."""
    train, validation, test = files.data, files.validation, files.test
    train = train.with_extras(kin=families(train.texts, train.strata, train.extras.get("group")))
    held_before = np.isin(train.hashes, earlier.held) & ~np.isin(train.hashes, earlier.train)
    returning, train = train.where(held_before), train.where(~held_before)
    if len(np.unique(train.hashes)) < 2:
        cause = "was held out from the base" if len(returning) else "has the same text"
        raise InputError(f"Every row {cause}, so there is nothing to learn from.")
    trained = np.concatenate([train.hashes, earlier.train])
    if validation is not None:
        validation = without_used(validation, trained, "--validation", "trains the model")
        validation = _known_classes(validation, files)
    if test is not None:
        chose = [earlier.validation, *([validation.hashes] if validation else [])]
        test = without_used(
            test, np.concatenate([trained, *chose]), "--test", "trains or chooses it"
        )

    is_new = ~np.isin(train.kin, train.kin[np.isin(train.hashes, earlier.train)])
    if len(np.unique(train.kin)) < 2 and not (validation and test):
        raise InputError(
            "Every row is a near copy of another, or in one --group with it, so none can be "
            "held out. Give --validation and --test."
        )
    new = train.where(is_new)
    open_choice = validation is None and settings.holdout is None and settings.time is None
    if open_choice and is_tiny(new, len(returning)):
        if len(returning):
            console.warn(
                f"Left out {console.plural(len(returning), 'row')} held out from the base."
            )
        turns = _folds(new, np.flatnonzero(is_new), len(train), settings.seed)
        console.say(f"Too few rows to hold any out, so {len(turns)} folds take turns.")
        return Dataset(files, train, None, test, turns, earlier)

    size = holdout_size(len(new), max((validation is None) + (test is None), 1), settings.holdout)
    sizes = [size, size]
    if settings.precision and settings.holdout is None and test is None:
        # The guarantee needs many test rows; validation gives way, to stay within the same share.
        wanted = max(size, 10 * rows_needed(settings.precision))
        sizes = [min(wanted, len(new) // 10), min(size, len(new) // 20)]
    chose_before = np.isin(returning.hashes, earlier.validation)
    left_out = 0
    sides = []
    for given, old, size in (
        (test, returning.where(~chose_before), sizes[0]),
        (validation, returning.where(chose_before), sizes[1]),
    ):
        if given is None:
            new, given = _hold_out(new, old, size, settings.seed)
        else:
            left_out += len(old)
        sides.append(given)
    test, validation = sides
    if left_out:
        console.warn(f"Left out {console.plural(left_out, 'row')} held out from the base.")
    train = train.where(~is_new | np.isin(train.numbers, new.numbers))
    console.say(
        f"{len(train):,} rows train, {len(validation):,} choose the model, "
        f"and {len(test):,} are kept for the score."
    )
    if unvalidated := sorted(train.name_counts.keys() - validation.name_counts.keys()):
        console.warn(f"Labels with no validation row still train: {listing(unvalidated)}.")
    return Dataset(files, train, validation, test, [], earlier)


def _folds(new: Examples, places: Rows, rows: int, seed: int) -> list[tuple[Rows, Rows]]:
    """Only `new` rows, which are at `places` among all the rows, are ever held out."""
    if len(np.unique(new.kin)) < 2:
        raise InputError(
            "These rows have all trained the base, so none can judge more training. Add new "
            "rows, give --validation and --test, or train afresh without --base."
        )
    held_out = [places[held] for _, held in folds(new.kin, new.strata, seed)]
    return [(np.delete(np.arange(rows), held), held) for held in held_out]


def _hold_out(new: Examples, old: Examples, size: int, seed: int) -> tuple[Examples, Examples]:
    """The new rows that stay, and the others joined with `old`."""
    staying = held = np.empty(0, np.int64)
    if len(new) and "time" in new.extras:
        staying, held = hold_out_latest(new.kin, new.extras["time"], size)
        if repeats := len(new) - len(staying) - len(held):
            console.warn(
                f"Left out {console.plural(repeats, 'late row')} with an earlier twin or group."
            )
    elif len(new):
        staying, held = hold_out(new.kin, new.strata, size, seed)
        if "group" in new.extras and len(held) < size / 2:
            staying, held = hold_out(new.kin, new.strata, size, seed, any_size=True)
    if not len(held) + len(old):
        raise InputError(
            f"Cannot hold out any of {len(new):,} rows. Give both --validation and --test, "
            "or a larger --holdout; or give neither, and a small file is cross-validated."
        )
    taken = new.take(held)
    return new.take(staying), replace(taken + old, numbers=np.append(taken.numbers, old.numbers))


def without_used(examples: Examples, used: Hashes, flag: str, use: str) -> Examples:
    seen = np.isin(examples.hashes, used)
    if seen.all():
        raise InputError(f"Every text in {flag} also {use}.")
    if seen.any():
        rows = console.plural(int(seen.sum()), "row")
        console.warn(f"Left out {rows} of {flag} whose text also {use}.")
    return examples.where(~seen)


def _known_classes(validation: Examples, files: Files) -> Examples:
    unknown = validation.name_counts.keys() - {*files.labels}
    if unknown and len(unknown) == len(validation.name_counts):
        raise InputError(
            f"No label in --validation is in the training data: {listing(sorted(unknown))}."
        )
    if not unknown or files.task != "classify":
        return validation
    console.warn(
        f"Left out rows of --validation with labels that never train: {listing(sorted(unknown))}."
    )
    return validation.where(np.array([label not in unknown for label in validation.labels]))


def divide_pairs(
    rows: Examples, given: list[Examples | None], settings: Settings, earlier: SplitRecord
) -> list[Examples]:
    """The training pairs, and those for validation and, if `given` has a place for it, the test.
    Twins stay together, and rows that `earlier` knows stay on their side."""
    if len(np.unique(rows.hashes)) < _FEWEST_PAIRS:
        raise InputError(
            f"Training needs at least {_FEWEST_PAIRS} different rows, and many more to do well."
        )
    size = holdout_size(len(rows), max(given.count(None), 1), settings.holdout)
    returning = np.isin(rows.hashes, earlier.held) & ~np.isin(rows.hashes, earlier.train)
    train, sides = rows.where(~returning), []
    if None in given:
        train = train.with_extras(kin=families(train.texts))
    for side, before in zip(given, (earlier.validation, earlier.test), strict=False):
        if side is None:
            trained = train.kin[np.isin(train.hashes, earlier.train)]
            new = held = np.flatnonzero(~np.isin(train.kin, trained))
            if len(new):
                held = new[hold_out(train.kin[new], 0 * new, max(size, 1), settings.seed)[1]]
            again = returning & np.isin(rows.hashes, before)
            side = rows.where(again | np.isin(rows.numbers, train.numbers[held]))
            train = train.take(np.delete(np.arange(len(train)), held))
        if not len(side) or not len(train):
            raise InputError(
                f"No row can be held out. Give --validation{' and --test' * (len(given) > 1)}."
            )
        sides.append(side)
    used = np.append(train.hashes, earlier.train)
    validation = without_used(sides[0], used, "--validation", "trains the model")
    if len(sides) == 1:
        console.say(f"{len(train):,} rows train, and {len(validation):,} choose the model.")
        return [train, validation]
    used = np.concatenate([used, validation.hashes, earlier.validation])
    test = without_used(sides[1], used, "--test", "trains or chooses it")
    console.say(
        f"{len(train):,} pairs train, {len(validation):,} choose the model, "
        f"and {len(test):,} are kept for the score."
    )
    return [train, validation, test]
