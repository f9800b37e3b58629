"""Images in a request: as its body, as files of a form, or in base64. Never a path or a URL."""

import asyncio
import base64
from collections.abc import AsyncGenerator

from pydantic import BaseModel, PositiveInt
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from headwise.data.pictures import Picture, decoders
from headwise.serving.gate import Many, parsed, read_bytes
from headwise.serving.models import Served
from headwise.serving.refusal import Refusal

_EXPECTED = 'an image, a form with files, or {"inputs": an image or a list, in base64}'


class _Parameters(BaseModel, extra="forbid"):
    top_k: PositiveInt | None = None


class _Encoded(BaseModel):
    inputs: str | Many[str]
    parameters: _Parameters | None = None


async def _form_files(request: Request, body: bytes, most: int) -> list[bytes]:
    async def whole() -> AsyncGenerator[bytes]:
        yield body

    try:
        form = await MultiPartParser(request.headers, whole(), max_files=most).parse()
    except (MultiPartException, ValueError) as error:
        raise Refusal(400, f"The form cannot be read: {error}") from None
    try:
        return [await v.read() for _, v in form.multi_items() if isinstance(v, UploadFile)]
    finally:
        await form.close()


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True)
    except ValueError:
        raise Refusal(422, f"An input is not base64. This model takes {_EXPECTED}.") from None


async def read_images(request: Request, served: Served) -> tuple[list[str], bool, int | None]:
    """And whether a list was asked for, and how many labels."""
    service, spec = request.app.state.service, served.model.tokenizer.image
    assert spec
    body, top_k = await read_bytes(request, service.settings.max_upload), None
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        files = await _form_files(request, body, service.settings.max_batch)
        batch = len(files) > 1
    elif body[:100].lstrip().startswith(b"{"):
        given = parsed(body, _Encoded, _EXPECTED)
        batch, top_k = isinstance(given.inputs, list), given.parameters and given.parameters.top_k
        inputs = given.inputs if isinstance(given.inputs, list) else [given.inputs]
        files = [_decoded(text) for text in inputs[: service.settings.max_batch + 1]]
    else:
        files, batch = [body], False
    if not 0 < len(files) <= service.settings.max_batch:
        most = service.settings.max_batch
        raise Refusal(413 if files else 422, f"A request has from 1 to {most:,} images.")
    pictures = [Picture.of(f"image {n}", file) for n, file in enumerate(files, 1)]
    for picture in pictures:  # in turn, so that one request does not take every decoder
        await asyncio.wrap_future(picture.prepare(spec))
        if picture.fault:
            raise Refusal(422, f"Cannot read {picture}: {picture.fault}.")
        if served.model.card.reference:
            await asyncio.wrap_future(decoders().submit(getattr, picture, "look"))
    return list(pictures), batch, top_k or None
