"""Runs the checks, and gathers what a report needs."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headwise import console
from headwise.auditing import behaviour, profile
from headwise.auditing.copies import Copies, paraphrases
from headwise.auditing.findings import Finding, Subject, shown_label
from headwise.auditing.label_errors import label_errors
from headwise.auditing.quoting import quotations, quoted_row, summary
from headwise.auditing.shortcuts import shortcuts
from headwise.runtime.codecs import Codec
from headwise.runtime.evaluation import Scored
from headwise.runtime.predictor import Predictor

Check = Callable[[], Iterable[Finding]]
_QUOTED_SCORED, _SCORED_IMAGES = 5000, 100
_MOST_CONFUSED_CLASSES = 100


@dataclass(frozen=True)
class Judged:
    """A model, with its answers and its score on rows that it has not seen."""

    model: Predictor
    scored: Scored
    score: dict[str, Any]
    file: behaviour.File


@dataclass
class Review:
    subject: Subject
    codec: Codec
    model: Predictor | None = None
    judged: Judged | None = None
    findings: list[Finding] = field(default_factory=list)

    def run(
        self, more: dict[str, Check] | None = None, deadline: float | None = None, depth: int = 2
    ) -> None:
        """Checks that would begin after `deadline` are skipped. At `depth` 0 none runs a model
        again, and at 1 only briefly."""
        subject, judged = self.subject, self.judged
        checks: dict[str, Check] = {
            "the score": self._score,
            "twins": self._copies,
            "classes": lambda: profile.balance(subject),
            "the tokenizer": lambda: [*profile.coverage(subject), *profile.lengths(subject)],
            "labels": lambda: label_errors(subject),
        }
        if subject.tokenizer.image:
            del checks["the tokenizer"]
        costly: dict[str, Check] = {
            "shortcuts": lambda: shortcuts(subject, self.codec, self.model, depth > 1),
            "shift": lambda: profile.shift(subject),
            **(more or {}),
        }
        if judged:
            costly["stability"] = lambda: behaviour.stability(
                judged.model, judged.scored, judged.file
            )
        if depth > 1:
            costly["paraphrases"] = lambda: paraphrases(subject, self._leaked())
        skipped = [] if depth else list(costly)
        checks |= costly if depth else {}
        with console.progress("Auditing") as advance, console.quietly(True):
            for done, (name, check) in enumerate(checks.items()):
                advance(done, len(checks), name)
                if done and deadline is not None and time.monotonic() > deadline:
                    skipped.append(name)
                else:
                    self.findings += check()
        if skipped:
            message = f"To save time, these were not checked: {', '.join(skipped)}."
            advice = "`headwise audit DATA --model MODEL` runs every check."
            self.findings.append(Finding("skipped", "info", message, advice))

    def _score(self) -> Iterable[Finding]:
        if (judged := self.judged) is None:
            return []
        return [
            *behaviour.against_baselines(judged.score),
            *behaviour.weak_classes(judged.score),
            *behaviour.weak_slices(judged.scored, judged.file),
            *behaviour.mistakes(judged.scored, judged.file),
            *behaviour.calibration(judged.scored, self.subject.task),
            *behaviour.abstention(judged.scored, judged.file),
        ]

    def _leaked(self) -> set[int]:
        return {row for f in self.findings if f.kind == "leakage" for row in f.rows}

    def _copies(self) -> Iterable[Finding]:
        copies, judged = Copies(self.subject.data, self.subject.test), self.judged
        for finding in copies.leakage():
            if judged and judged.file == "test":
                scored, metric = judged.scored, self.codec.headline
                clean = np.flatnonzero(~np.isin(scored.examples.numbers - 1, finding.rows))
                if len(clean):
                    truth, answers = (
                        scored.examples.take(clean).labels,
                        [scored.answers[n] for n in clean],
                    )
                    finding.evidence["metrics_without"] = metrics = self.codec.metrics(
                        truth, answers
                    )
                    finding.message += (
                        f" Without any of them, {metric} is {metrics[metric]:.3f}; the score "
                        f"reported is {judged.score['metrics'][metric]:.3f}."
                    )
            yield finding
        yield from copies.conflicts()
        yield from copies.duplicates()

    def result(self) -> dict[str, Any]:
        return summary(self.findings)

    def exhibits(self) -> dict[str, Any]:
        """What only the HTML report shows."""
        exhibits: dict[str, Any] = {
            "quoted": quotations(self.findings, self.subject.data, self.subject.test)
        }
        if self.judged:
            scored = self.judged.scored
            order = np.argsort(scored.right, kind="stable")[:_QUOTED_SCORED].tolist()
            exhibits["scored"] = [
                quoted_row(scored.examples, n, scored.reasons[n] or "", rank < _SCORED_IMAGES)
                | {
                    "answer": shown_label(scored.answers[n]),
                    "right": bool(scored.right[n]),
                    "confidence": None
                    if scored.confidence is None
                    else float(scored.confidence[n]),
                }
                for rank, n in enumerate(order)
            ]
            exhibits["scored_file"] = self.judged.file
            if self.subject.task == "classify":
                exhibits["matrix"] = _matrix(scored, self.judged.score)
        return exhibits


def _matrix(scored: Scored, score: dict[str, Any]) -> dict[str, Any]:
    """With classes that are confused next to each other. Of very many, the weakest."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    names = sorted(c["label"] for c in score["classes"][:_MOST_CONFUSED_CLASSES])
    pairs = Counter(zip(scored.examples.labels, scored.answers, strict=True))
    counts = np.array([[pairs[truth, answer] for answer in names] for truth in names])
    if len(names) > 12:
        order = reverse_cuthill_mckee(sparse.csr_array(counts + counts.T > 1), symmetric_mode=True)
        names, counts = [names[n] for n in order], counts[np.ix_(order, order)]
    return {
        "labels": names,
        "counts": counts.tolist(),
        "left_out": len(score["classes"]) - len(names),
    }
