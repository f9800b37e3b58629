"""Quick models on frozen vectors or words, which judge a row without having learned from it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from headwise.data.examples import Examples, Rows
from headwise.data.splitting import folds
from headwise.data.twins import words_of
from headwise.metrics.calibration import Floats
from headwise.runtime.prototypes import whitening

_INVERSE_PENALTY = 3.0
_NEIGHBOURS = 10
_UNSEEN, _MOST_CHARACTERS, _MOST_COUNTS = 0.3, 3000, 5_000_000
_BLOCK = 12_000  # rows that are searched together, so that time stays linear


def turns_of(rows: Examples) -> list[Rows]:
    """The rows of each fold. Twins share one."""
    return [held for _, held in folds(rows.kin, rows.strata, seed=0)]


def memberships(rows: Examples) -> tuple[list[str], Floats]:
    """The names of the labels, and a column of 0 and 1 for each. Numbers are low or high."""
    if isinstance(rows.labels[0], float):
        values = np.array(rows.labels)
        low, high = np.quantile(values, [1 / 3, 2 / 3])
        sides = np.stack([values <= low, (values >= high) & (values > low)], axis=1)
        return [f"{low:.4g} or less", f"{high:.4g} or more"], sides.astype(np.float32)
    ids = {name: n for n, name in enumerate(sorted(rows.name_counts))}
    marks = np.zeros((len(rows), len(ids)), np.float32)
    for row, label in enumerate(rows.labels):
        marks[row, [ids[name] for name in ((label,) if isinstance(label, str) else label)]] = 1
    return list(ids), marks


def logistic(vectors: Floats, classes: Rows, turns: list[Rows]) -> Floats:
    """Log-probabilities of the classes. A dozen steps rank the rows as well as convergence does."""
    centred = vectors - vectors.mean(axis=0)
    inputs, count = centred @ whitening(centred, classes), int(classes.max()) + 1
    priors = np.log(np.bincount(classes) / len(classes), dtype=np.float32)

    def loss(flat: Floats, x: Floats, y: Rows) -> tuple[float, Floats]:
        weights = flat.reshape(-1, count).astype(np.float32)
        logs, own = log_softmax(x @ weights + priors, axis=1), (np.arange(len(y)), y)
        errors = np.exp(logs)
        errors[own] -= 1
        value = np.square(weights).sum() / (2 * _INVERSE_PENALTY) - logs[own].sum(dtype=float)
        return float(value), (x.T @ errors + weights / _INVERSE_PENALTY).ravel().astype(float)

    logits, first = np.zeros((len(classes), count), np.float32), np.zeros(inputs.shape[1] * count)
    for held in turns:
        learned = np.delete(inputs, held, axis=0), np.delete(classes, held)
        with threadpool_limits(1, "blas"):  # NumPy's and SciPy's threads would spin at each other
            found = minimize(loss, first, learned, "L-BFGS-B", True, options={"maxiter": 12})
        logits[held] = inputs[held] @ found.x.reshape(-1, count) + priors
    return np.asarray(log_softmax(logits, axis=1))


def word_odds(texts: Sequence[str], marks: Floats, turns: list[Rows]) -> Floats:
    """Naive Bayes on words and word pairs, which frozen vectors partly overlook."""
    from sklearn.feature_extraction.text import CountVectorizer

    def phrases(text: str) -> list[str]:
        words = words_of(text[:_MOST_CHARACTERS])
        return ["", *words, *map(" ".join, pairwise(words))]  # so that some phrase is common

    most = _MOST_COUNTS // marks.shape[1]
    counter = CountVectorizer(analyzer=phrases, binary=True, min_df=2, max_features=most)
    has, odds = counter.fit_transform(texts).astype(np.float32), np.zeros_like(marks)
    totals = has.T @ marks
    for held in turns:
        counts = totals - has[held].T @ marks[held]
        logs = np.log((counts + _UNSEEN) / (counts + _UNSEEN).sum(axis=0))
        logs = (logs - logs.mean(axis=1, keepdims=True)) * counts.any(axis=1, keepdims=True)
        odds[held] = has[held] @ logs / np.sqrt(has[held].getnnz(axis=1))[:, None]
    return odds


def ridge(vectors: Floats, targets: Floats, turns: list[Rows]) -> Floats:
    centre, predicted = targets.mean(axis=0), np.zeros(targets.shape, np.float32)
    vectors, targets = vectors - vectors.mean(axis=0), targets - centre
    gram, sums = vectors.T @ vectors, vectors.T @ targets
    penalty = (np.trace(gram) / len(vectors) + 1e-9) * np.eye(len(gram))
    for held in turns:
        x, y = vectors[held], targets[held]
        predicted[held] = x @ np.linalg.solve(gram - x.T @ x + penalty, sums - x.T @ y) + centre
    return predicted


def neighbours(vectors: Floats, kin: np.ndarray) -> tuple[Rows, Floats]:
    """Each row's nearest others, without its twins, and their cosines."""
    unit = vectors - vectors.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-9
    count = min(_NEIGHBOURS, len(unit) - 1)
    found, cosines = (
        np.zeros((len(unit), count), np.int64),
        np.zeros((len(unit), count), np.float32),
    )
    shuffled = np.random.default_rng(0).permutation(len(unit))
    for block in np.array_split(shuffled, -(-len(unit) // _BLOCK)):
        others, their_kin = unit[block].T.copy(), kin[block]
        for rows in np.array_split(block, -(-len(block) // 500)):
            distance = np.where(kin[rows, None] == their_kin, np.float32(2), -unit[rows] @ others)
            nearest = np.argpartition(distance, count - 1, axis=1)[:, :count]
            found[rows], cosines[rows] = block[nearest], -np.take_along_axis(distance, nearest, 1)
    return found, cosines
