"""Words, signs and templates that go with one label, and whether that is for what they mean."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import regex
from scipy import sparse

from headwise.auditing.findings import Embed, sampled
from headwise.data.examples import Rows
from headwise.data.texts import UNSPACED, Pair, pair
from headwise.metrics.calibration import Floats
from headwise.metrics.intervals import wilson

_LETTER = rf"[\w--[{UNSPACED}]]"
# Two characters stand for a word where there are no spaces, so these matches overlap.
_PIECE = regex.compile(rf"(?<!{_LETTER}){_LETTER}+|[{UNSPACED}]{{2}}|[^\w\s]", regex.VERSION1)
_PHRASE = regex.compile(rf"(?<!{_LETTER}){_LETTER}++ {_LETTER}+", regex.VERSION1)
_FEWEST_ROWS = 8
_LEAST_COVERAGE = 0.05
_MOST_CANDIDATES, _FEWEST_EXAMINED = 600, 3
_EDITED_ROWS, _EDITED_CHARACTERS = 32, 600
_EDGE = 2  # characters, which leaves room for a bracket or a full stop


@dataclass
class Marker:
    pieces: list[str]  # that occur in the same rows
    label: int
    rows: Rows  # that have it, of any label
    precision: float
    coverage: float  # of the label's rows
    strength: float  # how far past the label's share the precision surely is, from 0 to 1
    text: str = ""  # the stretch that those rows have in common
    at_edge: float = 0.0  # the share of them that begin or end with it
    is_signature: bool = False  # at the edge of long texts, where no mere word always stands
    meaning: float = 0.0  # how well it suits the label's other rows, in deviations of common words
    support: float = 0.0  # how much of what sets its rows apart is lost without it
    subtopic: float = (
        0.0  # how far its rows, without it, differ from the label's others; 1 by chance
    )

    @property
    def pattern(self) -> regex.Pattern[str]:
        before, after = (
            bool(regex.match(_LETTER, end, regex.V1)) for end in (self.text[0], self.text[-1])
        )
        whole = rf"(?<!{_LETTER})" * before + regex.escape(self.text) + rf"(?!{_LETTER})" * after
        return regex.compile(whole, regex.VERSION1 | regex.IGNORECASE)

    def removed_from(self, text: str) -> str:
        if isinstance(text, Pair):
            return pair(self.removed_from(text.first), self.removed_from(text.second))
        return " ".join(self.pattern.sub(" ", text).split())

    @property
    def oddness(self) -> float:
        """From 0, for a word that means the label, to 1 for a sign that only goes with it."""
        unmeant = np.clip((2.5 - self.meaning) / 1.5, 0, 1) * np.clip(
            (0.2 - self.support) / 0.12, 0, 1
        )
        apart = max(np.clip((2.2 - self.subtopic) / 0.8, 0, 1), self.at_edge >= 0.9)
        return max(float(unmeant * (0.4 + 0.6 * apart)), 0.8 * self.is_signature)


def _occurrences(texts: list[str]) -> tuple[list[str], sparse.csc_array]:
    rows = [
        {piece for kind in (_PIECE, _PHRASE) for piece in kind.findall(text, overlapped=True)}
        for text in map(str.lower, texts)
    ]
    counts = Counter(piece for row in rows for piece in row)
    ids = {p: n for n, p in enumerate(sorted(p for p, c in counts.items() if c >= _FEWEST_ROWS))}
    cells = [(n, ids[piece]) for n, row in enumerate(rows) for piece in row if piece in ids]
    places = tuple(np.array(cells, np.int64).reshape(-1, 2).T)
    return list(ids), sparse.csc_array((np.ones(len(cells)), places), (len(rows), len(ids)))


def _candidates(pieces: list[str], has: sparse.csc_array, marks: Floats) -> list[Marker]:
    together, totals, sizes = (
        sparse.coo_array(has.T @ sparse.csc_array(marks)),
        has.sum(axis=0),
        marks.sum(axis=0),
    )
    found = []
    for piece, label, count in zip(together.row, together.col, together.data, strict=True):
        if count >= max(_FEWEST_ROWS, _LEAST_COVERAGE * sizes[label], totals[piece] / 2):
            precision, share = count / totals[piece], sizes[label] / len(marks)
            strength = (wilson(precision, totals[piece])[0] - share) / max(1 - share, 1e-9)
            if strength >= 0.4:
                rows = has.indices[has.indptr[piece] : has.indptr[piece + 1]].astype(np.int64)
                coverage = float(count / sizes[label])
                found.append(
                    Marker(
                        [pieces[piece]],
                        int(label),
                        rows,
                        float(precision),
                        coverage,
                        float(strength),
                    )
                )
    words = {(marker.pieces[0], marker.label) for marker in found}
    merged: list[Marker] = []
    for marker in sorted(found, key=lambda m: (-m.strength, " " in m.pieces[0], -len(m.pieces[0]))):
        phrase = marker.pieces[0].split()
        if len(phrase) > 1 and any((word, marker.label) in words for word in phrase):
            continue  # the word says it all
        for other in (m for m in merged if m.label == marker.label):
            shared = len(np.intersect1d(marker.rows, other.rows, assume_unique=True))
            if shared >= 0.9 * len(other.rows) and shared >= 0.5 * len(marker.rows):
                other.pieces += marker.pieces
                break
        else:
            merged.append(marker)
    return merged


def _widen(marker: Marker, texts: list[str]) -> None:
    """Grow the first piece, a word or sign at a time, into all that its rows have in common."""
    marker.text = marker.pieces[0]
    pattern, step = marker.pattern, rf"\s*(?:{_LETTER}+|\S)"
    found = [m for row in sampled(marker.rows, 30) if (m := pattern.search(texts[row]))]
    if not found:  # the piece is a folded form that no text spells so
        return
    sides = []
    for rests in (
        [m.string[max(m.start() - 80, 0) : m.start()][::-1] for m in found],
        [m.string[m.end() : m.end() + 80] for m in found],
    ):
        steps = [regex.findall(step, rest[:80], regex.VERSION1) for rest in rests]
        common: list[str] = []
        while nexts := Counter(s[len(common)] for s in steps if len(s) > len(common)):
            best, count = nexts.most_common(1)[0]
            if count < 0.9 * len(found):
                break
            common.append(best)
        sides.append("".join(common))
    sides[0] = regex.sub(r"\s*[.!?。！？]$", "", sides[0])  # the end of the sentence before
    marker.text = sides[0][::-1] + found[0][0] + sides[1]
    gaps = [min(m.start() - len(sides[0]), len(m.string) - m.end() - len(sides[1])) for m in found]
    marker.at_edge = float(np.mean(np.array(gaps) <= _EDGE))
    long = np.median([len(match.string) for match in found]) > _EDITED_CHARACTERS / 2
    marker.is_signature = bool(long and marker.at_edge >= 0.9)


def _around(marker: Marker, text: str) -> str:
    found = marker.pattern.search(text)
    if len(text) <= _EDITED_CHARACTERS:
        return text
    start = max((found.start() if found else 0) - _EDITED_CHARACTERS // 2, 0)
    return text[start : start + _EDITED_CHARACTERS]


def find_markers(
    texts: list[str], marks: Floats, vectors: Floats, embed: Embed, characters: int
) -> list[Marker]:
    """Oddest first. `marks` has a column for each label, and `vectors` are those of `texts`.

    The likeliest are examined, until about that many `characters` have been read again.
    """
    pieces, has = _occurrences(texts)
    markers = _candidates(pieces, has, marks)[:_MOST_CANDIDATES] if pieces else []
    if not markers:
        return []
    common = embed([pieces[n] for n in sampled(len(pieces), 200)])
    for marker in markers:
        _widen(marker, texts)
    own = embed([marker.text for marker in markers])
    sums, sizes, total = marks.T @ vectors, marks.sum(axis=0), vectors.sum(axis=0)
    directions = []
    for marker, vector in zip(markers, own, strict=True):
        # What sets the label apart, judged by the rows that lack the marker.
        inside = marker.rows[marks[marker.rows, marker.label] > 0]
        rest = sizes[marker.label] - len(inside)
        others = (total - sums[marker.label]) / max(len(texts) - sizes[marker.label], 1)
        if rest < 5:
            rows = embed(_stripped(marker, texts, inside))
            direction = rows.mean(axis=0) - others
        else:
            direction = (sums[marker.label] - vectors[inside].sum(axis=0)) / rest - others
        directions.append(direction)
        usual = common @ direction
        marker.meaning = float((vector @ direction - np.median(usual)) / (usual.std() + 1e-9))
    order = sorted(range(len(markers)), key=lambda n: -markers[n].strength * markers[n].oddness)
    each = _EDITED_ROWS * min(sum(map(len, texts)) / len(texts), 2 * _EDITED_CHARACTERS)
    examined = [markers[n] for n in order[: max(int(characters / each), _FEWEST_EXAMINED)]]
    for marker, n in zip(examined, order, strict=False):
        _examine(marker, texts, marks[:, marker.label] > 0, vectors, embed, directions[n])
    return sorted(examined, key=lambda marker: -marker.strength * marker.oddness)


def _stripped(marker: Marker, texts: list[str], rows: Rows) -> list[str]:
    return [marker.removed_from(_around(marker, texts[row])) for row in sampled(rows, _EDITED_ROWS)]


def _examine(
    marker: Marker,
    texts: list[str],
    labelled: np.ndarray,
    vectors: Floats,
    embed: Embed,
    direction: Floats,
) -> None:
    def excerpts(rows: Rows) -> Floats:
        rows = sampled(rows, _EDITED_ROWS)
        if all(len(texts[row]) <= _EDITED_CHARACTERS for row in rows):
            return vectors[rows]
        return embed([_around(marker, texts[row]) for row in rows])

    inside = marker.rows[labelled[marker.rows]]
    without = embed(_stripped(marker, texts, inside))
    lost = (excerpts(inside) - without).mean(axis=0)
    marker.support = float(lost @ direction / (direction @ direction + 1e-9))
    marker.subtopic = np.inf
    if len(rest := np.setdiff1d(np.flatnonzero(labelled), inside)) >= 5:
        peers = excerpts(rest)
        by_chance = sum(side.var(axis=0, ddof=1).sum() / len(side) for side in (without, peers))
        gap = np.square(without.mean(axis=0) - peers.mean(axis=0)).sum()
        marker.subtopic = float(gap / (by_chance + 1e-9))
