"""Features that predict the label for no good reason, and how much a model leans on them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from headwise.auditing import probes
from headwise.auditing.findings import Finding, Severity, Subject, data_rows, graded, sampled
from headwise.auditing.markers import Marker, find_markers
from headwise.data.examples import Examples
from headwise.data.texts import Pair, pair
from headwise.metrics.baselines import sample_of
from headwise.metrics.calibration import Floats
from headwise.runtime.codecs import Codec
from headwise.runtime.predictor import Predictor

_MOST_MARKERS, _MOST_TRIED_ON_MODEL = 6, 3
_TRIED_ROWS, _TRIED_CHARACTERS = 60, 30_000
_FEWEST_ROWS = 20
_HALF_CHARACTERS = 400_000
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


def _edited(text: str, edit: Any) -> str:
    return pair(text.first, edit(text.second)) if isinstance(text, Pair) else str(edit(text))


def _with_reliance(
    finding: Finding, without: tuple[float, float], added: tuple[float, float], how: tuple[str, str]
) -> Finding:
    reliance = max(without[0] - without[1], added[1] - added[0], 0.0)
    measured = replace(finding, evidence=finding.evidence | {"reliance": reliance})
    if reliance < 0.05:
        odd = finding.severity == "error" or finding.evidence.get("oddness", 0) >= 0.9
        severity: Severity = "warning" if odd and finding.severity != "info" else "info"
        message = f"{finding.message} This model's answers hardly depend on it."
        return replace(measured, message=message, severity=severity)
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
        _edited(t, lambda s: f"{marker.text} {s}" if leads else f"{s} {marker.text}")
        for t in others
    ]
    without = trial.share(own), trial.share([marker.removed_from(text) for text in own])
    return _with_reliance(
        finding,
        without,
        (trial.share(others), trial.share(planted)),
        ("Without it", "put into other rows"),
    )


def _length(
    rows: Examples, names: list[str], marks: Floats, model: Predictor | None
) -> Iterator[tuple[float, Finding]]:
    lengths, sizes = (
        np.array([len(text) for text in rows.texts]),
        marks.sum(axis=0, dtype=np.float64),
    )
    ranks = rankdata(lengths) @ marks - sizes * (sizes + 1) / 2
    longer = ranks / np.maximum(sizes * (len(rows) - sizes), 1)  # the area under the ROC curve
    enough = np.minimum(sizes, len(rows) - sizes) >= _FEWEST_ROWS
    sure = (np.abs(longer - 0.5) + 0.5 - 0.3 / np.sqrt(sizes.clip(1))) * enough
    if sure.max() < 0.72:
        return
    label = int(sure.argmax())
    inside, is_long = marks[:, label] > 0, longer[label] > 0.5
    area, (own, other) = (
        float(max(longer[label], 1 - longer[label])),
        (int(np.median(lengths[at])) for at in (inside, ~inside)),
    )
    order = np.flatnonzero(inside)[np.argsort(lengths[inside] * (-1 if is_long else 1))]
    finding = Finding(
        "shortcut",
        graded(float(sure[label]), warning=0.72, error=0.93),
        f"Length predicts {names[label]!r}: its texts have a median of {own:,} characters against "
        f"{other:,}, and {area:.0%} of the time one of them is the "
        f"{'longer' if is_long else 'shorter'} of two.",
        "If that comes from how the rows were collected, add rows of other lengths to this label.",
        data_rows(rows, order),
        feature="length",
        evidence={"label": names[label], "area_under_curve": area},
    )
    if model is not None:
        trial = _Trial(model, rows, names[label], inside)

        def shares(among: np.ndarray, ratio: float) -> tuple[float, float]:
            texts = trial.texts(among)
            resized = [
                _edited(t, lambda s: (f"{s} " * 9)[: max(int(len(s) * ratio), 1)]) for t in texts
            ]
            return trial.share(texts), trial.share(resized)

        ratio = max(other, 1) / max(own, 1)
        how = ("Cut or repeated to the others' length", "with other rows at its length")
        finding = _with_reliance(finding, shares(inside, ratio), shares(~inside, 1 / ratio), how)
    yield float(2 * sure[label] - 1), finding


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
    found = list(_length(rows, names, marks, model))
    if codec and isinstance(rows.texts[0], Pair):
        found += _halves(rows, codec, model)
    for n, marker in enumerate(
        find_markers(
            rows.texts, marks, subject.vectors, subject.embed, 250_000 if thorough else 50_000
        )[:_MOST_MARKERS]
    ):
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
