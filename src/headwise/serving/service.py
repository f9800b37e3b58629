"""From a request's texts to a model's answers, whatever the route."""

import asyncio
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import Request

from headwise.data.texts import Pair
from headwise.data.tokens import Tokens
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime.codecs import Prediction
from headwise.serving.batching import Batcher
from headwise.serving.metrics import Metrics
from headwise.serving.models import Models, Served
from headwise.serving.refusal import Refusal
from headwise.spec.serving import ServerSettings

Result = TypeVar("Result")
GONE = 499
_SHORT = 2000  # characters; more would hold up the event loop
_BODIES_QUEUED = 2


@dataclass(frozen=True)
class Answers:
    results: list[Prediction]  # none from a model without a head
    logits: Floats
    vectors: Floats | None
    tokens: int


class Service:
    def __init__(self, models: Models, settings: ServerSettings) -> None:
        self.models, self.settings = models, settings
        self.requests = self._characters = 0  # under way
        self.metrics = Metrics(models, lambda: self.requests)
        workers = max(served.predictor.runner.workers for served in models.served.values())
        self.batcher = Batcher(workers, self.metrics.batch_size.observe)

    def pick(self, request: Request, tasks: Sequence[str], name: str | None = None) -> Served:
        served = self.models.pick(request.path_params.get("name", name), tasks)
        request.scope["served"] = served
        return served

    async def answer(
        self, request: Request, served: Served, texts: list[str], predict: bool = True
    ) -> Answers:
        model, size = served.predictor, self._size(served, texts)

        async def work(step: Callable[[], Result]) -> Result:
            return step() if size <= _SHORT and len(texts) < 16 else await asyncio.to_thread(step)

        with self._admitted(size):
            tokens = await work(lambda: model.tokenizer.encode(texts))
            running = asyncio.wrap_future(self.batcher.submit(model.runner, tokens))
            gone = asyncio.ensure_future(request.receive())  # after the body, only that can come
            either: list[asyncio.Future[Any]] = [running, gone]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                gone.cancel()
                dropped = running.cancel()
            if dropped:
                raise Refusal(GONE, "The caller has gone.")
            outputs = running.result()
            return await work(lambda: self._finish(served, texts, tokens, outputs, predict))

    def _size(self, served: Served, texts: list[str]) -> int:
        settings, sizes = self.settings, [len(text) for text in texts]
        if not texts:
            raise Refusal(422, "There are no texts.")
        if len(texts) > settings.max_batch:
            raise Refusal(413, f"{len(texts):,} texts are more than {settings.max_batch:,}.")
        if max(sizes) > settings.max_text:
            raise Refusal(413, f"A text has more than {settings.max_text:,} characters.")
        if sum(sizes) > settings.max_body:  # a query is repeated beside each text
            raise Refusal(413, f"The texts have more than {settings.max_body:,} characters.")
        if served.reads_pairs and not all(isinstance(text, Pair) for text in texts):
            raise Refusal(422, "This model reads pairs of texts.")
        if served.task == "tag" and any(isinstance(text, Pair) for text in texts):
            raise Refusal(422, "A tagger reads single texts.")
        return sum(sizes)

    @contextmanager
    def _admitted(self, size: int) -> Iterator[None]:
        """Long texts cannot fill the queue for short ones."""
        if size > _SHORT and self._characters + size > _BODIES_QUEUED * self.settings.max_body:
            raise Refusal(429, "The queue is full of long texts.")
        self._characters += size
        try:
            yield
        finally:
            self._characters -= size

    def _finish(
        self, served: Served, texts: list[str], tokens: Tokens, outputs: Floats, predict: bool
    ) -> Answers:
        model, labels = served.predictor, (served.name, served.version)
        try:
            reading = model.read(outputs, tokens)
        except InputError as error:
            raise Refusal(500, str(error)) from None
        vectors, results = model.vectors(outputs, tokens), []
        self.metrics.texts.labels(*labels).inc(len(texts))
        if predict:
            results = model.results(reading, texts)
            for result in results:
                if result["abstain"]:
                    self.metrics.abstentions.labels(*labels, result["abstain_reason"]).inc()
            if model.card.reference:
                answers = model.codec.answers(reading.logits, texts)
                served.drift.note(texts, answers, [row["confidence"] for row in results], vectors)
        for n, text in enumerate(texts if self.settings.log_texts else ()):
            if random.random() < self.settings.log_texts:
                answer = {"prediction": results[n]["prediction"]} if results else {}
                line = {"model": served.name, "version": served.version, "text": text, **answer}
                print(json.dumps(line), file=sys.stderr, flush=True)
        return Answers(results, reading.logits, vectors, len(tokens.ids))
