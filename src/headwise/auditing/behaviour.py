"""Where a model fails on rows that it has not seen."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any, Literal

import numpy as np
import regex
from scipy.stats import binom

from headwise.auditing.findings import Finding, data_rows, graded, sampled, shown_label
from headwise.auditing.traits import IMAGE_EDITS, traits_of
from headwise.console import plural
from headwise.data.pictures import Picture, are_pictures, pictures_in
from headwise.data.scripts import script_of
from headwise.data.texts import Pair, pair, units
from headwise.data.twins import words_of
from headwise.metrics.baselines import sample_of
from headwise.metrics.calibration import reliability
from headwise.runtime.evaluation import Scored, outdone_by
from headwise.runtime.predictor import Predictor

File = Literal["data", "test"]
_FEWEST_IN_A_SLICE = 20
_MOST_SLICES = 3
_STABILITY_ROWS, _STABILITY_CHARACTERS = 200, 40_000


def against_baselines(score: dict[str, Any]) -> Iterator[Finding]:
    if rival := outdone_by(score):
        (metric,) = score["intervals"]
        ours, theirs = score["metrics"][metric], score["baselines"][rival][metric]
        yield Finding(
            "baseline",
            "error",
            f"The model is no better than the {rival} baseline: {metric} {ours:.3f} against "
            f"{theirs:.3f}.",
            "Check the labels and the columns; then try more rows, more time or another --base.",
            feature=rival,
        )


def weak_classes(score: dict[str, Any]) -> Iterator[Finding]:
    classes = [c for c in score.get("classes", []) if c["rows"]]
    if weak := [c for c in classes if c["recall_interval"][1] < 0.5]:
        shown = ", ".join(f"{c['label']!r} ({c['recall']:.0%} of {c['rows']:,})" for c in weak[:6])
        yield Finding(
            "weak_class",
            "warning",
            f"The model misses most examples of {plural(len(weak), 'label')}: {shown}.",
            "See what they are confused with; add rows, or merge labels that people cannot tell "
            "apart.",
        )


def mistakes(scored: Scored, file: File) -> Iterator[Finding]:
    wrong, labels = np.flatnonzero(~scored.right), scored.examples.labels
    if not len(wrong):
        return
    if scored.confidence is None:
        badness = np.abs(np.array(scored.answers) - labels)
        summary = f"{len(wrong):,} of {len(labels):,} predictions are far from their label."
    else:
        badness = scored.confidence
        sure = int((badness[wrong] >= 0.9).sum())
        summary = (
            f"{len(wrong):,} of {len(labels):,} answers are wrong, {sure:,} at 90% confidence or "
            "more."
        )
    order = wrong[np.argsort(-badness[wrong], kind="stable")]
    yield Finding(
        "mistake",
        "info",
        summary,
        "Read the first few: the most confident mistakes are often wrong labels.",
        data_rows(scored.examples, order),
        file,
        notes=[f"predicted {shown_label(scored.answers[row])}" for row in order],
    )


def calibration(scored: Scored, task: str) -> Iterator[Finding]:
    if scored.confidence is None or task != "classify":
        return
    curve = reliability(scored.confidence, scored.right)
    by_chance = 1.2 / np.sqrt(len(scored.right))
    severity = graded(curve["error"] - by_chance, warning=0.04)
    yield Finding(
        "calibration",
        severity,
        f"Confidence is {curve['error'] * 100:.1f} points from the share of right answers, on "
        "average.",
        "Nothing to do."
        if severity == "info"
        else "Train with --validation rows that are like these.",
        evidence=curve,
    )


def abstention(scored: Scored, file: File) -> Iterator[Finding]:
    if (held := scored.abstain).any():
        answered = (
            f" Of the others, {scored.right[~held].mean():.1%} are right." if not held.all() else ""
        )
        unfamiliar = np.mean([reason == "unfamiliar" for reason in scored.reasons])
        yield Finding(
            "abstention",
            graded(float(unfamiliar), warning=0.15),
            f"The model abstains on {held.mean():.1%} of rows, and finds {unfamiliar:.1%} unlike "
            f"its training.{answered}",
            "Send such rows to a person. If many are unfamiliar, add rows like them to the data.",
            data_rows(scored.examples, np.flatnonzero(held)),
            file,
            notes=[reason for reason in scored.reasons if reason],
        )


def _image_slices(texts: list[str]) -> dict[str, np.ndarray]:
    slices = {}
    for name, unit, values, *_ in traits_of(texts):
        low, high = np.quantile(values, [0.2, 0.8])
        slices[f"images with a {name} under {low:.3g} {unit}"] = values < low
        slices[f"images with a {name} over {high:.3g} {unit}"] = values > high
    return slices


def _text_slices(texts: list[str]) -> dict[str, np.ndarray]:
    sizes, words = (
        np.array([len(text) for text in texts]),
        [{*words_of(text[:2000])} for text in texts],
    )
    short, long = np.quantile(sizes, [0.2, 0.8])
    scripts = [{script_of(word) for word in row if not word.isascii()} for row in words]
    slices = {
        f"texts of up to {short:,.0f} characters": sizes <= short,
        f"texts of over {long:,.0f} characters": sizes > long,
        "texts with digits": np.array([any(map(str.isdigit, row)) for row in words]),
    }
    for script in sorted(set.union(*scripts) - {"Latin"}):
        slices[f"texts with {script}"] = np.array([script in row for row in scripts])
    for word, _ in Counter(word for row in words for word in sorted(row)).most_common(200):
        slices[f"texts with {word!r}"] = np.array([word in row for row in words])
    return slices


def _slices(texts: list[str]) -> dict[str, np.ndarray]:
    slices = _image_slices(texts) if are_pictures(texts) else _text_slices(texts)
    return {
        name: rows
        for name, rows in slices.items()
        if _FEWEST_IN_A_SLICE <= rows.sum() <= len(texts) / 2
    }


def weak_slices(scored: Scored, file: File) -> Iterator[Finding]:
    """Only those that stay surprising for having been picked from hundreds."""
    slices, right = _slices(scored.examples.texts), scored.right
    chances = {
        name: binom.cdf(right[at].sum(), at.sum(), right[~at].mean()) for name, at in slices.items()
    }
    weak = [
        name
        for name in sorted(chances, key=chances.__getitem__)
        if chances[name] < 0.02 / len(slices)
    ]
    for name in weak[:_MOST_SLICES]:
        at = slices[name]
        inside, outside = right[at].mean(), right[~at].mean()
        yield Finding(
            "slice",
            graded(float(outside - inside), warning=0.15),
            f"On the {int(at.sum()):,} {name}, {inside:.0%} of answers are right, against "
            f"{outside:.0%} on the rest.",
            "Add training rows of this kind, or check how they are labelled.",
            data_rows(scored.examples, np.flatnonzero(at & ~right)),
            file,
            feature=name,
        )


def _typo(text: str) -> str:
    places = [n for a, b in units(text).tolist() if b - a > 3 for n in range(a + 1, b - 1)]
    if not places:
        return text
    at = Random(text).choice(places)
    return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def _other_case(text: str) -> str:
    changed = text.title() if text.islower() else text.lower()
    return changed if len(changed) == len(text) else text


_EDITS: dict[str, Callable[[str], str]] = {  # none moves a span
    "a typo": _typo,
    "a change of case": _other_case,
    "dropping punctuation": lambda text: regex.sub(r"[.,!?;:。，！？；：](?!\d)", " ", text),
}


def _variants(texts: list[str]) -> Iterator[tuple[str, Sequence[str]]]:
    if pictures := pictures_in(texts):
        yield from ((name, [p.edited(e) for p in pictures]) for name, e in IMAGE_EDITS.items())
        return
    for name, edit in _EDITS.items():
        yield (
            name,
            [
                pair(edit(t.first), edit(t.second)) if isinstance(t, Pair) else edit(t)
                for t in texts
            ],
        )


def stability(model: Predictor, scored: Scored, file: File) -> Iterator[Finding]:
    rows = sample_of(
        scored.examples.take(sampled(len(scored.right), _STABILITY_ROWS)), _STABILITY_CHARACTERS
    )
    texts = [text if isinstance(text, Pair | Picture) else str(text) for text in rows.texts]
    before, images = model.answers(texts), are_pictures(texts)
    for name, edited in _variants(texts):
        touched = [n for n, text in enumerate(texts) if images or edited[n] != text]
        if len(touched) < _FEWEST_IN_A_SLICE:
            continue
        after = model.answers([edited[n] for n in touched])
        flipped = np.flatnonzero(~model.codec.agree([before[n] for n in touched], after))
        share = len(flipped) / len(touched)
        severity = graded(share - 1 / np.sqrt(len(touched)), warning=0.05)
        yield Finding(
            "stability",
            severity,
            f"{name[0].upper()}{name[1:]} changes {share:.0%} of the answers ({len(flipped)} of "
            f"{len(touched)} rows).",
            "Nothing to do."
            if severity == "info"
            else "Train with --augment, or on rows as they will come.",
            data_rows(rows, np.array(touched)[flipped]),
            file,
            name,
            {"changed": share},
            [f"{shown_label(after[n])} for: {edited[touched[n]][:200]}" for n in flipped],
        )
