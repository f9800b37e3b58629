"""Puts the server together, and runs it until it is told to stop."""

import asyncio
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from headwise import console
from headwise.errors import InputError
from headwise.serving import routes, status
from headwise.serving.gate import Gate, is_loopback
from headwise.serving.models import Loader, Models
from headwise.serving.refusal import Refusal
from headwise.serving.service import Service
from headwise.spec.config import seconds
from headwise.spec.serving import KEY_VARIABLE, ServerSettings

_SECONDS_BETWEEN_LOOKS, _SECONDS_FOR_CLIENTS = 0.5, 5


async def _refused(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"{error.detail}.")
    response: Response = error.response(request.scope["path"])
    return response


def application(service: Service, key: str | None) -> Gate:
    app = Starlette()
    app.state.service, app.router.redirect_slashes = service, False
    for prefix in ("", "/models/{name}"):
        for path, endpoint in routes.SHARED.items():
            app.add_route(prefix + path, endpoint, ["POST"])
        app.add_route(prefix + "/info", status.info)
    app.add_route("/models/{name}", routes.inference, ["POST"])
    app.add_route("/v1/models/{name}/predict", routes.model_predict, ["POST"])
    app.add_route("/v1/models", status.models)
    app.add_route("/health", status.health)
    app.add_route("/metrics", status.metrics)
    app.add_route("/", status.page)
    for kind in (Refusal, HTTPException):
        app.add_exception_handler(kind, _refused)
    return Gate(app, service, key)


def _bound(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}."
        ) from None
    # asyncio turns Nagle's delay off only on a socket that names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, listener.detach())


def _repeat(step: Callable[[], None], stop: threading.Event) -> None:
    def loop() -> None:
        while not stop.wait(_SECONDS_BETWEEN_LOOKS):
            step()

    threading.Thread(target=loop, daemon=True).start()


class _Server(uvicorn.Server):
    """Stopping waits for the model's work, and only briefly for clients that have stalled."""

    def __init__(self, service: Service, key: str | None) -> None:
        app = application(service, key)
        super().__init__(uvicorn.Config(app, log_level="error", lifespan="off", ws="none"))
        self._batcher = service.batcher

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        console.say("Stopping, once the accepted requests are answered.")
        stopping, busy_at = asyncio.ensure_future(super().shutdown(sockets)), time.monotonic()
        while not (await asyncio.wait([stopping], timeout=0.1))[0] and not self.force_exit:
            if not self._batcher.idle and self._batcher.healthy:
                busy_at = time.monotonic()
            self.force_exit |= time.monotonic() - busy_at > _SECONDS_FOR_CLIENTS
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0.1)  # for their requests to notice


def serve(arguments: Sequence[str], load: Loader, settings: ServerSettings) -> None:
    key, every = (
        os.environ.get(KEY_VARIABLE) or None,
        seconds(settings.canary_every, "--canary-every"),
    )
    if not (key or settings.no_key or is_loopback(settings.host)):
        raise InputError(
            f"On {settings.host}, other machines can reach the model. Set {KEY_VARIABLE}, "
            "or add --no-key to answer anyone."
        )
    stop = threading.Event()
    with ExitStack() as stack:
        listener = stack.enter_context(_bound(settings))
        service = Service(Models(arguments, load), settings)
        stack.callback(service.batcher.stop)
        stack.callback(stop.set)
        _repeat(service.models.refresh, stop)
        if settings.canary is not None:
            from headwise.serving.canary import Canary  # scoring takes a second to import

            _repeat(Canary(service, Path(settings.canary), every).score_if_due, stop)
        server = _Server(service, key)
        if threading.current_thread() is threading.main_thread():
            # uvicorn finishes what it accepted, then raises the signal again.
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda *_: setattr(server, "should_exit", True))
                stack.callback(signal.signal, number, before)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        names = ", ".join(f"{s.name} ({s.version})" for s in service.models.served.values())
        console.say(f"Serving {names} at http://{host}:{listener.getsockname()[1]}")
        server.run([listener])
