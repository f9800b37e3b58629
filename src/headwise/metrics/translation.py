"""sacreBLEU and chrF, with intervals from resampling the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import regex
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from headwise.metrics.calibration import Floats
from headwise.metrics.intervals import resamples


def _bleu(references: Sequence[str]) -> BLEU:
    """The usual tokenizer parts words at spaces, and would take a Chinese sentence for one."""
    sample = "".join(text[:200] for text in references[:: len(references) // 2000 + 1])

    def share(script: str) -> float:
        return len(regex.findall(script, sample)) / max(len(regex.findall(r"\p{L}", sample)), 1)

    if share(r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]") > 0.1:
        return BLEU(tokenize="char")
    return BLEU(tokenize="zh" if share(r"\p{Han}") > 0.2 else "13a", force=True)


class Tally:
    """One metric's counts for each row, from which the score of any set of rows follows."""

    def __init__(self, name: str, references: Sequence[str], outputs: Sequence[str]) -> None:
        self._metric: Any = _bleu(references) if name == "bleu" else CHRF()
        self._counts = np.array(self._metric._extract_corpus_statistics(outputs, [references]))
        self.score = self._score(self._counts.sum(axis=0))
        self.signature = str(self._metric.get_signature())

    def _score(self, counts: Any) -> float:
        return float(self._metric._compute_score_from_stats(counts.tolist()).score)

    def of_each_row(self) -> list[float]:
        return [self._score(counts) for counts in self._counts]

    def resampled(self) -> Floats:
        """The draws are the same for any model."""
        return np.array([self._score(n @ self._counts) for n in resamples(len(self._counts))])


def translation_score(references: Sequence[str], outputs: Sequence[str]) -> dict[str, Any]:
    tallies = {name: Tally(name, references, outputs) for name in ("bleu", "chrf")}
    return {
        "task": "translate",
        "scored_rows": len(references),
        "metrics": {name: tally.score for name, tally in tallies.items()},
        "intervals": {
            name: np.quantile(tally.resampled(), [0.025, 0.975]).tolist()
            for name, tally in tallies.items()
        },
        "signatures": {name: tally.signature for name, tally in tallies.items()},
    }


def copying_score(references: Sequence[str], sources: Sequence[str]) -> dict[str, Any]:
    """The baseline: each source, unchanged."""
    return {"copy": {name: Tally(name, references, sources).score for name in ("bleu", "chrf")}}
