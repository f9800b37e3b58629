"""What the loop is given."""

from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from headwise.data.examples import Rows


@dataclass(frozen=True)
class Validation:
    error: float  # decides which weights are kept; lower is better
    metrics: dict[str, float]

    def __str__(self) -> str:
        shown = [f"{name} {value:.3f}" for name, value in self.metrics.items()]
        return ", ".join(shown if "loss" in self.metrics else [*shown, f"error {self.error:.4f}"])


class Task(Protocol):
    """What the loop is given. Rows are positions in `lengths`. It may also have:

    - `prepare(rows)`, which is told of rows before they are needed;
    - `draw()`, called once for each step while every rank has the same random numbers;
    - `may_skip_weights`, if its loss does not reach every weight that trains;
    - `whole_batches`, if rows affect each other's loss. Each rank is then given all of a batch,
      and returns its share of the loss.
    """

    model: Any  # the torch module that trains
    lengths: Rows  # tokens in each training row
    row_numbers: Rows  # how the user knows each row
    validation_tokens: int
    longest_window: int  # the least that must go through the model at once

    def loss_sum(self, rows: Rows, token_budget: int) -> Tensor:
        """The budget matters only for a row that exceeds it alone."""

    def loss_count(self, rows: Rows) -> float:
        """What the summed loss of a whole batch is divided by."""

    def validate(self) -> Validation | None: ...
