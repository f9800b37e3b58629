"""What each attention head does, over a sample of rows."""

import base64
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from headwise.data.table import cell_text
from headwise.data.tokens import Windows
from headwise.data.words import is_punctuation
from headwise.errors import InputError
from headwise.explaining.asking import Asked
from headwise.explaining.cases import WordCase
from headwise.metrics.calibration import Floats
from headwise.runtime.insides import Insides
from headwise.runtime.predictor import Predictor

MOST_ROWS = 60
_ABLATED_TOKENS, _BINS, _CROP = 1500, 8, 12
_VIEWED_ROWS, _VIEWED_TOKENS = 4, 48
_FIXED, _ALIKE = 0.8, 0.97
_FEWEST_TO_JUDGE = 5


def check_heads(insides: Insides | None) -> Insides:
    if insides is None or not insides.has_weights:
        raise InputError(
            "--heads needs a classifier, regressor or tagger that is not shrunk, and whose layers "
            "each attend over the whole input."
        )
    return insides


def _pieces(model: Predictor, row: Asked, size: int) -> list[str]:
    """The text of the first tokens; "" for a special one, or for the class token."""
    if not isinstance(row.cases[0], WordCase):
        return ["", *map(str, range(1, size))]
    return [
        row.text[a:b].strip() or "_" * (b > 0)
        for a, b in model.tokenizer.offsets(row.text)[:size].tolist()
    ]


def _habits(weights: Floats, pieces: list[str]) -> tuple[dict[str, Any], Floats]:
    """Each head's shares of attention, and its profile: what goes to special tokens, to
    punctuation, and to the words in each eighth of the input."""
    size, special = len(pieces), np.array([not piece for piece in pieces])
    marks, received = np.array([*map(is_punctuation, pieces)]), weights.mean(axis=2)
    kinds = np.where(special, 0, np.where(marks, 1, 2 + np.arange(size) * _BINS // size))
    profile = received @ np.eye(2 + _BINS)[kinds]
    entropy = -(weights * np.log(weights.clip(1e-12))).sum(axis=3).mean(axis=2)
    shares = {
        "entropy": entropy / np.log(max(size, 2)),
        "separator": profile[..., 0],
        "punctuation": profile[..., 1],
        "first word": received[..., min(1, size - 1)],
        "last word": received[..., max(size - 2, 0)],
    }
    for name, offset in (("previous token", -1), ("itself", 0), ("next token", 1)):
        shares[name] = np.trace(weights, offset, 2, 3) / max(size - abs(offset), 1)
    return shares, profile


def _likeness(items: Sequence[Floats], pairs: Sequence[tuple[int, int]]) -> Any:
    """The overlap of distributions on the last axis, from 0 to 1; None without pairs."""
    return (
        np.mean([np.minimum(items[a], items[b]).sum(axis=-1) for a, b in pairs], 0)
        if pairs
        else None
    )


def _sameness(insides: Insides, windows: Windows) -> Any:
    """Of whole maps, on texts that are cut to one length."""
    if insides.spec.encoder.image is None:
        length = min(int(np.median(windows.firsts)), _CROP)
        windows = Windows.of(
            [
                r[: length - 1] + r[n - 1 : n]
                for r, n in zip(windows.rows(), windows.firsts, strict=True)
                if n >= length
            ]
        )
        if insides.spec.pairs == "apart":
            windows = Windows(
                np.concatenate([2 * row for row in windows.rows()]),
                2 * windows.lengths,
                windows.lengths,
            )
    some = windows.windows(np.arange(min(len(windows.lengths), 2 * _FEWEST_TO_JUDGE)))
    maps = [weights[:, :, :_CROP] for weights in insides.attention(some)]
    overlap = _likeness(maps, [(n, n + 1) for n in range(len(maps) - 1)])
    return None if overlap is None else overlap.mean(axis=2)


def _view(weights: Floats, pieces: list[str], image: bool) -> dict[str, Any]:
    """Each weight as a byte, on a scale of roots. Of an image, what the class token attends to."""
    shown = weights[:, :, :1, 1:] if image else weights[:, :, :_VIEWED_TOKENS, :_VIEWED_TOKENS]
    shown = shown / shown.max(axis=3, keepdims=True) if image else shown
    levels = (255 * np.sqrt(shown.clip(0, 1))).round().astype(np.uint8).tobytes()
    tokens = [piece or "[special]" for piece in pieces[:_VIEWED_TOKENS]]
    return {"tokens": tokens, "shape": shown.shape, "levels": base64.b64encode(levels).decode()}


def analyse(
    model: Predictor, insides: Insides, rows: Sequence[Asked]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A record for each head, and a few rows for the viewer. A long text gives its first window."""
    tokens = model.tokenizer.encode([row.text for row in rows])
    windows, habits, profiles = tokens.windows(tokens.window_runs.starts), [], []
    views: list[dict[str, Any]] = []
    for row, weights in zip(rows, insides.attention(windows), strict=True):
        pieces = _pieces(model, row, weights.shape[-1])
        shares, profile = _habits(weights, pieces)
        habits.append(shares)
        profiles.append(profile)
        if len(views) < _VIEWED_ROWS:
            views.append(_view(weights, pieces, model.reads_images) | {"text": row.text})
    means = {name: np.mean([each[name] for each in habits], axis=0) for name in habits[0]}
    classes = [cell_text(row.result["prediction"]) for row in rows]
    pairs = list(combinations(range(len(rows)), 2))
    few = np.flatnonzero(windows.token_runs.starts < _ABLATED_TOKENS)
    importance, estimate = insides.head_importance(windows.windows(few))
    columns = {
        "importance": importance,
        "estimated_importance": estimate,
        "entropy": means.pop("entropy"),
        "stability": _likeness(profiles, [(a, b) for a, b in pairs if classes[a] == classes[b]]),
        "across_classes": _likeness(
            profiles, [(a, b) for a, b in pairs if classes[a] != classes[b]]
        ),
        "sameness": (sameness := _sameness(insides, windows)),
    }
    heads = []
    for at in np.ndindex(importance.shape):
        habit = max(means, key=lambda name: means[name][at])
        fault = f"fixed on {habit}" if means[habit][at] >= _FIXED else None
        if fault is None and sameness is not None and sameness[at] >= _ALIKE:
            fault = "the same on every input"
        figures = {k: None if v is None else round(float(v[at]), 4) for k, v in columns.items()}
        judged = (fault or False) if len(rows) >= _FEWEST_TO_JUDGE else None
        heads.append({"layer": at[0] + 1, "head": at[1] + 1, **figures, "degenerate": judged})
    return heads, views
