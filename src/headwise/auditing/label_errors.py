"""Rows whose label is probably wrong, each with a better one."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from headwise.auditing import probes
from headwise.auditing.findings import Finding, Subject, data_rows, graded, sampled, shown_label
from headwise.data.examples import Examples, Rows
from headwise.data.pictures import are_pictures
from headwise.metrics.calibration import Floats

_FEWEST_ROWS = 30
_LEAST_LISTED, _MOST_LISTED_SHARE = 0.01, 0.25
_PRIOR_NOISE = 0.02
_MOST_PATTERN = 0.9  # the share of slips that may follow the pattern seen; the rest go anywhere
_MOST_CELLS = 30_000_000  # rows times labels


class Suspects(NamedTuple):
    chance: Floats  # that each row's label is wrong
    suggestions: list[Any]


def _mixed(views: list[Floats], given: Rows) -> Floats:
    """Probabilities from the weighting of `views` that best explains labels with a little noise."""
    rows = sampled(len(given), 4000)
    stacked, count = np.stack([view[rows] for view in views]), views[0].shape[1]
    told = np.where(given[rows, None] == np.arange(count), 1.0, _PRIOR_NOISE / (count - 1))

    def loss(weights: Floats) -> tuple[float, Floats]:
        before = softmax(np.tensordot(weights, stacked, 1), axis=1)
        explained = (before * told).sum(axis=1, keepdims=True)
        slope = np.tensordot(stacked, before - before * told / explained, 2)
        return float(-np.log(explained).mean()), slope / len(rows)

    bounds, first = [(0.0, 30.0)] * len(views), np.array([2.0, 0.5, 0.1][: len(views)])
    weights = minimize(loss, first, jac=True, bounds=bounds, tol=1e-4).x
    mixed = sum(np.float32(weight) * view for weight, view in zip(weights, views, strict=True))
    return np.asarray(softmax(mixed, axis=1))


def _classes(rows: Examples, vectors: Floats) -> Suspects:
    """Also learns which classes get mistaken for which, since people confuse neighbours far more
    often than chance would."""
    names, marks = probes.memberships(rows)
    given, every, count = marks.argmax(axis=1), np.arange(len(rows)), len(names)
    near, cosines = probes.neighbours(vectors, rows.kin)
    closeness = softmax(10 * cosines, axis=1)
    votes = sum(marks[near[:, n]] * closeness[:, n, None] for n in range(near.shape[1]))
    views = [probes.logistic(vectors, given, turns := probes.turns_of(rows)), np.log(votes + 0.01)]
    if not are_pictures(rows.texts):
        views.append(probes.word_odds(rows.texts, marks, turns))
    before, other = _mixed(views, given), 1 - np.eye(count)
    slips = other * _PRIOR_NOISE / (count - 1)  # from each true class to each label
    for _ in range(10):
        truth = before * (slips + np.diag(1 - slips.sum(axis=1))).T.astype(np.float32)[given]
        truth /= truth.sum(axis=1, keepdims=True) + 1e-30
        counts = truth.T @ marks
        wrong = counts * other
        # The more the slips of each class go to one other, the more their pattern is trusted.
        pattern = min(1.5 * (wrong.max(axis=1).sum() / (wrong.sum() + 1e-9)) ** 2, _MOST_PATTERN)
        anywhere = max((1 - pattern) * wrong.sum() / len(rows), _PRIOR_NOISE / 10)
        slips = pattern * counts / (counts.sum(axis=1, keepdims=True) + 1)
        slips = other * (slips + anywhere / (count - 1))
    chance = 1 - truth[every, given].astype(np.float64)
    truth[every, given] = -1
    # A class with next to no other rows cannot be recognised, which is no fault of its label.
    judged = marks.sum(axis=0)[given] >= 3
    return Suspects(chance * judged, [names[n] for n in truth.argmax(axis=1)])


def _label_sets(rows: Examples, vectors: Floats) -> Suspects:
    from sklearn.linear_model import LogisticRegression

    names, marks = probes.memberships(rows)
    scores = probes.ridge(vectors, marks, probes.turns_of(rows))
    wrong = np.zeros(marks.shape, np.float32)
    for n in np.flatnonzero(np.minimum(marks.sum(axis=0), (1 - marks).sum(axis=0)) >= 5):
        score = scores[:, [n]] / (scores[:, n].std() + 1e-9)
        odds = LogisticRegression().fit(score, marks[:, n]).decision_function(score)
        against = np.where(marks[:, n], -odds, odds)
        # A label is more often forgotten than given for no reason.
        wrong[:, n] = expit(
            against
            + np.log(np.where(marks[:, n], _PRIOR_NOISE * marks[:, n].mean(), _PRIOR_NOISE * 5))
        )
    mended = marks.astype(bool)
    mended[np.arange(len(rows)), wrong.argmax(axis=1)] ^= True
    return Suspects(wrong.max(axis=1), [tuple(np.array(names)[row].tolist()) for row in mended])


def _numbers(rows: Examples, vectors: Floats) -> Suspects:
    values = np.array(rows.labels)
    expected = probes.ridge(vectors, values[:, None], probes.turns_of(rows))[:, 0]
    misses = np.abs(values - expected)
    usual = 1.5 * np.median(misses) + 1e-12
    # A wrong number is as likely to be anything in the range; a right one is near the expected.
    odds = _PRIOR_NOISE * usual * 2.5 / np.ptp(values)
    return Suspects(expit(np.log(odds) + (misses / usual) ** 2 / 2), expected.tolist())


def _spans(rows: Examples) -> Suspects:
    """A name that nearly always has another type."""
    types: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, spans in zip(rows.texts, rows.labels, strict=True):
        for span in spans:
            types[text[span.start : span.end]][span.label] += 1
    chance, suggestions = np.zeros(len(rows)), []
    for row, (text, spans) in enumerate(zip(rows.texts, rows.labels, strict=True)):
        mended = []
        for span in spans:
            counts = types[text[span.start : span.end]]
            usual, times = counts.most_common(1)[0]
            odd = times >= 3 * counts[span.label]
            chance[row] = max(
                chance[row], odd * (times - counts[span.label]) / (counts.total() + 3)
            )
            mended.append(span._replace(label=usual) if odd else span)
        suggestions.append(tuple(mended))
    return Suspects(chance, suggestions)


def suspects(subject: Subject) -> tuple[Examples, Suspects] | None:
    rows = subject.embedded
    if subject.task == "tag":
        return subject.data, _spans(subject.data)
    if (
        subject.vectors is None
        or len(np.unique(rows.kin)) < _FEWEST_ROWS
        or len({*rows.labels}) < 2
    ):
        return None
    judge = {"classify": _classes, "multilabel": _label_sets, "regress": _numbers}[subject.task]
    some = np.sort(sampled(len(rows), _MOST_CELLS // max(len(rows.name_counts), 1)))
    return rows.take(some), judge(rows.take(some), subject.vectors[some])


def label_errors(subject: Subject) -> Iterator[Finding]:
    if (found := suspects(subject)) is None:
        return
    rows, (chance, suggestions) = found
    listed = min(int((chance >= _LEAST_LISTED).sum()), int(_MOST_LISTED_SHARE * len(rows)) + 1)
    order, likely = np.argsort(-chance, kind="stable")[:listed], int((chance > 0.5).sum())
    if listed:
        count = f"{likely:,}" if likely else "none"
        suggested = [shown_label(suggestions[row]) for row in order]
        yield Finding(
            "label_error",
            graded(likely / len(rows), warning=0.02),
            f"Going by similar rows, {count} of {len(rows):,} labels seem more likely wrong than "
            "right. The most suspect are ranked here.",
            "Read them from the top until most are right. With --out, `headwise audit` writes them "
            "to corrections.csv; mend the labels there and train from it.",
            data_rows(rows, order),
            evidence={
                "suggested": suggested,
                "chance": chance[order].astype(float).round(4).tolist(),
            },
            notes=[
                f"perhaps {name} ({chance[row]:.0%})"
                for name, row in zip(suggested, order, strict=True)
            ],
        )
