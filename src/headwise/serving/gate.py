"""What every request passes first: the key, the host, the queue and the size of its body."""

import asyncio
import hmac
import ipaddress
import time
from contextlib import suppress
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headwise.serving.refusal import Refusal
from headwise.serving.service import GONE, Service

Body = TypeVar("Body", bound=BaseModel)
_OPEN = {("GET", "/"), ("GET", "/health"), ("HEAD", "/health")}  # they tell nothing of the model
_TEXTS = ("inputs", "input", "query", "texts")
_BODY_SECONDS, _LINGER_SECONDS = 20, 2
_UPLOADS_QUEUED = 16
Item = TypeVar("Item")
Many = Annotated[list[Item], Field(fail_fast=True)]  # or many wrong items make a huge error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    def __init__(self, app: ASGIApp, service: Service, key: str | None) -> None:
        self._app, self._service = app, service
        self._key = None if key is None else key.encode()

    def _check(self, scope: Scope) -> None:
        headers, settings = Headers(scope=scope), self._service.settings
        if self._key is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.encode("latin-1"), self._key)
            if (
                not (right and scheme.lower() == "bearer")
                and (scope["method"], scope["path"]) not in _OPEN
            ):
                raise Refusal(401, "Send the API key as 'Authorization: Bearer KEY'.")
        elif not settings.no_key:
            # Otherwise a web page could reach this server by pointing its own name at it.
            host = headers.get("host", "localhost")
            if not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
                raise Refusal(403, "Under another host name, the server needs a key or --no-key.")
        if int(headers.get("content-length", 0)) > (most := self._service.largest_body):
            raise Refusal(413, f"The body has more than {most:,} bytes.")
        if scope["method"] == "POST" and self._service.requests >= settings.max_queue:
            raise Refusal(429, "The queue is full.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        service, began, status, counted = self._service, time.perf_counter(), 500, 0

        unread = scope["method"] == "POST"

        async def noting_the_end() -> Message:
            nonlocal unread
            unread = (message := await receive()).get("more_body", False)
            return message

        async def with_version(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if served := scope.get("served"):
                    named = ((b"x-model", quote(served.name)), (b"x-model-version", served.version))
                    message["headers"] += [(name, value.encode()) for name, value in named]
            elif unread:
                # Closed at once, the connection would break before its client reads the refusal.
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        while unread:
                            await noting_the_end()
                message = {"type": "http.response.body"}
            await send(message)

        try:
            self._check(scope)
            counted = int(scope["method"] == "POST")
            service.requests += counted
            await self._app(scope, noting_the_end, with_version)
        except Refusal as refusal:
            await refusal.response(scope["path"])(scope, receive, with_version)
        finally:
            service.requests -= counted
            service.uploaded -= scope.get("uploaded", 0)
            if scope["method"] == "POST":
                served, route = scope.get("served"), getattr(scope.get("endpoint"), "__name__", "")
                model = (served.name, served.version) if served else ("", "")
                service.metrics.note_request(model, route, status, time.perf_counter() - began)


async def read_body(request: Request, shape: type[Body], expected: str) -> Body:
    """`expected` tells a caller what the route takes."""
    most = request.app.state.service.settings.max_body
    return parsed(await read_bytes(request, most), shape, expected)


async def read_bytes(request: Request, most: int) -> bytes:
    service, body = request.app.state.service, bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise Refusal(413, f"The body has more than {most:,} bytes.")
                if len(body) > service.settings.max_body:  # smaller ones are bounded by the queue
                    service.uploaded += len(chunk)
                    request.scope["uploaded"] = request.scope.get("uploaded", 0) + len(chunk)
                    if service.uploaded > _UPLOADS_QUEUED * most:
                        raise Refusal(429, "The queue is full of large images.")
    except TimeoutError:
        raise Refusal(408, f"The body took more than {_BODY_SECONDS} seconds.") from None
    except ClientDisconnect:
        raise Refusal(GONE, "The caller has gone.") from None
    return bytes(body)


def parsed(body: bytes, shape: type[Body], expected: str) -> Body:
    try:
        return shape.model_validate_json(body, strict=True)
    except ValidationError as error:
        first: Any = error.errors(include_input=False)[0]
        if first["type"] == "json_invalid":
            hint = " An image needs its Content-Type." * body.startswith((b"\xff\xd8", b"\x89PNG"))
            raise Refusal(400, f"{first['msg']}.{hint}") from None
        if first["loc"] and first["loc"][0] not in _TEXTS:
            raise Refusal(422, f"{'.'.join(map(str, first['loc']))!r}: {first['msg']}.") from None
        where = f"{first['loc'][0]!r} is missing or wrong" if first["loc"] else "It is no object"
        raise Refusal(422, f"{where}. This route takes {expected}.") from None
