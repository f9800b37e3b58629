"""Where a long text is divided, and which token answers for each of a tagger's units."""

import numpy as np

from headwise.data.examples import Rows
from headwise.data.texts import Bounds


def slices(length: int, room: int) -> list[slice]:
    """Windows of one size, at most `room`, that cover `length` tokens and overlap by an eighth."""
    if length <= room:
        return [slice(0, length)]
    overlap = room // 8
    count = -(-(length - overlap) // (room - overlap))
    size = -(-(length + (count - 1) * overlap) // count)
    starts = ((length - size) * n // (count - 1) for n in range(count))
    return [slice(start, start + size) for start in starts]


def pair_slices(first: int, second: int, room: int) -> list[tuple[slice, slice]]:
    """A short text is repeated beside each window of a long one; two long ones go in step."""
    first_room = max(min(first, max(room - second, room // 2)), 1)
    a, b = slices(first, first_room), slices(second, max(room - min(first, first_room), 1))
    count = max(len(a), len(b))
    return [(a[n * len(a) // count], b[n * len(b) // count]) for n in range(count)]


def first_tokens(units: Bounds, offsets: Bounds) -> Rows:
    """The token at which each unit begins. It is -1 where the tokenizer dropped the unit, or
    joined it to the one before."""
    if not len(offsets):
        return np.full(len(units), -1)
    # The last that starts early enough, which passes over a bare mark for a space.
    tokens = np.searchsorted(offsets[:, 0], units[:, 0], "right") - 1
    tokens += (tokens < 0) | (offsets[tokens, 1] <= units[:, 0])
    inside = offsets[np.minimum(tokens, len(offsets) - 1), 0] < units[:, 1]
    tokens = np.where(inside & (tokens < len(offsets)), tokens, -1)
    earlier = np.maximum.accumulate(np.append(-1, tokens))[:-1]
    return np.where(tokens > earlier, tokens, -1)


def places_in_windows(tokens: Rows, windows: list[slice], before: int, after: int) -> Rows:
    """Where `tokens` are once the windows, each between special tokens, lie end to end. Each is
    taken from the window that has the most context for it."""
    starts, stops = np.array([(window.start, window.stop) for window in windows]).T
    owner = np.searchsorted((starts[1:] + stops[:-1]) // 2, tokens, "right")
    places = owner * (before + stops[0] + after) + before + tokens - starts[owner]
    return np.where((tokens >= 0) & (tokens < stops[-1]), places, -1)
