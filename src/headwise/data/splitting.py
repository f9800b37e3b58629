"""Stratified splits that keep equal texts on one side.

A row's side depends on its content and the seed, not on where it stands in the file.
"""

import math
from typing import Any

import numpy as np

from headwise.data.examples import Examples, Hashes, Rows
from headwise.data.pictures import sizes_of

FOLDS = 5
_MOST_HELD_OUT = 0.15
_FEWEST_TO_HOLD_OUT = 400  # distinct texts
_FEWEST_LONG_TEXTS = 100
_HANDFUL = 10
_MOST_CROSS_VALIDATED_CHARACTERS = 500_000


def is_tiny(rows: Examples, already_held: int = 0) -> bool:
    """Whether to cross-validate: rows are too few to spare any, and cheap to train on six times."""
    distinct = len(np.unique(rows.kin))
    if already_held >= _MOST_HELD_OUT * _FEWEST_TO_HOLD_OUT / 2:
        return False
    if sizes_of(rows.texts).sum() > _MOST_CROSS_VALIDATED_CHARACTERS:
        return distinct < _FEWEST_LONG_TEXTS
    few_of_each = distinct <= min(_HANDFUL * len(rows.name_counts), 5 * _FEWEST_TO_HOLD_OUT)
    return distinct < _FEWEST_TO_HOLD_OUT or few_of_each


def holdout_size(rows: int, parts: int, share: float | None = None) -> int:
    """Rows for each of `parts` held-out sets. A score's error falls with the root of its rows,
    so a large file gives up a smaller share."""
    if share is not None:
        return int(rows * share / parts)
    return int(min(rows * _MOST_HELD_OUT / parts, 5 * math.sqrt(rows)))


def _groups(hashes: Hashes, classes: Rows, seed: int) -> tuple[Rows, Rows]:
    """Each row's group of equal texts, and each group's class. Groups are numbered by class, and
    at random within one."""
    distinct, group_of = np.unique(hashes, return_inverse=True)
    group_class = np.full(len(distinct), classes.max())
    np.minimum.at(group_class, group_of, classes)
    shuffle = np.random.default_rng(seed).permutation(len(distinct))
    order = shuffle[np.argsort(group_class[shuffle], kind="stable")]
    return np.argsort(order)[group_of], group_class[order]


def hold_out(
    hashes: Hashes, classes: Rows, size: int, seed: int, any_size: bool = False
) -> tuple[Rows, Rows]:
    """The rows that stay, and at most `size` rows held out. Every class keeps a row.

    With `any_size`, whole groups are taken until there are that many rows or more.
    """
    group_of, group_class = _groups(hashes, classes, seed)
    sizes = np.bincount(group_of)
    # Each class spreads its groups evenly over [0, 1), so the lowest places are a stratified draw.
    rank = np.arange(len(sizes)) - np.searchsorted(group_class, group_class)
    phase = np.random.default_rng([seed, 1]).random(classes.max() + 1)
    place = (rank + phase[group_class]) / np.bincount(group_class)[group_class]
    last_group = np.zeros(classes.max() + 1, dtype=np.int64)
    np.maximum.at(last_group, classes, group_of)
    staying = set(last_group[np.unique(classes)].tolist())

    held = np.zeros(len(sizes), dtype=bool)
    room = size
    for group in np.argsort(place, kind="stable").tolist():
        if room <= 0:
            break
        # A text repeated hundreds of times would make up most of a held-out score.
        if group not in staying and (any_size or sizes[group] <= min(room, max(size // 10, 2))):
            held[group] = True
            room -= sizes[group]
    return np.flatnonzero(~held[group_of]), np.flatnonzero(held[group_of])


def hold_out_latest(hashes: Hashes, times: Any, size: int) -> tuple[Rows, Rows]:
    """The earlier rows, and about `size` later ones, less those that repeat an earlier row."""
    boundary = np.sort(times)[-max(size, 1)]
    late = times >= boundary if boundary > times.min() else times > boundary
    return np.flatnonzero(~late), np.flatnonzero(late & ~np.isin(hashes, hashes[~late]))


def folds(hashes: Hashes, classes: Rows, seed: int) -> list[tuple[Rows, Rows]]:
    """The training and held-out rows of each fold. Each row is held out once."""
    group_of, group_class = _groups(hashes, classes, seed)
    count = min(FOLDS, len(group_class))
    fold_of = group_of % count
    return [(np.flatnonzero(fold_of != k), np.flatnonzero(fold_of == k)) for k in range(count)]
