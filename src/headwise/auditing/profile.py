"""The shape of the data: its classes, its lengths, its scripts, and how its splits differ."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import chi2_contingency, ks_2samp, rankdata

from headwise.auditing import probes
from headwise.auditing.findings import Finding, Subject, data_rows, graded, sampled
from headwise.auditing.traits import traits_of
from headwise.console import plural
from headwise.data.labels import names_in
from headwise.data.scripts import coverage_of
from headwise.errors import listing
from headwise.metrics.baselines import sample_of

_RARE = 10
_SAMPLE_CHARACTERS = 200_000
_SHIFT_ROWS, _FEWEST_SHIFT_ROWS = 600, 40
_SURE = 1e-3  # a p-value


def balance(subject: Subject) -> Iterator[Finding]:
    data, counts = subject.data, subject.data.name_counts.most_common()
    if rare := {name for name, rows in counts if rows < _RARE}:
        yield Finding(
            "rare_class",
            "warning",
            f"{plural(len(rare), 'label')} with under {_RARE} examples: {listing(sorted(rare))}.",
            "They can be neither learned nor scored well. Add rows, or merge them with others.",
            data_rows(data, [n for n, y in enumerate(data.labels) if rare & {*names_in(y)}]),
        )
    if counts and (ratio := counts[0][1] / counts[-1][1]) >= 5:
        remedy = " If the rare ones matter as much, try --class-weights balanced."
        yield Finding(
            "imbalance",
            graded(ratio, warning=20),
            f"{counts[0][0]!r} has {counts[0][1]:,} examples, {ratio:,.0f} times as many as "
            f"{counts[-1][0]!r}.",
            "Judge the model by each label's F1." + remedy * (subject.task == "classify"),
            evidence={"ratio": ratio},
        )


def coverage(subject: Subject) -> Iterator[Finding]:
    sample = sample_of(subject.data, _SAMPLE_CHARACTERS)
    scripts, rows = found = coverage_of(subject.tokenizer, sample.texts)
    if not scripts:
        return
    lost = found.mean("unknown")
    shattered = sum(s["share"] for s in scripts if s["pieces_per_word"] > 3)
    severity = graded(max(lost, 0.02 * (shattered > 0.2)), warning=0.02, error=0.2)
    parts = [
        f"{s['script']} ({s['share']:.0%} of words): {s['unknown']:.1%} unknown, "
        f"{s['pieces_per_word']:.2f} pieces a word"
        for s in scripts[:4]
    ]
    yield Finding(
        "coverage",
        severity,
        f"The tokenizer cannot read {lost:.1%} of words. {'; '.join(parts)}.",
        "Nothing to do."
        if severity == "info"
        else "Choose a --base that was trained on this language.",
        data_rows(sample, np.argsort(-np.bincount(rows, minlength=1))[: len({*rows})]),
        evidence={"unknown": lost, "scripts": scripts},
    )


def lengths(subject: Subject) -> Iterator[Finding]:
    sample, framing = sample_of(subject.data, 5 * _SAMPLE_CHARACTERS), subject.tokenizer.framing
    sizes = np.array(subject.tokenizer.lengths(sample.texts))
    median, high, longest = (int(np.quantile(sizes, share)) for share in (0.5, 0.95, 1))
    long = np.argsort(-sizes, kind="stable")[: int((sizes > framing.max_length).sum())]
    shown = sizes.clip(max=int(np.quantile(sizes, 0.99)))
    width = int(shown.max()) // 30 + 1
    counts, edges = np.histogram(shown, np.arange(0, shown.max() + width + 1, width))
    fate = "are cut to" if framing.truncate else "take several windows of"
    cut = framing.truncate and len(long) > 0.01 * len(sample)
    yield Finding(
        "length",
        "warning" if cut else "info",
        f"In {plural(len(sample), 'row')}, the median text has {median:,} tokens, one in twenty "
        "over "
        f"{high:,}, and the longest {longest:,}. {len(long) / len(sample):.0%} {fate} "
        f"{framing.max_length:,}.",
        "Train without --truncate to read them whole." if cut else "Nothing to do.",
        data_rows(sample, long),
        evidence={"counts": counts.tolist(), "edges": edges.tolist()},
    )


def shift(subject: Subject) -> Iterator[Finding]:
    data, test = subject.data, subject.test
    if test is None or min(len(data), len(test)) < _FEWEST_SHIFT_ROWS:
        return
    advice = (
        "Check that the test rows are like those that the model will meet, and train on more such."
    )

    def finding(size: float, message: str, feature: str, rows: Any = ()) -> Finding:
        shown = data_rows(test, rows)
        return Finding("shift", graded(size, warning=0.2), message, advice, shown, "test", feature)

    if len(names := sorted({*data.name_counts, *test.name_counts})) > 1:
        counts = (
            np.array([[side.name_counts[name] for name in names] for side in (data, test)]) + 1e-9
        )
        shares = counts / counts.sum(axis=1, keepdims=True)
        moved, most = (
            np.abs(shares[0] - shares[1]).sum() / 2,
            np.abs(shares[0] - shares[1]).argmax(),
        )
        if moved >= 0.05 and chi2_contingency(counts).pvalue < _SURE:
            was, now = shares[:, most]
            yield finding(
                moved,
                f"The mix of labels differs by {moved:.0%}: {names[most]!r} is {was:.1%} of the "
                f"data and {now:.1%} of the test rows.",
                "labels",
            )
    pairs = zip(traits_of(data.texts), traits_of(test.texts), strict=True)
    measures = {ours.name: [ours.values, theirs.values] for ours, theirs in pairs}
    if subject.task == "regress":
        measures["labels"] = [data.labels, test.labels]
    for feature, sides in measures.items():
        if (result := ks_2samp(*sides)).statistic >= 0.1 and result.pvalue < _SURE:
            was, now = (np.median(side) for side in sides)
            what = {"length": "length in characters", "labels": "label"}.get(feature, feature)
            yield finding(
                result.statistic,
                f"The median {what} is {was:,.4g} in the data and {now:,.4g} in the test rows.",
                feature,
            )
    if subject.vectors is not None and subject.embed is not None:
        count = min(len(subject.vectors), len(test), _SHIFT_ROWS)
        ours, theirs = sampled(len(subject.vectors), count), sampled(len(test), count)
        vectors = np.concatenate([subject.vectors[ours], subject.embed(test.take(theirs).texts)])
        is_test = np.repeat([[0.0], [1.0]], count, axis=0)
        turns = [np.arange(k, 2 * count, 5) for k in range(5)]
        scores = probes.ridge(vectors, is_test, turns)[:, 0]
        area = (rankdata(scores)[count:].sum() - count * (count + 1) / 2) / count**2
        if area - 0.5 >= max(0.08, 1.5 / np.sqrt(count)):
            message = (
                "Test rows are about other things: given one of each, a probe picks out the test "
                f"row {area:.0%} of the time."
            )
            yield finding(area - 0.5, message, "content", theirs[np.argsort(-scores[count:])[:100]])
