"""From a request's texts to a model's answers, whatever the route."""

import asyncio
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.requests import Request

from headwise import console
from headwise.data.pictures import are_pictures, sizes_of
from headwise.data.texts import Pair
from headwise.data.tokens import Tokens, Windows
from headwise.errors import InputError
from headwise.metrics.calibration import Floats
from headwise.runtime.codecs import Prediction
from headwise.runtime.embedding import text_vectors
from headwise.runtime.model import Given
from headwise.runtime.running import Runner
from headwise.runtime.searching import put_off
from headwise.serving.batching import Batcher
from headwise.serving.metrics import Metrics
from headwise.serving.models import Models, Served
from headwise.serving.refusal import Refusal
from headwise.spec.serving import ServerSettings

Result = TypeVar("Result")
GONE = 499
_SHORT = 2000  # characters; more would hold up the event loop
_BODIES_QUEUED = 2
_MOST_BEAMS, _PIECES_PER_TEXT = 8, 8
_MOST_EXPLAINED, _EXPLAINED_CHARACTERS, _EXPLANATIONS_QUEUED = 16, 10_000, 8


@dataclass(frozen=True)
class Answers:
    results: list[Prediction]  # none from a model without a head
    logits: Floats
    vectors: Floats | None
    tokens: int


async def _work(texts: list[str], step: Callable[[], Result]) -> Result:
    brief = len(texts) < 16 and sum(map(len, texts)) <= _SHORT
    return step() if brief else await asyncio.to_thread(step)


class Service:
    def __init__(self, models: Models, settings: ServerSettings) -> None:
        self.models, self.settings = models, settings
        self.requests = self._characters = self.uploaded = 0  # under way
        images = any(served.model.reads_images for served in models.served.values())
        self.largest_body = max(settings.max_body, settings.max_upload * images)
        self._explainer, self._explaining = ThreadPoolExecutor(1, "explainer"), 0
        self.metrics = Metrics(models, lambda: self.requests)
        workers = max(served.model.runner.workers for served in models.served.values())
        self.batcher = Batcher(workers, self.metrics.batch_size.observe)

    def pick(self, request: Request, tasks: Sequence[str], name: str | None = None) -> Served:
        uploads = request.headers.get("content-type", "").startswith(("image/", "multipart/"))
        name, tower = request.path_params.get("name", name), request.query_params.get("tower")
        served = self.models.pick(name, tasks, uploads, tower)
        request.scope["served"] = served
        return served

    async def answer(
        self, request: Request, served: Served, texts: list[str], predict: bool = True
    ) -> Answers:
        model, size = served.predictor, self._size(served, texts)

        with self._admitted(size):
            tokens = await _work(texts, lambda: model.tokenizer.encode(texts))
            outputs = await self._run(request, model.runner, tokens)
            return await _work(texts, lambda: self._finish(served, texts, tokens, outputs, predict))

    async def write(
        self, request: Request, served: Served, texts: list[str], options: dict[str, Any]
    ) -> list[Prediction]:
        """`options` are fields of `Search`."""
        most, size = self.settings.max_new_tokens, self._size(served, texts)
        if (options.get("max_new_tokens") or 0) > most or (options.get("beams") or 0) > _MOST_BEAMS:
            raise Refusal(422, f"The limits are {most:,} new tokens and {_MOST_BEAMS} beams.")
        with self._admitted(size):
            try:
                writer = served.writer(options)
                given = await _work(texts, lambda: writer.encode(texts))
            except InputError as error:
                raise Refusal(422, str(error)) from None
            if len(given.lengths) > (pieces := _PIECES_PER_TEXT * self.settings.max_batch):
                raise Refusal(413, f"The texts have more than {pieces:,} sentences.")
            first = writer.runner.at_first(given)
            found: Any = await self._run(request, first, given) if len(given.lengths) else []
            if len(late := put_off(found)):
                found[late] = await self._run(request, writer.runner, given.windows(late))
            results = await _work(texts, lambda: writer.results(given, found))
        self._note(served, texts, results)
        return results

    async def explain(self, served: Served, texts: list[str], options: dict[str, str]) -> list[Any]:
        """One at a time, since each is worth many predictions."""
        self._size(served, texts)
        if len(texts) > _MOST_EXPLAINED or sizes_of(texts).sum() > _EXPLAINED_CHARACTERS:
            raise Refusal(
                413,
                f"A request explains up to {_MOST_EXPLAINED} inputs, with "
                f"{_EXPLAINED_CHARACTERS:,} characters in all.",
            )
        if self._explaining >= _EXPLANATIONS_QUEUED:
            raise Refusal(429, "The queue of explanations is full.")

        def work() -> list[Any]:
            with console.quietly(True):
                return served.model.explain(Given(texts), **options)

        self._explaining += 1
        try:
            return await asyncio.wrap_future(self._explainer.submit(work))
        except InputError as error:
            raise Refusal(422, str(error)) from None
        finally:
            self._explaining -= 1

    async def _run(self, request: Request, runner: Runner, tokens: Windows) -> Floats:
        running = asyncio.wrap_future(self.batcher.submit(runner, tokens))
        gone = asyncio.ensure_future(request.receive())  # after the body, only that can come
        either: list[asyncio.Future[Any]] = [running, gone]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            dropped = running.cancel()
        if dropped:
            raise Refusal(GONE, "The caller has gone.")
        return running.result()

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
        if served.model.reads_images != are_pictures(texts):
            raise Refusal(424, "This route takes text, and the model reads images.")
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
        model = served.predictor
        try:
            reading = model.read(outputs, tokens)
        except InputError as error:
            raise Refusal(500, str(error)) from None
        vectors, results = model.vectors(outputs, tokens), []
        if predict:
            results = model.results(reading, texts)
            if model.card.reference:
                answers = model.codec.answers(reading.logits, texts)
                served.drift.note(texts, answers, [row["confidence"] for row in results], vectors)
        elif vectors is not None:
            vectors = text_vectors(outputs[:, -vectors.shape[1] :], tokens)
        self._note(served, texts, results)
        return Answers(results, reading.logits, vectors, len(tokens.ids))

    def _note(self, served: Served, texts: list[str], results: list[Prediction]) -> None:
        labels = served.name, served.version
        self.metrics.texts.labels(*labels).inc(len(texts))
        for result in results:
            if result["abstain"]:
                self.metrics.abstentions.labels(*labels, result["abstain_reason"]).inc()
        for n, text in enumerate(texts if self.settings.log_texts else ()):
            if random.random() < self.settings.log_texts:
                answer = {"prediction": results[n]["prediction"]} if results else {}
                line = {"model": served.name, "version": served.version, "text": text, **answer}
                print(json.dumps(line), file=sys.stderr, flush=True)
