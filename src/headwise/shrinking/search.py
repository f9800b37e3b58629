"""Makes ever smaller students, and measures each alone and in cascades."""

import math
import random
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headwise import console
from headwise.data.augmenting import parts_of, with_copies
from headwise.data.examples import Examples
from headwise.metrics.baselines import sample_of
from headwise.metrics.calibration import Floats
from headwise.models.device import training_dtype
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner
from headwise.runtime.cascade import top_gaps
from headwise.runtime.codecs import Codec, codec_for
from headwise.runtime.evaluation import Scored
from headwise.runtime.folder import Abstention
from headwise.runtime.predictor import Predictor
from headwise.runtime.running import Runner, run_all
from headwise.shrinking.candidates import Candidate, Graph, rows_per_second, sure_gap
from headwise.shrinking.distilling import Lessons, distil, fit_head
from headwise.shrinking.guard import Guard
from headwise.shrinking.pruning import halved, pruned
from headwise.sources import Source
from headwise.spec.settings import Settings
from headwise.training.pacing import share_of

_STUDENTS = 4
_PARTS = 6  # of each text
_TEACHING_SHARE = 0.12  # of the time, for the original to answer the texts
_PRUNING_TOKENS = 8000
_TIMED_CHARACTERS = 20_000
_MOST_TAUGHT_CHARACTERS = 30_000_000
# Answers that a cascade may change, for each that --max-drop may lose: changes also mend answers.
_CHANGED = (3.2, 2.2, 1.5, 0.8)


@dataclass
class Tried:
    number: int
    candidate: Candidate
    codec: Codec  # calibrated for it
    scored: Scored
    outputs: Floats  # for each window of the guard's rows
    facts: dict[str, Any]
    verdict: dict[str, Any] = field(default_factory=dict)


class Search:
    """`rows` are the guard's. Unless `labelled`, their labels are the original's answers."""

    def __init__(
        self,
        original: Source,
        rows: Examples,
        labelled: bool,
        max_drop: float,
        settings: Settings,
        folder: Path,
    ) -> None:
        self._original, self._rows, self._labelled = original, rows, labelled
        self._settings, self._folder = settings, folder
        self._card = original.card.model_copy(update={"abstention": Abstention()})
        self._tokens = original.tokenizer.encode(rows.texts)
        self._timed = sample_of(rows, _TIMED_CHARACTERS).texts
        self._dtype = training_dtype(original.model.device)
        codec, scored, _, facts = self._measure(TorchRunner(original.model))
        self.guard = Guard(codec, scored, max_drop)
        self.original_facts = facts | {"score": self.guard.score(scored)}
        self.tried: list[Tried] = []
        began = time.monotonic()
        self._add(Candidate("int8", self._graph(original.model)))
        self._seconds_to_try = time.monotonic() - began

    @property
    def best(self) -> Tried | None:
        passed = [tried for tried in self.tried if tried.verdict["passed"]]
        return max(passed, key=lambda tried: tried.facts["rows_per_second"], default=None)

    def try_students(
        self, texts: Examples, pretrained: tuple[str, Encoder] | None, deadline: float
    ) -> None:
        """Each is pruned from the one before; `pretrained` takes the place of the first."""
        if not (pretrained or self._original.model.spec.encoder.can_be_pruned):
            console.say("This architecture cannot be pruned, so only int8 was tried.")
            return
        deadline -= (overhead := self._overhead(self._original.model)) / 3  # for finishing
        most = _STUDENTS - bool(pretrained)  # it is as small as the second would be
        count = min(most, int((deadline - time.monotonic()) / (2 * overhead)))
        if count < 1:
            console.warn("--time-limit is too short for a student, so only int8 was tried.")
        if count < most:
            needed = math.ceil(overhead * (2 * most + 2) / 60)
            console.say(f"Trying all {most} students takes a --time-limit of {needed}m or more.")
        if count < 1:
            return
        torch.manual_seed(self._settings.seed)
        lessons = self._lessons(texts, share_of(deadline, _TEACHING_SHARE))
        sample = lessons.windows.windows(lessons.first(_PRUNING_TOKENS))
        student, origin = self._original.model, ""
        for step in range(count):
            until = share_of(deadline, 1 / (count - step))
            if pretrained and not step:
                origin, student = f"{pretrained[0]}: ", pretrained[1]
                fit_head(student, lessons, self._dtype)
            elif (body := student.spec.encoder).can_be_pruned and halved(
                body
            ).cost < 0.8 * body.cost:
                student = pruned(student, sample, self._dtype)
            else:
                return
            body = student.spec.encoder
            sizes = console.plural(body.layers, "layer"), console.plural(body.heads, "head")
            name = f"{origin}{', '.join(sizes)}, {body.feed_forward} units"
            console.say(f"Training a student of {name}.")
            until -= self._overhead(student)
            distil(student, lessons, not origin, self._settings, self._dtype, until)
            self._try_cascades(self._add(Candidate(name, self._graph(student))), deadline)

    def _overhead(self, model: Encoder) -> float:
        """Of trying a student, besides its training. The export takes as long at any depth."""
        depth = model.spec.encoder.layers / self._original.model.spec.encoder.layers
        return self._seconds_to_try * (1 + depth) / 2

    def _lessons(self, texts: Examples, deadline: float) -> Lessons:
        """The texts, then parts and noisy copies, on which the original has more to teach."""
        texts, seed = sample_of(texts, _MOST_TAUGHT_CHARACTERS // (3 + _PARTS)), self._settings.seed
        texts = texts.take(np.random.default_rng(seed).permutation(len(texts)))
        given, noisy = texts.texts, with_copies(texts, seed, False).texts[len(texts) :]
        more = [*parts_of(given * _PARTS, seed), *noisy]
        random.Random(seed).shuffle(more)
        windows = self._original.tokenizer.encode([*given, *more])
        model = self._original.model
        outputs: Any = "logits" if model.spec.pooling is None else "both"
        teacher: Runner = TorchRunner(model, self._dtype, outputs)
        if model.device.type == "cpu" and self.tried[0].verdict["passed"]:
            teacher = self.tried[0].candidate.runner(outputs, self._settings.threads)
        return Lessons.of(teacher, self._card, windows, deadline)

    def _try_cascades(self, student: Tried, deadline: float) -> None:
        """With the original behind it, and with the fastest other model that passes alone."""
        if self._card.task != "classify" or student.verdict["passed"]:
            return
        sound = [t for t in self.tried if t.verdict["passed"] and not t.candidate.fallback]
        for larger in sound[:1] + sound[1:][-1:]:
            room = self.guard.max_drop - max(larger.verdict["drop"], 0)
            gaps = {sure_gap(student.outputs, larger.outputs, room * share) for share in _CHANGED}
            for gap in sorted(gap for gap in gaps if gap is not None):
                handed_on = float((top_gaps(student.outputs) < gap).mean())
                name = f"#{student.number}, and #{larger.number} for {handed_on:.0%}"
                cascade = Candidate(name, student.candidate.graph, larger.candidate.graph, gap)
                rates = student.facts["rows_per_second"], larger.facts["rows_per_second"]
                expected, best = 1 / (1 / rates[0] + handed_on / rates[1]), self.best
                if best and expected < best.facts["rows_per_second"]:
                    break  # the rest hand on still more
                if time.monotonic() < deadline:
                    self._add(cascade)

    def _graph(self, model: Encoder) -> Graph:
        return Graph.of(model, self._original.tokenizer, self._folder / str(len(self.tried)))

    def _measure(self, runner: Runner) -> tuple[Codec, Scored, Floats, dict[str, Any]]:
        codec, outputs = codec_for(self._card), run_all(runner, self._tokens)
        logits = codec.logits(outputs, self._tokens)
        if self._labelled:  # the original too, so that no side gains by fitting these rows
            codec = codec.calibrated(logits, self._rows, "validation")
        rate = rows_per_second(Predictor(self._card, self._original.tokenizer, runner), self._timed)
        facts = {"rows_per_second": rate, "bytes": runner.weight_bytes}
        return codec, Scored.of(codec, self._rows, logits, None), outputs, facts

    def _add(self, candidate: Candidate) -> Tried:
        runner = candidate.runner("logits", self._settings.threads)
        new = Tried(len(self.tried) + 1, candidate, *self._measure(runner))
        self.tried.append(new)
        verdicts = self.guard.verdicts([tried.scored for tried in self.tried])
        for tried, verdict in zip(self.tried, verdicts, strict=True):
            tried.verdict = verdict
        console.say(
            f"#{new.number} {candidate.name}: {new.facts['rows_per_second']:,.0f} rows/s, "
            f"a drop of {round(100 * new.verdict['drop'], 1) + 0.0} points."
        )
        return new
