"""A request that gets no answer, and why."""

from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

_KINDS = {401: "unauthorized", 404: "not_found", 424: "backend", 429: "overloaded"}
_KINDS |= {500: "backend", 503: "unhealthy"}


def json_response(content: Any, status: int = 200, **headers: str) -> Response:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    body = to_json(content)  # ten times as fast as json.dumps on vectors
    return Response(body, status, named | {"x-content-type-options": "nosniff"}, "application/json")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message.encode(errors="replace").decode())
        self.status = status

    def response(self, path: str) -> Response:
        """In the shape that the route's clients read."""
        kind = _KINDS.get(self.status, "validation")
        body: dict[str, Any] = {"error": str(self), "error_type": kind}
        if path.endswith("/v1/embeddings"):
            body = {"error": {"message": str(self), "type": kind, "code": self.status}}
        extra = {401: {"www_authenticate": "Bearer"}, 429: {"retry_after": "1"}}
        unread = {"connection": "close"} if self.status in (408, 413) else {}
        return json_response(body, self.status, **extra.get(self.status, {}), **unread)
