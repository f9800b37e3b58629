"""What pretraining hides in a window of tokens."""

from dataclasses import dataclass

import numpy as np

from headwise.data.examples import Rows

_MEAN_SPAN = 3


@dataclass(frozen=True)
class Masker:
    """BERT's: of the chosen tokens, 80% become the mask, 10% another token, and 10% stay."""

    mask: int
    special: Rows  # ids that are neither chosen nor drawn
    ordinary: Rows
    count: int  # chosen in each window

    def __call__(self, window: Rows, rng: np.random.Generator) -> tuple[Rows, Rows]:
        """The window as it is shown, and the places to predict."""
        draws = rng.random(len(window)) + (window[:, None] == self.special).any(axis=1)
        places, fates, shown = (
            np.argsort(draws)[: self.count],
            rng.random(self.count),
            window.copy(),
        )
        others = np.where(fates < 0.9, rng.choice(self.ordinary, self.count), window[places])
        shown[places] = np.where(fates < 0.8, self.mask, others)
        return shown, places


def span_counts(length: int, share: float, sentinels: int) -> tuple[int, int]:
    """How many tokens are hidden, and in how many spans."""
    hidden = max(round(share * length), 1)
    return hidden, min(max(round(hidden / _MEAN_SPAN), 1), sentinels)


def without_spans(
    window: Rows, share: float, sentinels: list[int], rng: np.random.Generator
) -> tuple[list[int], list[int]]:
    """T5's: a source with a sentinel for each hidden span, and a target that spells those out."""
    hidden, spans = span_counts(len(window), share, len(sentinels))

    def sizes(total: int) -> Rows:
        cuts = np.sort(rng.permutation(total - 1)[: spans - 1]) + 1
        return np.diff(cuts, prepend=0, append=total)

    in_turn = np.stack([sizes(len(window) - hidden), sizes(hidden)], axis=1).cumsum()
    parts, source, target = np.split(window, in_turn[:-1]), [], []
    for sentinel, kept, span in zip(sentinels, parts[::2], parts[1::2], strict=False):
        source += [*kept.tolist(), sentinel]
        target += [sentinel, *span.tolist()]
    return source, target
