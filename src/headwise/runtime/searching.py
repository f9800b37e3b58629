"""Finds what to write: greedily, by sampling, or by beam search. No row depends on another."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from headwise.data.examples import Rows
from headwise.data.tokens import Windows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime.decoding import Decoder, Steps, rows_at_once
from headwise.runtime.folder import Generation

_GROUP = 64
_STRAGGLING = 1 / 8  # of a batch's rows


@dataclass
class Output:
    prompt: list[int]
    limit: int
    rng: np.random.Generator | None
    tokens: list[int] = field(default_factory=list)  # without the one that ends it
    log_probability: float = 0.0
    ended: bool = False
    put_off: bool = False  # to be written afresh

    @property
    def is_open(self) -> bool:
        return not self.ended and len(self.tokens) < self.limit

    def add(self, token: int, log_probability: float, end: int) -> None:
        self.log_probability += log_probability
        self.ended = token == end
        if not self.ended:
            self.tokens.append(token)


def put_off(outputs: Any) -> Rows:
    return np.flatnonzero([output.put_off for output in outputs])


def best(scores: Floats, count: int) -> tuple[Rows, Floats]:
    """Each row's highest, in order. They lie in the groups with the highest maxima, and finding
    those takes one fast pass."""
    rows, size = scores.shape
    stride, places = size // _GROUP, np.broadcast_to(np.arange(size), scores.shape)
    if stride > count:
        tops = scores[:, : stride * _GROUP].reshape(rows, _GROUP, stride).max(axis=1)
        groups = np.argpartition(tops, -count, axis=1)[:, -count:, None]
        members = (groups + stride * np.arange(_GROUP)).reshape(rows, -1)
        places = np.hstack([members, places[:, stride * _GROUP :]])
    each = np.arange(rows)[:, None]
    values = scores[each, places]
    order = np.argpartition(values, -min(count, size), axis=1)[:, -count:]
    order = order[each, np.argsort(-values[each, order], axis=1, kind="stable")]
    return places[each, order], values[each, order]


class Searcher:
    """A `Runner` that gives an `Output` for each window, so that one batcher serves all models."""

    def __init__(self, decoder: Decoder, rules: Generation, puts_off: bool = False) -> None:
        self.decoder, self._rules, self._search = decoder, rules, rules.search
        self._beams, self.weight_bytes = rules.search.beams or 1, decoder.weight_bytes
        self.token_budget = 16 * decoder.most_rows // min(self._beams, 2)
        self.workers = 1 if rules.search.temperature else decoder.workers
        self._asked: Counter[int] = Counter()
        self._puts_off = puts_off

    def at_first(self, prompts: Windows) -> "Searcher":
        """A step for a few rows costs nearly as much as one for many. So the rows of many batches
        that run on, as when a model repeats itself, are better put off and written together."""
        many = len(prompts.lengths) > self.workers * self.decoder.most_rows // 2
        repeatable = self.decoder.spec.decoder and not self._search.temperature
        return self._hasty if many and repeatable else self

    @cached_property
    def _hasty(self) -> "Searcher":
        return Searcher(self.decoder, self._rules, puts_off=True)

    def __call__(
        self, batch: Windows, alone: bool = True, between_steps: Callable[[], None] = lambda: None
    ) -> Any:
        outputs = [self.begin(prompt) for prompt in batch.rows()]
        longest = max(len(output.prompt) + output.limit // 2 for output in outputs)
        size = max(rows_at_once(self.decoder, longest) // self._beams, 1)
        for part in np.array_split(np.array(outputs, object), -(-len(outputs) // size)):
            usual = 4 + 3 * max(len(output.prompt) for output in part) // 2
            for step, _ in enumerate(self.write(part.tolist(), alone)):
                between_steps()
                if self._puts_off and usual <= step < part[0].limit // 2:
                    left = [output for output in part if output.is_open]
                    if len(left) <= _STRAGGLING * len(part):
                        for output in left:
                            output.put_off = True
                        break
        return np.array(outputs, object)

    def begin(self, prompt: list[int]) -> Output:
        search, decoder, rng = self._search, self.decoder.spec.decoder, None
        limit = search.max_new_tokens or max(
            self._rules.usual_tokens, 2 * len(prompt) * bool(decoder)
        )
        if search.temperature:  # a prompt that is given again gets another draw
            self._asked[key := hash(tuple(prompt))] += 1
            seed = None if search.seed is None else [search.seed, self._asked[key], *prompt]
            rng = np.random.default_rng(seed)
        return Output(prompt, min(limit, decoder.max_length) if decoder else limit, rng)

    def write(self, outputs: list[Output], alone: bool = True) -> Iterator[None]:
        """Yields whenever the outputs may have grown. A causal model whose context is full goes
        on from the later half of it."""
        spec = self.decoder.spec
        while outputs := [output for output in outputs if output.is_open]:
            prompts, room = [o.prompt + o.tokens for o in outputs], spec.writer.max_length
            left = np.array([o.limit - len(o.tokens) for o in outputs])
            if spec.decoder is None:
                prompts = [p if len(p) <= room else p[-(room // 2) :] for p in prompts]
                left = np.minimum(left, [room + 1 - len(prompt) for prompt in prompts])
            steps = Steps(self.decoder, self._rules, prompts, alone)
            yield from (self._with_beams if self._beams > 1 else self._singly)(steps, outputs, left)

    def _restrict(self, logs: Floats, row: int, output: Output, more: list[int]) -> None:
        """`more` is what a beam has added to the output."""
        rules, search, written = self._rules, self._search, len(output.tokens) + len(more)
        if written == 0 and rules.first is not None:
            logs[row] = -np.inf
            logs[row, rules.first] = 0
        if written < (search.min_new_tokens or 0):
            logs[row, rules.end] = -np.inf
        if size := search.no_repeat:
            before = [rules.start] if self.decoder.spec.decoder else output.prompt
            seen = before + output.tokens + more
            tail = seen[len(seen) - size + 1 :]
            ends = range(size - 1, len(seen))
            logs[row, [seen[n] for n in ends if seen[n - size + 1 : n] == tail]] = -np.inf

    def _scores(self, steps: Steps, outputs: list[Output], added: Rows | None = None) -> Floats:
        logs, search = steps.next(), self._search
        if np.isnan(logs[:, 0]).any():
            raise InputError(
                "The model gave a score that is not a number: its weights are damaged."
            )
        if self._rules.banned:
            logs[:, list(self._rules.banned)] = -np.inf
        if search.no_repeat or search.min_new_tokens or self._rules.first is not None:
            for row in range(len(logs)):
                more = [] if added is None else added[row].tolist()
                self._restrict(logs, row, outputs[row * len(outputs) // len(logs)], more)
        return logs

    def _drawn(self, logs: Floats, rng: np.random.Generator) -> int:
        search = self._search
        weights = np.exp((logs - logs.max()) / max(search.temperature or 1, 1e-6))
        if search.top_k or search.top_p:
            falling = np.sort(weights)[::-1][: search.top_k]
            total = falling.cumsum(dtype=np.float64)
            last = np.searchsorted(total, (search.top_p or 1) * total[-1])
            weights[weights < falling[last]] = 0
        total = weights.cumsum(dtype=np.float64)
        return int(np.searchsorted(total, rng.random() * total[-1], "right"))

    def _singly(self, steps: Steps, outputs: list[Output], left: Rows) -> Iterator[None]:
        while True:
            logs, left = self._scores(steps, outputs), left - 1
            tokens = logs.argmax(axis=1)
            for row, output in enumerate(outputs):
                if output.rng is not None:
                    tokens[row] = self._drawn(logs[row], output.rng)
                output.add(int(tokens[row]), float(logs[row, tokens[row]]), self._rules.end)
            live = (tokens != self._rules.end) & (left > 0)
            yield
            if not live.any():
                return
            if (kept := _staying(live)) is None:
                steps.follow(tokens[:, None])
            else:
                steps.follow(tokens[kept, None], kept[:, None], kept)
                outputs, left = [outputs[n] for n in kept], left[kept]

    def _with_beams(self, steps: Steps, outputs: list[Output], left: Rows) -> Iterator[None]:
        """As in transformers: an output is ranked by its log-probability over length ** penalty."""
        beams, end, penalty = self._beams, self._rules.end, self._search.length_penalty
        sums = np.zeros((len(outputs), 1), np.float32)  # of each source's beams
        added = np.empty((len(outputs), 0), np.int64)  # the tokens of each beam
        ranks = np.full((len(outputs), beams), -np.inf)  # of those that have ended, best first
        winners: dict[int, tuple[list[int], float]] = {}
        while True:
            tokens, logs = best(self._scores(steps, outputs, added), 2 * beams)
            count, each, left = len(outputs), np.arange(len(outputs))[:, None], left - 1
            totals = (sums.reshape(-1, 1) + logs).reshape(count, -1)
            chosen = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * beams]
            parents = each * sums.shape[1] + chosen // logs.shape[1]
            tokens, totals = tokens.reshape(count, -1)[each, chosen], totals[each, chosen]
            length = (added.shape[1] + 1) ** (1.0 if penalty is None else penalty)
            ending = ((tokens == end) | (left == 0)[:, None])[:, :beams]
            ranked = np.where(ending, totals[:, :beams] / length, -np.inf)
            for n in np.flatnonzero(ranked.max(axis=1) > ranks[:, 0]):
                at = ranked[n].argmax()
                whole = [*added[parents[n, at]].tolist(), int(tokens[n, at])]
                winners[id(outputs[n])] = whole, float(totals[n, at])
            ranks = -np.sort(-np.hstack([ranks, ranked]), axis=1)[:, :beams]
            going = np.argsort(tokens == end, axis=1, kind="stable")[:, :beams]
            going = going[each, parents[each, going].argsort(axis=1, kind="stable")]  # fewer move
            tokens, parents, sums = tokens[each, going], parents[each, going], totals[each, going]
            hope = -np.inf if self._rules.stops_early else sums.max(axis=1) / length
            done = (left == 0) | (np.isfinite(ranks[:, -1]) & (hope <= ranks[:, -1]))
            for output in (outputs[n] for n in np.flatnonzero(done)):
                whole, total = winners.get(id(output), ([end], -np.inf))
                for token in whole:
                    output.add(token, total / len(whole), end)
            yield
            if done.all():
                return
            if (kept := _staying(~done)) is not None:
                outputs, left, ranks = [outputs[n] for n in kept], left[kept], ranks[kept]
                tokens, parents, sums = tokens[kept], parents[kept], sums[kept]
            steps.follow(tokens, parents, kept)
            added = np.hstack([added[parents.ravel()], tokens.reshape(-1, 1)])


def _staying(live: Any) -> Rows | None:
    """The last rows fill the gaps, so that few move in the cache. None while all stay."""
    if (count := int(live.sum())) == len(live):
        return None
    kept = np.arange(count)
    kept[~live[:count]] = count + np.flatnonzero(live[count:])
    return kept
