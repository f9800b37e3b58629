"""Rows that occur twice: across splits, within the data, and under different labels."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from headwise.auditing.findings import Finding, Subject, data_rows, graded, sampled, shown_label
from headwise.console import plural
from headwise.data.examples import Examples, Rows
from headwise.data.labels import names_in
from headwise.data.pictures import are_pictures
from headwise.data.twins import twin_pairs

_PARAPHRASE_COSINE = 0.97
_MOST_COMPARED = 3000
_SURELY_COPIED = 0.95  # short requests can be less alike than this, and twins by chance


class Copies:
    def __init__(self, data: Examples, test: Examples | None) -> None:
        self._data, self._test = data, test
        images = are_pictures(data.texts)
        self._same = "as equal files" if images else "with the same words"
        self._noun = "image" if images else "text"
        forms, self._pairs, self._likeness = twin_pairs(data.texts + (test.texts if test else []))
        self._forms, self._test_forms = forms[: len(data)], forms[len(data) :]
        self._first_row = np.full(forms.max() + 1, -1)  # of each form, in the data
        self._first_row[self._forms[::-1]] = np.arange(len(data))[::-1]

    def _nearest(self, only_earlier: bool) -> tuple[Rows, np.ndarray]:
        """For each form, the row of the data that is most like it, or -1, and how like."""
        source, likeness = np.full(len(self._first_row), -1), np.zeros(len(self._first_row))
        for n in np.argsort(self._likeness):
            for form, other in (self._pairs[n], self._pairs[n, ::-1]):
                row = self._first_row[other]
                if row >= 0 and not (only_earlier and row > self._first_row[form]):
                    source[form], likeness[form] = row, self._likeness[n]
        return source, likeness

    def leakage(self) -> Iterator[Finding]:
        if self._test is None:
            return
        near, likeness = (array[self._test_forms] for array in self._nearest(only_earlier=False))
        same = self._first_row[self._test_forms]
        source, likeness = np.where(same >= 0, same, near), np.where(same >= 0, 1.0, likeness)
        rows = np.argsort(-likeness, kind="stable")[: int((source >= 0).sum())]
        if len(rows):
            exact, share = int((same >= 0).sum()), len(rows) / len(self._test)
            yield Finding(
                "leakage",
                "error" if (likeness >= _SURELY_COPIED).mean() >= 0.05 else graded(share, 0.005),
                f"{plural(len(rows), 'test row')} ({share:.1%}) also occur in the data: {exact:,} "
                f"{self._same}, and {len(rows) - exact:,} with small edits.",
                "Remove them from the test rows. A model that trains on the data remembers them, "
                "so they flatter its score.",
                data_rows(self._test, rows),
                "test",
                evidence={"exact": exact, "near": len(rows) - exact},
                notes=[self._quoted(row) for row in source[rows]],
                twins=[self._data.texts[row] for row in source[rows]],
            )

    def duplicates(self) -> Iterator[Finding]:
        first = self._first_row[self._forms]
        repeats = first != np.arange(len(first))
        source = np.where(repeats, first, self._nearest(only_earlier=True)[0][self._forms])
        rows = np.argsort(~repeats, kind="stable")
        rows = rows[source[rows] >= 0]
        if len(rows):
            exact, share = int(repeats.sum()), len(rows) / len(first)
            yield Finding(
                "duplicate",
                graded(share, warning=0.2),
                f"{plural(len(rows), 'row')} ({share:.1%}) repeat an earlier one: {exact:,} "
                f"{self._same}, and {len(rows) - exact:,} with small edits.",
                "They count several times in training. Remove those that an export doubled; "
                "headwise's own splits keep them on one side.",
                data_rows(self._data, rows),
                evidence={"exact": exact, "near": len(rows) - exact},
                notes=[self._quoted(row) for row in source[rows]],
                twins=[self._data.texts[row] for row in source[rows]],
            )

    def conflicts(self) -> Iterator[Finding]:
        labels, by_form = self._data.labels, defaultdict(list)
        for row, form in enumerate(self._forms.tolist()):
            by_form[form].append(row)
        numeric = isinstance(labels[0], float)
        tolerance = float(np.std(labels)) if numeric else 0.0

        def differ(rows: list[int]) -> bool:
            if numeric:
                return bool(np.ptp([labels[row] for row in rows]) > tolerance)
            return len({names_in(labels[row]) for row in rows}) > 1  # offsets move with spacing

        groups = [rows for rows in by_form.values() if len(rows) > 1 and differ(rows)]
        rows, notes = [], []
        for group in sorted(groups, key=len, reverse=True):
            given = sorted({shown_label(labels[row]) for row in group})[:5]
            rows += group
            notes += [f"labelled {' and '.join(given)}"] * len(group)
        if rows:
            yield Finding(
                "conflict",
                graded(len(rows) / len(labels), warning=0.005),
                f"{len(rows):,} rows give different labels to {plural(len(groups), self._noun)}.",
                "Settle on one label for each."
                + " If all are right, join them as a|b in one row." * isinstance(labels[0], str),
                data_rows(self._data, rows),
                notes=notes,
            )

    def _quoted(self, row: int) -> str:
        return f"like data row {self._data.numbers[row]:,}: {self._data.texts[row][:200]}"


def paraphrases(subject: Subject, leaked: set[int]) -> Iterator[Finding]:
    """Apart from leaks: people ask for the same thing in similar words in use too."""
    test, vectors = subject.test, subject.vectors
    if test is None or vectors is None or subject.embed is None:
        return
    rows = sampled(np.flatnonzero(~np.isin(test.numbers - 1, list(leaked))), _MOST_COMPARED)
    if not len(rows):
        return
    parts = np.array_split(subject.embed(test.take(rows).texts), -(-len(rows) // 200))
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = np.concatenate([(p @ unit.T).max(axis=1) / np.linalg.norm(p, axis=1) for p in parts])
    if count := int((cosines >= _PARAPHRASE_COSINE).sum()):
        how = "say what a row of the data does in other words"
        advice = "Nothing to do, unless new requests will be more varied than these."
        if are_pictures(test.texts):
            how = "show nearly what an image of the data does"
            advice = "Look at them: crops, mirrorings and frames of one video belong on one side."
        yield Finding(
            "paraphrase",
            "info",
            f"{count:,} of {len(rows):,} test rows checked {how} (cosine {_PARAPHRASE_COSINE} or "
            "more). These are not counted as leaks.",
            advice,
            data_rows(test, rows[np.argsort(-cosines)[:count]]),
            "test",
        )
