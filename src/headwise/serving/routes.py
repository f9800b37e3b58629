"""The routes that answer, each in the shapes that its clients already speak."""

import base64
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, PositiveInt
from starlette.requests import Request
from starlette.responses import Response

from headwise.data.texts import from_words, pair
from headwise.errors import listing
from headwise.metrics.calibration import Floats
from headwise.serving import writing
from headwise.serving.gate import Many, read_body
from headwise.serving.models import WRITING, Served
from headwise.serving.refusal import Refusal, json_response
from headwise.serving.service import Answers, Service
from headwise.serving.uploads import read_images

_SCORING = ("classify", "multilabel", "regress")
_PREDICTING = (*_SCORING, "tag")
_EMBEDDING = ("embed", *_SCORING)


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _text(parts: Sequence[str], most: int = 2) -> str:
    if not 1 <= len(parts) <= most:
        raise Refusal(422, f"An input has {len(parts)} texts. A batch is a list of lists.")
    return parts[0] if len(parts) == 1 else pair(*parts)


def _label_scores(served: Served, answers: Answers, raw: bool) -> list[list[dict[str, Any]]]:
    """Highest first."""
    rows: list[Any] = [row["scores"] or {"value": row["prediction"]} for row in answers.results]
    if raw:
        named = (
            zip(served.predictor.codec.outputs, row, strict=True) for row in answers.logits.tolist()
        )
        rows = [dict(sorted(row, key=lambda entry: -entry[1])) for row in named]
    return [[{"label": str(k), "score": score} for k, score in row.items()] for row in rows]


async def _on_images(request: Request, served: Served) -> Response:
    """For one image, a flat list, as `InferenceClient.image_classification` expects."""
    images, batch, top_k = await read_images(request, served)
    answers = await _service(request).answer(request, served, images)
    scores = [row[:top_k] for row in _label_scores(served, answers, False)]
    return json_response(scores if batch else scores[0])


async def _vectors(
    request: Request, served: Served, texts: str | list[str], normalize: bool, size: int | None
) -> tuple[Floats, int]:
    """And how many tokens were read."""
    given = [texts] if isinstance(texts, str) else texts
    answers = await _service(request).answer(request, served, given, predict=False)
    assert answers.vectors is not None
    if size and size > answers.vectors.shape[1]:
        raise Refusal(422, f"The model's vectors have {answers.vectors.shape[1]} dimensions.")
    vectors = answers.vectors[:, :size]
    if normalize:
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return vectors, answers.tokens


class _Predict(BaseModel):
    inputs: str | Many[str] | Many[Many[str]]
    raw_scores: bool = False


async def predict(request: Request) -> Response:
    """Text Embeddings Inference's: a list of two strings is one pair."""
    served = _service(request).pick(request, _SCORING)
    if served.model.reads_images:
        return await _on_images(request, served)
    body = await read_body(request, _Predict, '{"inputs": a text, a pair, or a list of lists}')
    inputs: Any = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    batch = not inputs or isinstance(inputs[0], list)
    texts = [_text(parts) for parts in (inputs if batch else [inputs])]
    answers = await _service(request).answer(request, served, texts)
    scores = _label_scores(served, answers, body.raw_scores)
    return json_response(scores if batch else scores[0])


class _Embed(BaseModel):
    inputs: str | Many[str]
    normalize: bool = True
    dimensions: PositiveInt | None = None


async def embed(request: Request) -> Response:
    served = _service(request).pick(request, _EMBEDDING)
    if served.model.reads_images:
        images = (await read_images(request, served))[0]
        return json_response((await _vectors(request, served, images, True, None))[0].tolist())
    body = await read_body(request, _Embed, '{"inputs": a text or a list of texts}')
    vectors, _ = await _vectors(request, served, body.inputs, body.normalize, body.dimensions)
    return json_response(vectors.tolist())


class _Rerank(BaseModel):
    query: str
    texts: Many[str]
    raw_scores: bool = False
    return_text: bool = False


async def rerank(request: Request) -> Response:
    service = _service(request)
    served = service.pick(request, ["regress"])
    body = await read_body(request, _Rerank, '{"query": a text, "texts": a list of texts}')
    card, settings = served.predictor.card, service.settings
    if card.columns and not served.reads_pairs:
        raise Refusal(424, "This model scores single texts, and reranking needs one of pairs.")
    if len(body.query) * len(body.texts) > settings.max_body:  # before the query is copied
        raise Refusal(413, f"The pairs have more than {settings.max_body:,} characters.")
    answers = await service.answer(request, served, [pair(body.query, t) for t in body.texts])
    scores = answers.logits[:, 0].astype(np.float64)
    if not body.raw_scores:  # a cross-encoder from the hub gives logits, and ours its labels' units
        values = np.array([row["prediction"] for row in answers.results])
        scores = values if card.scale else np.exp(-np.logaddexp(0, -scores))
    ranked = [
        {"index": n, "score": scores[n]} | ({"text": body.texts[n]} if body.return_text else {})
        for n in np.argsort(-scores, kind="stable").tolist()
    ]
    return json_response(ranked)


class _TextPair(BaseModel):
    text: str
    text_pair: str


class _Parameters(BaseModel, extra="forbid"):  # an unknown one would ask for another answer
    top_k: PositiveInt | None = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None
    normalize: bool | None = None
    dimensions: PositiveInt | None = None
    aggregation_strategy: Literal["simple", "first", "average", "max"] | None = None
    ignore_labels: Many[str] = []
    truncate: bool | None = None  # accepted, but the model decides how much it reads
    truncation: bool | None = None


class _Inference(BaseModel):
    inputs: str | _TextPair | Many[str | _TextPair]
    parameters: _Parameters | None = None


async def inference(request: Request) -> Response:
    """As `huggingface_hub.InferenceClient` expects: scores are nested even for one text."""
    served = _service(request).pick(request, [*_PREDICTING, "embed", *WRITING])
    if served.task in WRITING:
        return await writing.inference(request, served)
    if served.model.reads_images:
        return await (embed(request) if served.task == "embed" else _on_images(request, served))
    body = await read_body(request, _Inference, '{"inputs": a text or a list of texts}')
    batch, options = isinstance(body.inputs, list), body.parameters or _Parameters()
    inputs: Any = body.inputs if batch else [body.inputs]
    texts = [t if isinstance(t, str) else pair(t.text, t.text_pair) for t in inputs]
    if served.task == "embed":
        vectors, _ = await _vectors(
            request, served, texts, bool(options.normalize), options.dimensions
        )
        return json_response((vectors if batch else vectors[0]).tolist())
    own = {"classify": "softmax", "multilabel": "sigmoid"}.get(served.task, "none")
    if options.function_to_apply not in (None, "none", own):
        raise Refusal(422, f"function_to_apply may be {listing(dict.fromkeys([own, 'none']))}.")
    answers = await _service(request).answer(request, served, texts)
    if served.task == "tag":
        entities = [
            [
                _entity(span)
                for span in row["prediction"]
                if span["label"] not in options.ignore_labels
            ]
            for row in answers.results
        ]
        return json_response(entities if batch else entities[0])
    scores = _label_scores(served, answers, options.function_to_apply == "none" != own)
    return json_response([row[: options.top_k] for row in scores])


def _entity(span: dict[str, Any]) -> dict[str, Any]:
    theirs = {"entity_group": span["label"], "score": span["confidence"], "word": span["text"]}
    return theirs | {"start": span["start"], "end": span["end"]}


class _Embeddings(BaseModel):
    input: str | Many[str]
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None


async def embeddings(request: Request) -> Response:
    """OpenAI's. Its clients must name a model, so a lone one answers to any name."""
    service = _service(request)
    body = await read_body(request, _Embeddings, '{"input": a text or a list of texts}')
    name = body.model.rpartition("/")[2] if body.model and len(service.models.served) > 1 else None
    served = service.pick(request, _EMBEDDING, name)
    vectors, tokens = await _vectors(request, served, body.input, True, body.dimensions)
    rows = vectors.tolist()
    if body.encoding_format == "base64":
        rows = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in vectors]
    data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(rows)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return json_response({"object": "list", "data": data, "model": served.name, "usage": usage})


class _Own(BaseModel):
    inputs: str | Many[str | Many[str]]


class _Explained(_Own, extra="forbid"):  # options belong in the query
    pass


async def model_predict(request: Request) -> Response:
    """All that `headwise predict` gives. An inner list is a pair, or a tagger's words."""
    served = _service(request).pick(request, [*_PREDICTING, *WRITING])
    names = {"model": served.name, "version": served.version}
    if served.task in WRITING:
        return json_response(names | {"predictions": (await writing.written(request, served))[0]})
    results = (
        await _service(request).answer(request, served, await _rows(request, served))
    ).results
    return json_response(names | {"predictions": results})


async def _rows(request: Request, served: Served, shape: type[_Own] = _Own) -> list[str]:
    if served.model.reads_images:
        return (await read_images(request, served))[0]
    body = await read_body(request, shape, '{"inputs": a text, or a list of texts or of pairs}')
    columns = served.model.card.columns

    def joined(parts: list[str]) -> str:
        if served.task == "tag":
            return from_words(parts)
        if columns and len(parts) != len(columns.text):
            raise Refusal(422, f"This model reads {listing(columns.text)} in each input.")
        return _text(parts, len(columns.text) if columns else 2)

    inputs = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    return [item if isinstance(item, str) else joined(item) for item in inputs]


async def explain(request: Request) -> Response:
    """Its options are in the query, since the body may be an image."""
    service = _service(request)
    served = service.pick(request, [*_PREDICTING, "translate"])
    options = dict(request.query_params)
    if unknown := options.keys() - {"method", "target", "against"}:
        raise Refusal(422, f"The options are method, target and against, not {listing(unknown)}.")
    found = await service.explain(served, await _rows(request, served, _Explained), options)
    return json_response({"model": served.name, "version": served.version, "explanations": found})


# Each also stands under /models/{name}, for clients that take only an address.
SHARED = {
    "/": inference,
    "/predict": predict,
    "/embed": embed,
    "/rerank": rerank,
    "/explain": explain,
    "/generate": writing.generate,
    "/v1/embeddings": embeddings,
}
