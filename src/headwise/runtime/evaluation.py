"""Which rows may count in a score, and what the score is set beside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwise import console
from headwise.data.examples import Examples
from headwise.data.labels import names_in, renamed, spelling_key
from headwise.data.scripts import coverage_of, spread_sample
from headwise.data.tokenizing import Tokenizer
from headwise.errors import InputError
from headwise.metrics.baselines import MOST_CHARACTERS, sample_of
from headwise.metrics.calibration import Floats
from headwise.runtime import abstention, drift
from headwise.runtime.codecs import Codec
from headwise.runtime.folder import Card, Reference
from headwise.runtime.splits import SplitRecord

_MOST_GROUPS = 500
_NEED_NO_ROWS = ("majority", "mean")


@dataclass(frozen=True)
class Scored:
    """Labelled rows with a model's answers."""

    examples: Examples
    answers: list[Any]
    right: NDArray[np.bool_]
    confidence: Floats | None
    reasons: list[str | None]  # for abstaining
    moments: Floats | None = None  # as in `Reading`

    @classmethod
    def of(
        cls,
        codec: Codec,
        examples: Examples,
        logits: Floats,
        distances: Floats | None,
        moments: Floats | None = None,
        foreign: Sequence[str | None] = (),
    ) -> "Scored":
        answers, results = (read(logits, examples.texts) for read in (codec.answers, codec.decode))
        abstention.mark(results, distances, codec.card.abstention, foreign)
        confidence = [result["confidence"] for result in results]
        return cls(
            examples,
            answers,
            codec.agree(examples.labels, answers),
            None if confidence[0] is None else np.array(confidence),
            [result["abstain_reason"] for result in results],
            moments,
        )

    @classmethod
    def joined(cls, examples: Examples, parts: Sequence["Scored"]) -> "Scored":
        confidences = [part.confidence for part in parts if part.confidence is not None]
        return cls(
            examples,
            [answer for part in parts for answer in part.answers],
            np.concatenate([part.right for part in parts]),
            np.concatenate(confidences) if confidences else None,
            [reason for part in parts for reason in part.reasons],
        )

    @property
    def abstain(self) -> NDArray[np.bool_]:
        return np.array([reason is not None for reason in self.reasons])

    def reference(self, card: Card) -> Reference | None:
        confidence = None if self.confidence is None else self.confidence.tolist()
        found = drift.signals(card, self.examples.texts, self.answers, confidence)
        return drift.reference_of(card, found, self.moments)

    def respelled(self, codec: Codec) -> "Scored":
        """With the answers spelled as the rows' labels are."""
        given = {name for answer in self.answers for name in names_in(answer)}
        theirs = {spelling_key(name): name for name in self.examples.name_counts}
        changes = {name: theirs.get(spelling_key(name), name) for name in given}
        answers = [renamed(answer, changes) for answer in self.answers]
        return replace(self, answers=answers, right=codec.agree(self.examples.labels, answers))

    def score(self, codec: Codec) -> dict[str, Any]:
        """Of every row, and apart from that of those on which the model did not abstain."""
        kept = np.flatnonzero(~self.abstain)
        truth, answers = self.examples.take(kept).labels, [self.answers[row] for row in kept]
        answered = {
            "coverage": len(kept) / len(self.answers),
            "metrics": codec.metrics(truth, answers) if len(kept) else None,
        }
        return codec.score(self.examples, self.answers) | {"answered": answered}


def scores_by(
    groups: Sequence[str], scored: Scored, codec: Codec, tokenizer: Tokenizer
) -> list[dict[str, Any]]:
    """For each value in `groups`, which has one for each scored row."""
    members: dict[str, list[int]] = {}
    for row, group in enumerate(groups):
        members.setdefault(group, []).append(row)
    if len(members) > _MOST_GROUPS:
        raise InputError(f"--by makes {len(members):,} groups, and the limit is {_MOST_GROUPS}.")
    found, abstains = [], scored.abstain
    for group, rows in sorted(members.items()):
        examples, answers = scored.examples.take(np.array(rows)), [scored.answers[n] for n in rows]
        entry = {"group": group, "rows": len(rows), **codec.brief_score(examples, answers)}
        entry["abstained"] = float(abstains[rows].mean())
        if not tokenizer.image:
            read = coverage_of(tokenizer, spread_sample(examples.texts))
            entry["tokenizer"] = {key: read.mean(key) for key in ("unknown", "pieces_per_word")}
        found.append(entry)
    return found


def outdone_by(score: dict[str, Any]) -> str | None:
    """The baseline that the model is no better than, if there is one."""
    ((metric, (low, _)),), ours = score["intervals"].items(), score["metrics"]
    for name, theirs in score["baselines"].items():
        if name not in _NEED_NO_ROWS:
            beaten = ours[metric] > theirs[metric] or ours[metric] >= 0.99
        else:  # where one class dominates, a useful model gains little accuracy but much macro-F1
            beaten = (
                low > theirs[metric] or ours.get("macro_f1", 0) - theirs.get("macro_f1", 0) >= 0.1
            )
        if not beaten:
            return str(name)
    return None


def unseen_rows(
    examples: Examples, splits: SplitRecord | None, include_seen: bool, complete: bool = True
) -> tuple[Examples, dict[str, Any]]:
    """The rows to score, and the keys of the report that say what kind of rows they are.
    A record that is not `complete` lacks the rows of some ancestor."""
    kind = "unseen_rows" if complete else "unchecked_rows"
    if splits is None:
        return examples, {"scored_on": "unchecked_rows", "seen_rows": None}
    seen = np.isin(examples.hashes, splits.seen)
    count = int(seen.sum())
    if include_seen and count:
        return examples, {"scored_on": "seen_rows", "seen_rows": count}
    if seen.all():
        raise InputError(
            "Every one of these rows trained or chose the model, so none can give a fair score. "
            "Evaluate on other rows, or add --include-seen for a score that will be too high."
        )
    if count:
        console.warn(f"Left out {console.plural(count, 'row')} that trained or chose the model.")
    return examples.where(~seen), {"scored_on": kind, "seen_rows": count}


def apart_from(train: Examples, scored: Examples) -> Examples:
    fair = train.where(~np.isin(train.hashes, scored.hashes))
    if not len(fair):
        raise InputError("--train holds only the rows being scored; the baseline needs others.")
    return fair


def baseline_scores(
    codec: Codec,
    turns: Sequence[tuple[Examples | None, Examples]],
    characters: int = MOST_CHARACTERS,
) -> dict[str, Any]:
    """Each turn is the rows to learn from, if any, and the rows to answer."""
    answers: dict[str, list[Any]] = {}
    for learned, scored in turns:
        sample = learned and sample_of(learned, characters)
        for name, given in codec.baselines(sample, scored).items():
            answers.setdefault(name, []).extend(given)
    truth = [label for _, scored in turns for label in scored.labels]
    rows = {"training_rows": len(sample or ())}
    return {
        name: codec.metrics(truth, given) | ({} if name in _NEED_NO_ROWS else rows)
        for name, given in answers.items()
    }
