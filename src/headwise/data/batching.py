"""Which rows go through the model together."""

import heapq
from collections.abc import Iterator

import numpy as np

from headwise.data.examples import Rows


def within_budget(
    rows: Rows, lengths: Rows, token_budget: int, most_rows: int | None = None
) -> Iterator[Rows]:
    """`rows` in order, cut into runs of at most `token_budget` tokens, or of one longer row."""
    start = tokens = 0
    for end, length in enumerate(lengths[rows].tolist()):
        if end > start and (tokens + length > token_budget or end - start == most_rows):
            yield rows[start:end]
            start, tokens = end, 0
        tokens += length
    if len(rows):
        yield rows[start:]


def by_length(
    rows: Rows, lengths: Rows, token_budget: int, most_rows: int | None = None
) -> Iterator[Rows]:
    """The same, longest first, so that attention has little to pad."""
    longest_first = rows[np.argsort(-lengths[rows], kind="stable")]
    return within_budget(longest_first, lengths, token_budget, most_rows)


def evenly(lengths: Rows, tokens: int, multiple: int = 1) -> list[Rows]:
    """Every row, longest first, in batches that each hold about the same, and about `tokens`.
    If there are several, their number is a `multiple`.

    A CPU keeps a compiled kernel for each size of batch, so odd remainders would take ever more
    memory in a long file.
    """
    order = np.argsort(-lengths, kind="stable")
    before, total = np.cumsum(lengths[order]) - lengths[order], int(lengths.sum())
    count = -(-total // tokens)
    batch = before * (count + (count > 1) * (-count % multiple)) // total
    return np.split(order, np.flatnonzero(np.diff(batch)) + 1)


def dealt(rows: Rows, lengths: Rows, hands: int) -> list[Rows]:
    """`rows` in parts of about equal tokens: the longest one left goes to the lightest part."""
    if hands == 1:
        return [rows]
    loads, owners = [(0, hand) for hand in range(hands)], np.empty(len(rows), np.int64)
    for place in np.argsort(-lengths[rows], kind="stable").tolist():
        load, owners[place] = loads[0]
        heapq.heapreplace(loads, (load + int(lengths[rows[place]]), loads[0][1]))
    return [rows[owners == hand] for hand in range(hands)]


def little_padded(lengths: Rows) -> Iterator[Rows]:
    """Every row in order, in runs whose padding is not much more than their tokens."""
    start = tokens = longest = 0
    for end, length in enumerate(lengths.tolist()):
        tokens, longest = tokens + length, max(longest, length)
        if (end + 1 - start) * longest > 2 * tokens + 64:
            yield np.arange(start, end)
            start, tokens, longest = end, length, length
    yield np.arange(start, len(lengths))


class RowOrder:
    """The rows of each training step: a function of the seed and the step, on any machine.

    Batches are drawn at random, not by length. Packing makes that free, and length often
    goes with the label.
    """

    def __init__(
        self, lengths: Rows, batch_size: int | None, tokens: int | None, seed: int
    ) -> None:
        """With `tokens`, each step has about that many, and otherwise `batch_size` rows."""
        self.steps_per_epoch = -(-len(lengths) // (batch_size or 32))
        if tokens:  # no fewer than the longest row, or a step could be empty
            self.steps_per_epoch = max(int(lengths.sum() // max(tokens, lengths.max())), 1)
        self._lengths, self._by_tokens, self._seed = lengths, bool(tokens), seed
        self._epoch = -1

    def __getitem__(self, step: int) -> Rows:
        count = self.steps_per_epoch
        epoch, index = divmod(step, count)
        if epoch != self._epoch:
            rows = np.random.default_rng([self._seed, epoch]).permutation(len(self._lengths))
            # Equal parts: a last batch of two rows would be one very noisy step.
            parts, (size, larger) = np.arange(count + 1), divmod(len(rows), count)
            bounds = parts * size + np.minimum(parts, larger)
            if self._by_tokens:
                ends = self._lengths[rows].cumsum()
                bounds = np.searchsorted(ends, parts * ends[-1] // count, "right")
            self._epoch, self._rows, self._bounds = epoch, rows, bounds
        return self._rows[self._bounds[index] : self._bounds[index + 1]]
