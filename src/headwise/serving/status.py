"""The routes that tell how the server is doing, and its page."""

import secrets
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import prometheus_client as prometheus
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from headwise.serving.models import WRITING, Served
from headwise.serving.refusal import Refusal, json_response
from headwise.serving.service import Service


def _described(served: Served) -> dict[str, Any]:
    card = served.model.card
    return {
        "name": served.name,
        "version": served.version,
        "task": served.task,
        "labels": served.model.labels,
        "text": card.columns.text if card.columns else ["text"],
        "images": served.model.reads_images,
        "drift": {"state": served.drift.state, "levels": served.drift.levels},
        "canary": served.canary or None,
        "refused_replacement": served.refused_replacement,
    }


async def health(request: Request) -> Response:
    if not request.app.state.service.batcher.healthy:
        raise Refusal(503, "The model's worker has stopped or is stuck.")
    return json_response({"status": "ok"})


async def info(request: Request) -> Response:
    """Text Embeddings Inference's keys for one model, and ours for all."""
    service: Service = request.app.state.service
    served = service.pick(request, [served.task for served in service.models.served.values()])
    model, settings = served.model, service.settings
    labels = [] if model.card.generation else served.predictor.codec.outputs
    kind: dict[str, Any] = {
        "reranker" if served.task == "regress" else "classifier": {
            "id2label": dict(enumerate(labels)),
            "label2id": {label: n for n, label in enumerate(labels)},
        }
    }
    if served.task in ("embed", *WRITING):
        kind = {"embedding" if served.task == "embed" else "generator": {}}
    return json_response(
        {
            "model_id": served.name,
            "model_sha": served.version,
            "model_type": kind,
            "max_concurrent_requests": settings.max_queue,
            "max_input_length": settings.max_text,
            "max_batch_tokens": model.runner.token_budget,
            "max_client_batch_size": settings.max_batch,
            "auto_truncate": model.tokenizer.framing.truncate,
            "version": version("headwise"),
            "models": [_described(served) for served in service.models.served.values()],
            "last_minute": service.metrics.recent(),
        }
    )


async def models(request: Request) -> Response:
    """OpenAI's list."""
    same = {"object": "model", "created": 0, "owned_by": "headwise"}
    names = request.app.state.service.models.served
    return json_response({"object": "list", "data": [{"id": name, **same} for name in names]})


async def metrics(request: Request) -> Response:
    text = prometheus.generate_latest(request.app.state.service.metrics.registry)
    return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)


async def page(request: Request) -> Response:
    nonce, html = secrets.token_hex(16), files(__package__).joinpath("page.html").read_text("utf-8")
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return HTMLResponse(html.replace("{nonce}", nonce), headers={"content-security-policy": policy})
