"""What went wrong in training, read from its losses and validations."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from headwise.auditing.findings import Finding, Severity

_FEWEST_STEPS = 20


def _finding(kind: str, severity: Severity, message: str, advice: str) -> Finding:
    return Finding(kind, severity, message, advice)


def diagnose(training: Mapping[str, Any]) -> Iterator[Finding]:
    """`training` is that part of a run's report. At most one finding: the first that fits."""
    if training["steps"] < _FEWEST_STEPS or (not training["losses"] and not training["rollbacks"]):
        return
    rate, epochs = training["learning_rate"], training["epochs"]
    lower = f"Try --learning-rate {rate / 4:.2g}."
    if training["rollbacks"]:
        yield _finding(
            "divergence",
            "warning",
            "Gradients stopped being finite, and training was rolled back.",
            lower,
        )
        return
    losses = [
        float(part.mean())
        for part in np.array_split(np.array(training["losses"])[:, 1], 8)
        if len(part)
    ]
    start = training["losses"][0][1]
    errors = [h["error"] for h in training["history"] if h["error"] is not None]
    head = training["head_error"]
    turns = sum(
        (b - a) * (c - b) < 0 and min(abs(b - a), abs(c - b)) > 0.1 * b
        for (a, b), (_, c) in pairwise(pairwise(errors))
    )
    falling = 1 - losses[-1] / start if start else 0.0
    gained = 1 - min(errors) / (head or errors[0]) if errors and (head or errors[0]) else 0.0
    if min(losses[-2:]) > 1.15 * start or (errors and head and min(errors) > 1.5 * head + 0.01):
        message = (
            f"Training made the model worse: the loss went from {start:.3g} to {losses[-1]:.3g}."
        )
        yield _finding("divergence", "warning", message, lower)
    elif turns >= 2:
        message = (
            f"The validation error jumped up and down between {min(errors):.3g} and "
            f"{max(errors):.3g}."
        )
        yield _finding(
            "oscillation", "warning", message, f"{lower} A larger --batch-size also steadies it."
        )
    elif len(errors) > 1 and errors[-1] > 1.08 * min(errors) and falling > 0.1:
        best = errors.index(min(errors)) + 1
        message = (
            f"After epoch {best} the loss fell on, but the validation error rose from "
            f"{min(errors):.3g} to {errors[-1]:.3g}. The best weights were kept."
        )
        yield _finding(
            "overfitting", "info", message, f"Try --epochs {best} or --dropout 0.2, or add rows."
        )
    elif falling < 0.03 and gained < 0.01:
        message = f"Training changed little: the loss stayed near {start:.3g}."
        yield _finding(
            "plateau",
            "info",
            message,
            f"Try --learning-rate {rate * 4:.2g}, or save the time with --effort quick.",
        )
    elif len(errors) > 1 and errors[-1] < 0.88 * errors[-2]:
        message = (
            f"The validation error was still falling fast at the end, from {errors[-2]:.3g} to "
            f"{errors[-1]:.3g}."
        )
        yield _finding(
            "underfitting",
            "info",
            message,
            f"Try --epochs {2 * epochs:g}, and a longer --time-limit if you set one.",
        )
