"""A model that `shrink` may write: one int8 graph, or a cascade of two."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from headwise.data.everyday import everyday_sentences
from headwise.data.texts import pair
from headwise.data.tokenizing import Tokenizer
from headwise.exporting.int8 import write_int8
from headwise.exporting.quantising import ranges_of
from headwise.metrics.calibration import Floats
from headwise.models.encoder import Encoder
from headwise.models.runner import TorchRunner
from headwise.runtime.cascade import Cascade, top_gaps
from headwise.runtime.folder import GRAPH, PROBES
from headwise.runtime.graph import GraphRunner
from headwise.runtime.predictor import Predictor
from headwise.runtime.probes import write_probes
from headwise.runtime.running import Outputs, Runner, run_all
from headwise.spec.model import ModelSpec

_TIMED_SECONDS, _FEWEST_TIMINGS = 1.0, 2


def varied_texts(tokenizer: Tokenizer) -> list[str]:
    """Short and long texts, of several languages and of random tokens."""
    english, *others = everyday_sentences().values()
    drawn = np.random.default_rng(0).integers(tokenizer.vocab_size, size=(24, 12)).tolist()
    random = [*map(tokenizer.decode, drawn)]
    texts = [*english, *(text for each in others for text in each[:3]), *random, "", "?!"]
    return [*texts, " ".join([*english, *random[:8]])]


def _varied(tokenizer: Tokenizer) -> list[str]:
    texts = varied_texts(tokenizer)
    pairs: list[str] = [*map(pair, texts, texts[1:] + texts[:1])]
    if tokenizer.framing.pairs_apart:
        return pairs[::2]
    return texts if tokenizer.framing.for_tagging else texts + pairs[:20:2]


@dataclass(frozen=True)
class Graph:
    folder: Path
    spec: ModelSpec

    @classmethod
    def of(cls, model: Encoder, tokenizer: Tokenizer, folder: Path) -> Self:
        folder.mkdir()
        exact, ranges = TorchRunner(model, outputs="both"), {}
        if not tokenizer.image:
            ranges = ranges_of(model, lambda: run_all(exact, tokenizer.encode(_varied(tokenizer))))
        write_int8(model, folder / GRAPH, tokenizer.framing.max_length, ranges)
        graph = cls(folder, model.spec)
        write_probes(folder / PROBES, tokenizer, exact, graph.runner("both", 1))
        return graph

    def runner(self, outputs: Outputs, threads: int | None) -> GraphRunner:
        return GraphRunner(self.folder / GRAPH, self.spec, outputs, "cpu", threads)


@dataclass(frozen=True)
class Candidate:
    name: str
    graph: Graph
    fallback: Graph | None = None
    sure_gap: float | None = None

    def runner(self, outputs: Outputs, threads: int | None) -> Runner:
        first = self.graph.runner(outputs, threads)
        if self.fallback is None:
            return first
        assert self.graph.spec.head and self.sure_gap is not None
        second = self.fallback.runner("logits", threads)
        return Cascade(first, second, self.graph.spec.head.outputs, self.sure_gap)


def sure_gap(student: Floats, fallback: Floats, changed: float) -> float | None:
    """The least at which at most the share `changed` of answers differs from the fallback's, or
    None if the student alone does that. It looks at no label."""
    differing = np.sort(top_gaps(student)[student.argmax(axis=1) != fallback.argmax(axis=1)])
    allowed = int(changed * len(student))
    if len(differing) <= allowed:
        return None
    return float(differing[-allowed - 1]) + 1e-3


def rows_per_second(model: Predictor, texts: Sequence[str]) -> float:
    """From texts to answers, at its best: the first round also loads kernels."""
    seconds: list[float] = []
    while len(seconds) < _FEWEST_TIMINGS or sum(seconds) < _TIMED_SECONDS:
        began = time.perf_counter()
        model.answers(texts)
        seconds.append(time.perf_counter() - began)
    return len(texts) / min(seconds)
