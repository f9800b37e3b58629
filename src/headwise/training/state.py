"""How far a run has come."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_CURVE_POINTS = 40


@dataclass
class State:
    """With the tensors, all that a resumed run needs. Randomness follows from seed and step."""

    step: int = 0
    progress: float = 0.0
    recent_loss: float | None = None
    rate_scale: float = 1.0
    loss_scale: float = 1.0
    skipped_steps: int = 0
    failures_in_a_row: int = 0
    rollbacks: int = 0
    best_error: float = math.inf
    best_step: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
    lowest_error: float = math.inf
    validations_without_gain: int = 0
    stopped: bool = False
    averaged: int = 0  # checkpoints in the mean
    kept_average: bool = False
    rows_seen: int = 0
    step_seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # of each step that was applied
    history: list[dict[str, Any]] = field(default_factory=list)

    def record(self) -> dict[str, Any]:
        """For the report."""
        losses = np.array(self.losses)
        stretches = [at for at in np.array_split(np.arange(len(losses)), _CURVE_POINTS) if len(at)]
        return {
            "steps": self.step,
            "best_step": self.best_step if self.history else self.step,
            "skipped_steps": self.skipped_steps,
            "rollbacks": self.rollbacks,
            "rows_per_second": self.rows_seen / self.step_seconds if self.step else None,
            "history": self.history,
            "losses": [[int(at[-1]) + 1, round(float(losses[at].mean()), 5)] for at in stretches],
        }
