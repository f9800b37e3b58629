"""From a model's answer for a row to the cases that explain it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headwise.data.labels import spelling_key
from headwise.data.pictures import Picture
from headwise.data.spans import Span, bio_tags
from headwise.data.table import cell_text
from headwise.data.texts import units
from headwise.data.words import word_bounds
from headwise.errors import InputError, listing
from headwise.explaining.cases import Case, ImageCase, SourceCase, TextCase
from headwise.explaining.faithfulness import direction
from headwise.runtime.codecs import Prediction
from headwise.runtime.generator import Generator
from headwise.runtime.insides import Question, Target
from headwise.runtime.predictor import Predictor
from headwise.runtime.running import run_all

MOST_ENTITIES = 50
_FIRST = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Asked:
    text: str
    result: Prediction
    cases: list[Case]  # one, or one for each piece of a source; none if there is nothing to explain


class Asker:
    """`target` and `against` are labels."""

    def __init__(self, model: Predictor | Generator, target: Any, against: Any) -> None:
        self._model, task = model, model.card.task
        if task == "generate":
            raise InputError("explain is for labels, numbers, tags and translations.")
        if (target is not None or against is not None) and task not in ("classify", "multilabel"):
            raise InputError("--target and --against name labels of a classifier.")
        self._target, self._against = self._place(target), self._place(against)
        if target is not None and self._target == self._against:
            raise InputError("--target and --against are the same label.")

    def _place(self, label: Any) -> int | None:
        names = self._model.card.labels
        if label is None:
            return None
        for key in (str, spelling_key):
            if (wanted := key(cell_text(label))) in (known := [*map(key, names)]):
                return known.index(wanted)
        raise InputError(f"The model has no label {label!r}. It has {listing(names, 30)}.")

    def ask(self, texts: Sequence[str]) -> Iterator[Asked]:
        model = self._model
        if isinstance(model, Generator):
            yield from (self._translation(model, text) for text in texts)
            return
        tokens = model.tokenizer.encode(texts)
        results = model.results(model.read(run_all(model.runner, tokens), tokens), texts)
        for text, result in zip(texts, results, strict=True):
            cases: list[Case] = []
            if result["prediction"] is not None and (found := self._targets(model, text, result)):
                question, about = Question([target for target, _ in found]), [a for _, a in found]
                if isinstance(text, Picture):
                    cases = [ImageCase(model, text, question, about)]
                else:
                    cases = [TextCase(model, text, question, about)]
                if model.card.task == "regress":
                    cases[0].sign = direction(result["prediction"], model.card)
            yield Asked(text, result, [case for case in cases if case.count])

    def _targets(
        self, model: Predictor, text: str, result: Prediction
    ) -> list[tuple[Target, dict[str, Any]]]:
        task, labels = model.card.task, model.labels
        if task == "regress":
            return [(Target(_FIRST, _FIRST, None), {"target": "value"})]
        if task == "tag":
            return [self._entity(model, text, e) for e in result["prediction"][:MOST_ENTITIES]]
        ranked = [labels.index(label) for label in result["scores"]]
        chosen = [next(n for n in ranked if n != self._against)]
        if self._target is not None:
            chosen = [self._target]
        elif task == "multilabel" and self._against is None:
            chosen = [labels.index(label) for label in result["prediction"]] or chosen
        rival: Any = "others" if task == "classify" else None
        versus = {}
        if self._against is not None:
            rival, versus = self._against, {"against": labels[self._against]}
        return [
            (Target(_FIRST, np.array([n]), rival), {"target": labels[n], **versus}) for n in chosen
        ]

    def _entity(
        self, model: Predictor, text: str, entity: dict[str, Any]
    ) -> tuple[Target, dict[str, Any]]:
        name, outputs = cell_text(entity["label"]), model.codec.outputs
        tags = bio_tags([Span(entity["start"], entity["end"], name)], units(text))
        rows = np.flatnonzero([tag != "O" for tag in tags])
        # Another library's tagger may lack a B, or have no prefixes at all.
        named = [
            next(t for t in (tags[n], f"I-{name}", f"B-{name}", f"S-{name}", name) if t in outputs)
            for n in rows
        ]
        about = {"target": entity["label"], **{k: entity[k] for k in ("text", "start", "end")}}
        return Target(rows, model.codec.output_ids(named), "all"), about

    def _translation(self, model: Generator, text: str) -> Asked:
        given, cases = model.encode([text]), list[Case]()
        outputs: Any = run_all(model.runner, given) if len(given.lengths) else []
        (result,), read, shown = model.results(given, outputs), 0, 0
        for (prefix, piece), output in zip(given.pieces, outputs, strict=True):
            start = text.index(piece, max(read, len(prefix) * text.startswith(prefix)))
            decode, tokens, read = model.tokenizer.decode, output.tokens, start + len(piece)
            written = decode(tokens)
            words = word_bounds(written)
            ends = [len(decode(tokens[: n + 1])) for n in range(len(tokens))]
            owners = np.searchsorted(words[:, 0], np.array(ends, np.int64)) - 1
            targets, about = [], []
            for n, (a, b) in enumerate(words.tolist()):
                at = result["prediction"].index(written[a:b], shown)
                shown = at + b - a
                if len(
                    rows := np.flatnonzero(owners.clip(0) == n)
                ):  # or it shares the next's token
                    targets.append(Target(rows, np.array(tokens)[rows], "all"))
                    about.append({"target": written[a:b], "start": at, "end": shown})
            if targets:
                question = Question(targets, [model.rules.start, *tokens])
                cases.append(SourceCase(model, (prefix, piece), start, question, about))
        return Asked(text, result, [case for case in cases if case.count])
