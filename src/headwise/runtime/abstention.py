"""Marks the predictions that should not be acted on. They stay filled in."""

from collections.abc import Sequence

from headwise.metrics.calibration import Floats
from headwise.runtime.codecs import Prediction
from headwise.runtime.folder import Abstention

UNKNOWN_SCRIPT = "unknown_script"


def mark(
    results: Sequence[Prediction],
    distances: Floats | None,
    rules: Abstention,
    foreign: Sequence[str | None] = (),
) -> None:
    """`distances` are what `Codec.strangeness` gives, and `foreign` each text's unread script."""
    limit, least = rules.distance_limit, rules.least_confidence
    for n, result in enumerate(results):
        reason = (
            "blank" if result["abstain"] else UNKNOWN_SCRIPT if foreign and foreign[n] else None
        )
        if limit is not None and distances is not None:
            result["novelty"] = round(float(distances[n]) / limit, 4)
            reason = reason or ("unfamiliar" if result["novelty"] > 1 else None)
        if least is not None and result["confidence"] < least:
            reason = reason or "unsure"
        result.update(abstain=reason is not None, abstain_reason=reason)
