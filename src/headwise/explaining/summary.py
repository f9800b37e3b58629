"""What the explanations of a file say together."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import regex

from headwise import console
from headwise.auditing.findings import Finding, graded
from headwise.data.table import cell_text
from headwise.data.texts import UNSPACED, Pair
from headwise.data.words import is_punctuation
from headwise.errors import listing
from headwise.explaining.explainer import Explanation
from headwise.explaining.faithfulness import FIGURES, direction, gain
from headwise.runtime.folder import Card

_WORDS_SHOWN, _FEWEST_ROWS = 10, 20
_LETTER = rf"[\w--[{UNSPACED}]]"
Spans = list[tuple[int, int]]


def keyword_finder(keywords: Sequence[str]) -> Any:
    """Of whole words, in any case."""
    apart = rf"(?!(?<={_LETTER}){_LETTER})"
    return regex.compile(rf"{apart}\L<words>{apart}", regex.V1 | regex.I, words=keywords)


def rationale_spans(cell: Any, text: str) -> Spans:
    """`cell` is a passage of the text, a start and an end, or a list of either."""
    if isinstance(cell, str) and cell not in text:
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict):
        cell = [cell.get("start"), cell.get("end")]
    if not isinstance(cell, list | tuple):
        passage = cell_text(cell).strip()
        return [(at, at + len(passage))] if passage and (at := text.find(passage)) >= 0 else []
    if len(cell) == 2 and all(isinstance(end, int) for end in cell):
        return [(cell[0], cell[1])] if 0 <= cell[0] < cell[1] <= len(text) else []
    return [span for item in cell for span in rationale_spans(item, text)]


class _Agreement:
    def __init__(self) -> None:
        self._rows: list[tuple[float, float, float]] = []

    def add(self, bounds: Any, scores: Any, spans: Spans) -> None:
        marked = np.zeros(len(scores), np.bool_)
        for start, end in spans:
            marked |= (bounds[:, 0] < end) & (bounds[:, 1] > start)
        if marked.any() and not marked.all():  # otherwise any ranking would do as well
            hits = marked[np.argsort(-scores, kind="stable")]
            precision = (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].mean()
            self._rows.append((precision, hits[0], marked.mean()))

    def result(self) -> dict[str, Any]:
        means = np.mean(self._rows, axis=0).tolist() if self._rows else [None] * 3
        names = "average_precision", "top_word_marked", "words_marked"
        return {"rows": len(self._rows), **dict(zip(names, means, strict=True))}


class Summary:
    def __init__(self, card: Card, keywords: Sequence[str] = ()) -> None:
        self._card, self._finder = card, keyword_finder(keywords) if keywords else None
        self._pull: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._agreement: defaultdict[str, _Agreement] = defaultdict(_Agreement)
        self._totals: Counter[str] = Counter()
        self._led_by_marks: list[int] = []
        self._gains: list[float] = []
        self.rows, self.lost_rationales = 0, list[int]()

    def add(
        self, row: int, text: str, explanation: Explanation, rationale: Spans | None = None
    ) -> None:
        """`row` is its data row, from 0."""
        self.rows += 1
        signed = self._card.task == "regress" and explanation["words"]
        sign = direction(explanation["prediction"], self._card) if signed else 1
        sign = 1 if "rollout" in explanation["method"] else sign
        for part in explanation.get("parts", [explanation]):
            if figures := part["faithfulness"]:
                self._totals.update({name: figures[name] for name in FIGURES}, checked=1)
                self._gains += [gain(figures, self._card)] * (figures["beats_random"] is not None)
            if part.get("words") and self._card.task != "translate":
                name = cell_text(part["target"])
                self._add_words(("higher" if sign > 0 else "lower") if signed else name, part, sign)
        if not (words := explanation["words"]):
            return
        scores = sign * np.array([word["score"] for word in words])
        marks = np.array([is_punctuation(word["text"]) for word in words])
        on_marks = np.abs(scores[marks]).sum() / max(np.abs(scores).sum(), 1e-30)
        special = explanation["special_share"]
        self._totals.update(
            {"punctuation": on_marks * (1 - special), "marks": marks.mean(), "special": special},
            worded=1,
        )
        self._led_by_marks += [row] * bool(marks[scores.argmax()] and not marks.all())
        second = len(text.first) + 1 if isinstance(text, Pair) else 0
        bounds = np.array(
            [[w[k] + second * w.get("side", 0) for k in ("start", "end")] for w in words]
        )
        if rationale is not None:
            self._agreement["rationales"].add(bounds, scores, rationale)
        if self._finder:
            spans = [match.span() for match in self._finder.finditer(text)]
            self._agreement["keywords"].add(bounds, scores, spans)

    def _add_words(self, label: str, part: dict[str, Any], sign: int) -> None:
        total = sum(abs(word["score"]) for word in part["words"]) or 1.0
        for word in part["words"]:
            self._pull[label][word["text"].casefold()] += sign * word["score"] / total
        self._seen[label].update({word["text"].casefold() for word in part["words"]})

    def _driving(self, label: str) -> list[str]:
        """Between the total, which favours common words, and the mean, which favours rare ones."""
        pull, seen = self._pull[label], self._seen[label]
        ranked = sorted(pull, key=lambda word: -pull[word] / (seen[word] + 2) ** 0.6)
        return [word for word in ranked[:_WORDS_SHOWN] if pull[word] > 0.02 * pull[ranked[0]] > 0]

    def _mean(self, name: str, over: str) -> float:
        return float(self._totals[name] / self._totals[over])

    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "words": {name: self._driving(name) for name in sorted(self._pull)}
        }
        if self._totals["checked"]:
            result["faithfulness"] = {name: self._mean(name, "checked") for name in FIGURES}
        if self._totals["worded"]:
            result["punctuation_share"] = self._mean("punctuation", "worded")
            result["special_share"] = self._mean("special", "worded")
        return result | {"agreement": {k: each.result() for k, each in self._agreement.items()}}

    def warn_of_lost_rationales(self) -> None:
        if lost := self.lost_rationales:
            console.warn(
                f"Left out {console.plural(len(lost), 'rationale')} not found in the text (data "
                f"rows {listing(lost, 5)})."
            )

    def findings(self) -> Iterator[Finding]:
        yield from self._unfaithful()
        yield from self._punctuation()

    def _unfaithful(self) -> Iterator[Finding]:
        gains = np.array(self._gains)
        if len(gains) and gains.mean() <= gains.std() / len(gains) ** 0.5:
            yield Finding(
                "faithfulness",
                "warning",
                "What these explanations rank first does not clearly matter more than a random "
                "choice.",
                "Do not rely on them. Try another --method.",
                evidence={"gain": float(gains.mean())},
            )

    def _punctuation(self) -> Iterator[Finding]:
        if (rows := self._totals["worded"]) < _FEWEST_ROWS or self._card.task == "translate":
            return
        share, usual = self._mean("punctuation", "worded"), self._mean("marks", "worded")
        led = len(self._led_by_marks) / rows
        severity = graded((led - usual) / max(1 - usual, 0.01) - 1 / rows**0.5, 0.05, 0.3)
        yield Finding(
            "punctuation",
            severity,
            f"Punctuation is {usual:.0%} of the words and gets {share:.0%} of the attribution. It "
            f"is what counts most in {led:.0%} of {rows:,} rows.",
            "Nothing to do."
            if severity == "info"
            else "Check whether the labels were written or exported in different styles, and "
            "even that out in the data.",
            self._led_by_marks,
            evidence={"share": share, "share_of_words": usual, "top_word": led},
        )
