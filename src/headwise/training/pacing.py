"""Fits a run into its time, and records each change so that the run can be replayed."""

import time
from typing import TypeVar

from headwise.spec.settings import Revision

_SETTLING_STEPS = 3  # the first steps also compile kernels
_STEPS_BETWEEN_REVISIONS = 10
# An fp32 forward pass, as a share of a training step on the same tokens, at its worst.
_SCORING_COST = 0.7

Deadline = TypeVar("Deadline", float, float | None)


def share_of(deadline: Deadline, share: float) -> Deadline:
    """The time at which `share` of what is left until `deadline` has gone."""
    now = time.monotonic()
    return deadline if deadline is None else now + share * (deadline - now)


class Pacer:
    """`deadline` is on the monotonic clock. By then, `closing_tokens` must also be scored."""

    def __init__(
        self, revisions: list[Revision], deadline: float | None = None, closing_tokens: int = 0
    ) -> None:
        self.revisions = revisions
        self._deadline, self._closing_tokens = deadline, closing_tokens
        self._seconds: list[float] = []
        self._tokens: list[int] = []

    def at(self, step: int) -> Revision:
        return next(r for r in reversed(self.revisions) if r.step <= step)

    def set_token_budget(self, step: int, tokens: int) -> None:
        self.revisions.append(Revision(step, self.at(step).steps, tokens))
        self.revisions.sort(key=lambda revision: revision.step)

    def keep_time(self, step: int, seconds: float, tokens: int, validation_share: float) -> None:
        """Revise the length of the run, now that `step` steps are done. `validation_share` is
        the tokens validated for each one trained."""
        if self._deadline is None:
            return
        self._seconds.append(seconds)
        self._tokens.append(tokens)
        settled = len(self._seconds) > _SETTLING_STEPS
        recent = slice(max(_SETTLING_STEPS, len(self._seconds) - 100) if settled else 0, None)
        spent = sum(self._seconds[recent])
        closing = _SCORING_COST * self._closing_tokens * spent / sum(self._tokens[recent])
        per_step = spent / len(self._seconds[recent]) * (1 + _SCORING_COST * validation_share)
        left = self._deadline - time.monotonic()
        fitting = max(0, int((left - closing) / per_step))
        if not settled and left > 2 * per_step + closing / 3:
            return

        current = self.at(step)
        steps = min(self.revisions[0].steps, step + fitting)
        due = step - current.step >= _STEPS_BETWEEN_REVISIONS or len(self.revisions) == 1
        matters = abs(steps - current.steps) > 0.1 * (current.steps - step)
        if steps != current.steps and step < current.steps and (not fitting or (due and matters)):
            self.revisions.append(Revision(step, steps, current.token_budget))
