"""Checks of parallel text: pairs that do not belong together, are copied, or leak."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from headwise.auditing.copies import Copies
from headwise.auditing.findings import Finding, data_rows, graded
from headwise.console import plural
from headwise.data.examples import Examples, Rows
from headwise.data.twins import likeness, plain_form, words_of
from headwise.metrics.calibration import Floats

_FEWEST_PAIRS, _PAIRS_AT_ONCE, _CELLS_AT_ONCE = 200, 50_000, 4_000_000
_MOST_WORDS, _STEM = 48, 6
_RUN = 41


def _stems(texts: Sequence[str]) -> Rows:
    """`[texts, places]`: a number for each distinct stem of a text's start, and then zeros."""
    ids: dict[str, int] = {}
    rows = np.zeros((len(texts), _MOST_WORDS), np.int64)
    for row, text in zip(rows, texts, strict=True):
        stems = list(dict.fromkeys(word[:_STEM] for word in words_of(text[:1000])))[:_MOST_WORDS]
        row[: len(stems)] = [ids.setdefault(stem, len(ids) + 1) for stem in stems]
    return rows[:, : max(int((rows > 0).sum(axis=1).max()), 1)]


class _Lexicon:
    """Which stems of the two sides occur together, as the pairs themselves show."""

    def __init__(self, sources: Rows, targets: Rows) -> None:
        self._sides = sources, targets
        holders = [
            sparse.csr_array(
                (np.ones(len(rows), np.float32), (rows, side[side > 0])),
                (len(side), side.max() + 1),
            )
            for side in self._sides
            for rows in [np.nonzero(side)[0]]
        ]
        self._counts = [side.sum(axis=0) for side in holders]
        self._together = (holders[0].T @ holders[1]).tocsr()
        self._together.sort_indices()

    def fit(self, rows: Rows, partners: Rows) -> Floats:
        """How well each source of `rows` goes with the target of its one of `partners`: the mean,
        over stems, of the best Dice coefficient with the other side. Neither row counts in it."""
        cells = self._sides[0].shape[1] * self._sides[1].shape[1]
        parts = np.array_split(
            np.stack([rows, partners]), len(rows) * cells // _CELLS_AT_ONCE + 1, 1
        )
        return np.concatenate([self._fit(*part) for part in parts])

    def _fit(self, rows: Rows, partners: Rows) -> Floats:
        (sources, targets), other = self._sides, (rows != partners)[:, None]
        a, b = sources[rows], targets[partners]
        # The stems that the two rows' other sides also have.
        a_again = (a[:, :, None] == sources[partners][:, None]).any(axis=2) & other
        b_again = (b[:, :, None] == targets[rows][:, None]).any(axis=2) & other
        counts_a, counts_b = self._counts[0][a] - 1 - a_again, self._counts[1][b] - 1 - b_again
        row, i, j = np.nonzero((counts_a > 0)[:, :, None] & (counts_b > 0)[:, None])
        dice = np.zeros((len(rows), a.shape[1], b.shape[1]), np.float32)
        if len(row):
            own = 1 * ~other[row, 0] + a_again[row, i] + b_again[row, j]
            together = self._together[a[row, i], b[row, j]] - own
            dice[row, i, j] = 2 * together / (counts_a[row, i] + counts_b[row, j] + 1)
        total = np.zeros(len(rows))
        for best, counts in ((dice.max(axis=2), counts_a), (dice.max(axis=1), counts_b)):
            # A common word goes with any sentence, and a rare one is not yet known.
            weights = (
                np.log(len(sources) / counts.clip(min=1))
                * (counts / (counts + 3)).clip(0)
                * (counts > 0)
            )
            total += ((best * weights).sum(axis=1) + 0.3) / (weights.sum(axis=1) + 1)
        return total / 2


def _fits(data: Examples) -> tuple[Floats, Floats]:
    """Of each pair, and of each source with a target drawn at random."""
    real, chance = np.zeros(len(data)), np.zeros(len(data))
    order = np.random.default_rng(0).permutation(len(data))
    for block in np.array_split(order, len(data) // _PAIRS_AT_ONCE + 1):
        rows, places = data.take(block), np.arange(len(block))
        lexicon = _Lexicon(_stems(rows.texts), _stems(rows.labels))
        real[block], chance[block] = (
            lexicon.fit(places, places),
            lexicon.fit(places, np.roll(places, 1)),
        )
    return real, chance


def _slipped(lead: Floats, noise: float) -> list[slice]:
    """Stretches of rows with no `lead` over chance, where the best stretches have a clear one."""
    nearby = ndimage.uniform_filter1d(lead, _RUN)
    if (usual := np.quantile(nearby, 0.9)) < 4 * noise * (2 / _RUN) ** 0.5:
        return []
    low = ndimage.median_filter(nearby < 0.4 * usual, _RUN)
    runs = (run for (run,) in ndimage.find_objects(ndimage.label(low)[0]))
    return [run for run in runs if run.stop - run.start >= _RUN and lead[run].mean() < 0.15 * usual]


def misaligned(data: Examples) -> Iterator[Finding]:
    if len(data) < _FEWEST_PAIRS:
        message = f"Alignment was not checked: that takes {_FEWEST_PAIRS} pairs."
        yield Finding("skipped", "info", message, "Read a few pairs at each end of the data.")
        return
    real, chance = _fits(data)
    runs = _slipped(real - chance, float(chance.std()))
    if not runs and (real > np.quantile(chance, 0.95)).mean() < 0.15:
        yield Finding(
            "misaligned",
            "error" if len(data) >= 10 * _FEWEST_PAIRS else "warning",
            "The targets go with their sources' words hardly better than with any other's.",
            "Check whether one side is shifted by a line or a header, or was sorted alone.",
        )
        return
    slipped = np.zeros(len(data), np.bool_)
    for run in runs:
        slipped[run] = True
    wrong = np.flatnonzero(
        slipped | (real < min(np.quantile(chance, 0.9), np.median(real[~slipped]) / 2))
    )
    if not len(wrong):
        return
    wrong, share = wrong[np.argsort(real[wrong], kind="stable")], len(wrong) / len(data)
    message = (
        f"In {plural(len(wrong), 'pair')} ({share:.1%}), the words of the two sides go together "
        "little better than by chance."
    )
    advice = "Mend or remove them: they teach a model to invent text. Some may be free renderings."
    evidence: dict[str, Any] = {}
    if runs:
        first, last = data.numbers[runs[0]][[0, -1]].tolist()
        evidence["run_from"] = first
        message += f" A run of them goes from about row {first:,} to {last:,}."
        advice = "Look near the start of that run for a line that is missing or split on one side."
    severity = graded(share, 0.0 if runs else 0.02, 0.2)
    yield Finding(
        "misaligned", severity, message, advice, data_rows(data, wrong), evidence=evidence
    )


def copied(data: Examples) -> Iterator[Finding]:
    """A name or a number is rightly the same on both sides, so only sentences count."""
    forms = ((plain_form(a), plain_form(b)) for a, b in zip(data.texts, data.labels, strict=True))
    rows = [
        n
        for n, (a, b) in enumerate(forms)
        if a.count(" ") >= 2 and (a == b or likeness(a, b) > 0.9)
    ]
    if rows:
        share = len(rows) / len(data)
        yield Finding(
            "copied",
            "info" if share > 0.5 else graded(share, 0.005),  # as in correcting spelling
            f"In {plural(len(rows), 'pair')} ({share:.1%}), the target repeats the source.",
            "Unless the job is to edit text, remove them: they teach a model to leave it as it is.",
            data_rows(data, rows),
        )


def check_pairs(data: Examples, test: Examples | None) -> list[Finding]:
    copies = Copies(data, test)
    distinct = data.take(np.sort(np.unique(data.hashes, return_index=True)[1]))  # or twins vouch
    findings = [*misaligned(distinct), *copied(data), *copies.leakage(), *copies.duplicates()]
    for check in (misaligned, copied) if test and len(test) >= 5 * _FEWEST_PAIRS else (copied,):
        findings += (replace(finding, file="test") for finding in (check(test) if test else ()))
    return findings
