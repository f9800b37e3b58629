"""Features that predict the label for no good reason, and how much a model leans on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from headwise.auditing import probes
from headwise.auditing.findings import Finding, Severity, Subject, data_rows, graded, sampled
from headwise.auditing.markers import Marker, find_markers
from headwise.auditing.traits import Trait, edited, traits_of
from headwise.data.examples import Examples
from headwise.data.pictures import are_pictures, thumbnails
from headwise.data.texts import Pair, pair
from headwise.metrics.baselines import sample_of
from headwise.metrics.calibration import Floats
from headwise.runtime.codecs import Codec
from headwise.runtime.predictor import Predictor

_MOST_MARKERS, _MOST_TRIED_ON_MODEL = 6, 3
_TRIED_ROWS, _TRIED_CHARACTERS = 60, 30_000
_FEWEST_ROWS = 20
_HALF_CHARACTERS = 400_000
_SAME_COLOUR = 8  # of 255
_ADVICE = "If new texts will not have it in the same way, remove it from the data and train again."


class _Trial:
    """Asks a model about edited rows of one label, and of the others."""

    def __init__(self, model: Predictor, rows: Examples, name: str, inside: np.ndarray) -> None:
        self._model, self._rows, self._name, self._inside = model, rows, name, inside

    def texts(self, among: np.ndarray) -> list[str]:
        chosen = self._rows.take(sampled(np.flatnonzero(among), _TRIED_ROWS))
        return sample_of(chosen, _TRIED_CHARACTERS).texts

    def share(self, texts: Sequence[str]) -> float:
        """That is given the label; for numbers, that is nearer to its rows than to the others."""
        answers = self._model.answers(texts)
        if isinstance(answers[0], float):
            values = np.array(self._rows.labels)
            own, other = (
                np.abs(np.array(answers) - values[at].mean())
                for at in (self._inside, ~self._inside)
            )
            return float((own < other).mean())
        return float(np.mean([self._name in ((a,) if isinstance(a, str) else a) for a in answers]))


def _with_reliance(
    finding: Finding, without: tuple[float, float], added: tuple[float, float], how: tuple[str, str]
) -> Finding:
    reliance = max(without[0] - without[1], added[1] - added[0], 0.0)
    measured = replace(finding, evidence=finding.evidence | {"reliance": reliance})
    if reliance < 0.05:
        odd = finding.severity == "error" or finding.evidence.get("oddness", 0) >= 0.9
        severity: Severity = "warning" if odd and finding.severity != "info" else "info"
        message = f"{finding.message} This model's answers hardly depend on it."
        advice = "Nothing needs doing for this model; one trained further may come to rely on it."
        return replace(measured, message=message, severity=severity, advice=advice)
    message = (
        f"{finding.message} {how[0]}, the model gives that label to {without[1]:.0%} of them, not "
        f"{without[0]:.0%}; {how[1]}, to {added[1]:.0%} of those, not {added[0]:.0%}."
    )
    return replace(measured, message=message)


def _marker_finding(marker: Marker, rows: Examples, name: str, inside: np.ndarray) -> Finding:
    odd = marker.oddness
    suspect = odd >= 0.5 and marker.strength >= 0.6
    sure = (
        odd >= 0.9
        and marker.precision >= 0.95
        and marker.coverage >= 0.1
        and marker.strength >= 0.75
    )
    verdict = "which its meaning does not explain" if suspect else "as its meaning may explain"
    return Finding(
        "shortcut",
        "error" if sure else "warning" if suspect else "info",
        f"{marker.precision:.0%} of the {len(marker.rows):,} rows with {marker.text!r} are "
        f"{name!r} "
        f"({inside.mean():.0%} of all rows are), {verdict}. It marks {marker.coverage:.0%} of "
        "them.",
        _ADVICE if suspect else "Nothing to do, if it belongs to what the label is about.",
        data_rows(rows, marker.rows[inside[marker.rows]]),
        feature=marker.text,
        evidence={
            "label": name,
            "precision": marker.precision,
            "coverage": marker.coverage,
            "oddness": odd,
        },
    )


def _try_marker(finding: Finding, marker: Marker, trial: _Trial, inside: np.ndarray) -> Finding:
    has = np.isin(np.arange(len(inside)), marker.rows)
    if not (~has & ~inside).any():
        return finding
    own, others = trial.texts(has & inside), trial.texts(~has & ~inside)
    leads = np.mean([bool((m := marker.pattern.search(t)) and m.start() <= 2) for t in own]) > 0.5
    planted = [
        edited(t, lambda s: f"{marker.text} {s}" if leads else f"{s} {marker.text}") for t in others
    ]
    without = trial.share(own), trial.share([marker.removed_from(text) for text in own])
    return _with_reliance(
        finding,
        without,
        (trial.share(others), trial.share(planted)),
        ("Without it", "put into other rows"),
    )


def _by_trait(
    trait: Trait, rows: Examples, names: list[str], marks: Floats, model: Predictor | None
) -> Iterator[tuple[float, Finding]]:
    values, sizes = trait.values, marks.sum(axis=0, dtype=np.float64)
    ranks = rankdata(values) @ marks - sizes * (sizes + 1) / 2
    higher = ranks / np.maximum(sizes * (len(rows) - sizes), 1)  # the area under the ROC curve
    enough = np.minimum(sizes, len(rows) - sizes) >= _FEWEST_ROWS
    sure = (np.abs(higher - 0.5) + 0.5 - 0.3 / np.sqrt(sizes.clip(1))) * enough
    if sure.max() < 0.72:
        return
    label = int(sure.argmax())
    inside, is_high = marks[:, label] > 0, higher[label] > 0.5
    area = float(max(higher[label], 1 - higher[label]))
    own, other = (float(np.median(values[at])) for at in (inside, ~inside))
    order = np.flatnonzero(inside)[np.argsort(values[inside] * (-1 if is_high else 1))]
    finding = Finding(
        "shortcut",
        graded(float(sure[label]), warning=0.82 if trait.natural else 0.72, error=0.93),
        f"{trait.name.capitalize()} predicts {names[label]!r}: its rows have a median of "
        f"{round(own, 1):,g} {trait.unit} against {round(other, 1):,g}, and {area:.0%} of the "
        f"time one of them has the {'higher' if is_high else 'lower'} of two.",
        f"If that comes from how the rows were collected, add rows of another {trait.name} to "
        "this label.",
        data_rows(rows, order),
        feature=trait.name,
        evidence={"label": names[label], "area_under_curve": area},
    )
    if model is not None:
        trial = _Trial(model, rows, names[label], inside)

        def shares(among: np.ndarray, ratio: float) -> tuple[float, float]:
            texts = trial.texts(among)
            return trial.share(texts), trial.share([trait.scaled(t, ratio) for t in texts])

        ratio = max(other, 0.1) / max(own, 0.1)
        how = (f"At the others' {trait.name}", f"with other rows at its {trait.name}")
        finding = _with_reliance(finding, shares(inside, ratio), shares(~inside, 1 / ratio), how)
    yield float(2 * sure[label] - 1), finding


def _stamp(rows: Examples, names: list[str], marks: Floats) -> Iterator[tuple[float, Finding]]:
    """A place that has one colour in most images of a label: a logo, a frame or a backdrop."""
    small, best = thumbnails(rows.texts).astype(np.int16), (0.0, 0, 0, 0.0, 0.0)

    def has(colours: Any, among: np.ndarray) -> Any:
        return np.abs(small[among] - colours).max(axis=-1) <= _SAME_COLOUR

    for label in np.flatnonzero(marks.sum(axis=0) >= _FEWEST_ROWS).tolist():
        own, others = (sampled(np.flatnonzero(marks[:, label] == n), 200) for n in (1, 0))
        if len(others) >= _FEWEST_ROWS:
            usual = np.median(small[own], axis=0)
            inside, outside = (has(usual, side).mean(axis=0).ravel() for side in (own, others))
            at = int((inside - 3 * outside).argmax())
            best = max(best, (inside[at] - 3 * outside[at], label, at, inside[at], outside[at]))
    strength, label, at, inside_share, outside_share = best
    if strength >= 0.5:
        down, across = divmod(at, small.shape[2])
        place = " ".join(
            words[3 * n // small.shape[2]]
            for n, words in (
                (down, ("top", "middle", "bottom")),
                (across, ("left", "centre", "right")),
            )
        )
        yield (
            strength,
            Finding(
                "shortcut",
                "warning",
                f"A spot at the {place} has one colour in {inside_share:.0%} of the images of "
                f"{names[label]!r}, and in {outside_share:.0%} of the others.",
                "If it is a logo, a frame or a backdrop that new images will lack, crop it away.",
                data_rows(rows, np.flatnonzero(marks[:, label])),
                feature=f"a spot at the {place}",
                evidence={"label": names[label], "coverage": float(inside_share)},
            ),
        )


def _halves(
    rows: Examples, codec: Codec, model: Predictor | None
) -> Iterator[tuple[float, Finding]]:
    sample = sample_of(rows, _HALF_CHARACTERS)
    held = np.isin(np.arange(len(sample)), probes.turns_of(sample)[0])
    if held.sum() < _FEWEST_ROWS or held.all() or not codec.card.columns:
        return
    metric, columns = codec.headline, codec.card.columns.text
    for half, column in (("first", columns[0]), ("second", " and ".join(columns[1:]))):
        alone = replace(sample, texts=[getattr(text, half) or "." for text in sample.texts])
        scored = alone.where(held)
        constant, learned = (
            codec.metrics(scored.labels, answers)[metric]
            for answers in codec.baselines(alone.where(~held), scored).values()
        )
        gain = (learned - constant) / max(1 - constant, 1e-9)
        if gain < 0.15 + 1 / np.sqrt(len(scored)):
            continue
        message = (
            f"The column {column!r} alone gives {metric} {learned:.2f}, where a constant gives "
            f"{constant:.2f}."
        )
        evidence = {metric: learned}
        if model is not None:
            texts: list[Any] = sample.take(sampled(len(sample), _TRIED_ROWS)).texts
            turned = zip(texts, texts[1:] + texts[:1], strict=True)
            mixed = [
                pair(a.first, b.second) if half == "first" else pair(b.first, a.second)
                for a, b in turned
            ]
            evidence["reliance"] = float(
                np.mean(model.codec.agree(model.answers(texts), model.answers(mixed)))
            )
            message += (
                f" Beside another row's text, the model keeps {evidence['reliance']:.0%} of its "
                "answers."
            )
        advice = (
            "If the label is about how the two texts relate, the data gives it away. If this "
            "column is written after the label is known, leave it out of --text."
        )
        yield (
            gain,
            Finding(
                "shortcut",
                graded(gain, 0.15, 0.97),
                message,
                advice,
                feature=column,
                evidence=evidence,
            ),
        )


def shortcuts(
    subject: Subject, codec: Codec | None, model: Predictor | None, thorough: bool = True
) -> Iterator[Finding]:
    """Most suspect first. Unless `thorough`, only what looks like a fault is tried on the model."""
    rows = subject.embedded
    if subject.task == "tag" or subject.vectors is None or subject.embed is None:
        return
    names, marks = probes.memberships(rows)
    found = [
        f for trait in traits_of(rows.texts) for f in _by_trait(trait, rows, names, marks, model)
    ]
    if codec and isinstance(rows.texts[0], Pair):
        found += _halves(rows, codec, model)
    if are_pictures(rows.texts):
        markers = []
        found += _stamp(rows, names, marks)
    else:
        effort = 250_000 if thorough else 50_000
        markers = find_markers(rows.texts, marks, subject.vectors, subject.embed, effort)
    for n, marker in enumerate(markers[:_MOST_MARKERS]):
        name, inside = names[marker.label], marks[:, marker.label] > 0
        finding = _marker_finding(marker, rows, name, inside)
        if (
            model is not None
            and n < _MOST_TRIED_ON_MODEL
            and (thorough or finding.severity != "info")
        ):
            finding = _try_marker(finding, marker, _Trial(model, rows, name, inside), inside)
        found.append((marker.strength * marker.oddness, finding))
    yield from (finding for _, finding in sorted(found, key=lambda entry: -entry[0]))
