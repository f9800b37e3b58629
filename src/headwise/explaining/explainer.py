"""Chooses a method by trying several, and explains rows with it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headwise.data.batching import within_budget
from headwise.errors import InputError
from headwise.explaining import faithfulness
from headwise.explaining.asking import Asked
from headwise.explaining.cases import Case
from headwise.explaining.methods import METHODS, Scores
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.spec.parts import Full, Local

Explanation = dict[str, Any]
_Found = tuple[Scores, list[Any]]  # and the faithfulness for each target
_TOKENS_AT_ONCE = 1000
_MOST_TRIED, _TRIED_SHARE = 24, 0.1
_FEWEST_TO_COMPARE = 3  # on fewer rows, a rival is only worth trying if the first method fails
_MOST_OCCLUDED = 40  # units; beyond that it costs many times what the others do
_USUAL_VARIANCE = 0.04  # of a lead; it stands in for the rows that a small sample lacks
_ALIASES = {"ig": "integrated-gradients", "gradient": "gradient-x-input"}


class Explainer:
    def __init__(
        self, model: Predictor | Generator, method: str = "auto", chosen: bool = False
    ) -> None:
        """`chosen` is whether the user named the label to explain."""
        self._chosen = chosen
        self._card, self._images = model.card, model.reads_images
        self.insides = model.insides() if model.insides else None
        self.method, self.tried = _ALIASES.get(method, method.replace("_", "-")), dict[str, float]()
        self._done: dict[int, Explanation] = {}
        if self.method != "auto" and self.method not in METHODS:
            raise InputError(f"--method is {method!r}; it must be auto, {', '.join(METHODS)}.")
        if self.method != "auto" and (cause := self._obstacle(self.method)):
            able = [name for name in METHODS if not self._obstacle(name)]
            raise InputError(f"{self.method} {cause}. This model takes {', '.join(able)}.")

    def _obstacle(self, method: str) -> str | None:
        if method == "occlusion":
            return None
        if method == "rollout" and self._chosen:
            return "is the same for every label, so cannot follow --target or --against"
        if self.insides is None:
            return "needs gradients or attention, which a shrunk model does not give"
        if method.endswith("rollout") and not self.insides.has_weights:
            return "needs one stack of layers that each attend over the whole input"
        spec = self.insides.spec
        gated = any(isinstance(layer.mixer, Full | Local) for layer in spec.encoder.pattern)
        pooled = spec.pooling is not None and not (spec.words or spec.encoder.image)
        if method == "blend" and not (gated and pooled):
            return "is for models that give one answer for a text, through softmax attention"
        return None

    def choose(self, first_rows: Sequence[Asked], rows: int) -> None:
        """Tries the cheap methods on a few of the `first_rows`, of about `rows` in all. The first
        stays unless another leads by more than chance would give it."""
        sample = [row for row in first_rows if row.cases]
        sample = sample[: min(max(int(_TRIED_SHARE * rows), 1), _MOST_TRIED)]
        if self.method != "auto":
            return
        names = [name for name in METHODS if not self._obstacle(name) and name != "rollout"]
        longest = max((case.count for row in sample for case in row.cases), default=0)
        if names[0] == "blend" and longest > _MOST_OCCLUDED:
            names.remove("occlusion")
        if "integrated-gradients" in names:  # it would take as long as all the others together
            names.remove("integrated-gradients")
        self.method = names[0]
        if not (sample and names[1:]):
            return
        found = {names[0]: list(self._by(names[0], sample))}
        if len(sample) >= _FEWEST_TO_COMPARE or max(map(self._gain, found[names[0]])) <= 0:
            found |= {name: list(self._by(name, sample)) for name in names[1:]}
        gains = {name: np.array([self._gain(e) for e in each]) for name, each in found.items()}
        self.tried = {name: float(each.mean()) for name, each in gains.items() if len(gains) > 1}

        def sure_lead(name: str) -> float:
            lead = gains[name] - gains[names[0]]
            error = (lead.var() * len(lead) + _USUAL_VARIANCE) ** 0.5 / len(lead)
            return float(lead.mean() - 2 * error * (name != names[0]))

        self.method = max(found, key=sure_lead)
        self._done = dict(zip(map(id, sample), found[self.method], strict=True))

    def _gain(self, explanation: Explanation) -> float:
        parts = explanation.get("parts") or [explanation]
        return float(
            np.mean([faithfulness.gain(part["faithfulness"], self._card) for part in parts])
        )

    def explain(self, rows: Sequence[Asked], checked: bool = True) -> Iterator[Explanation]:
        """Unless `checked`, without their faithfulness."""
        done, self._done = self._done, {}
        fresh = self._by(self.method, [row for row in rows if id(row) not in done], checked)
        return (done.get(id(row)) or next(fresh) for row in rows)

    def _by(
        self, method: str, rows: Sequence[Asked], checked: bool = True
    ) -> Iterator[Explanation]:
        """Short rows share batches: one alone would leave the processor half idle."""
        sizes = np.array([sum(len(case.tokens.ids) for case in row.cases) for row in rows], int)
        for some in within_budget(np.arange(len(rows)), sizes, _TOKENS_AT_ONCE):
            cases = [case for n in some for case in rows[n].cases]
            found = iter(self._measured(method, cases, checked) if cases else ())
            yield from (self._row(rows[n], method, found) for n in some)

    def _measured(self, method: str, cases: list[Case], checked: bool) -> Iterator[_Found]:
        found = list(METHODS[method](cases, self.insides))
        if self._chosen:  # or the scores for two opposite labels would not mirror each other
            found = [scores._replace(rivals=()) for scores in found]
        if not checked:
            yield from ((scores, [None] * len(scores.units)) for scores in found)
            return
        directed = "rollout" not in method  # attention speaks neither for nor against
        checks = [
            faithfulness.Check(case, np.array([s.units, *s.rivals]), case.sign if directed else 1)
            for case, s in zip(cases, found, strict=True)
        ]
        answers = cases[0].without_each(cases, [check.removed for check in checks])
        for scores, check, values in zip(found, checks, answers, strict=True):
            best, figures = check.outcome(values, self._card)
            yield scores._replace(units=best), figures

    def _row(self, row: Asked, method: str, found: Iterator[_Found]) -> Explanation:
        key, parts, units, special = "regions" if self._images else "words", [], [], []
        for case in row.cases:
            (scores, figures), places = next(found), case.units()
            for n, about in enumerate(case.about):
                parts.append(
                    about | {key: _scored(places, scores.units[n]), "faithfulness": figures[n]}
                )
                if scores.errors is not None:
                    parts[-1] |= {
                        "completeness_error": float(scores.errors[n]),
                        "steps": scores.steps,
                    }
            units += _scored(places, scores.units.sum(axis=0))
            special.append(scores.special)
        common = {**row.result, "method": method, "words": [], key: units}
        common["special_share"] = round(float(np.mean(special or 0.0)), 4)
        common |= {"target": None, "faithfulness": None}
        if self._card.task in ("classify", "regress"):
            return common | (parts[0] if parts else {})
        return common | {"parts": parts}


def _scored(places: list[dict[str, Any]], scores: Any) -> list[dict[str, Any]]:
    return [at | {"score": float(f"{score:.5g}")} for at, score in zip(places, scores, strict=True)]
