"""The routes of models that write text."""

from dataclasses import fields
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from headwise.runtime.codecs import Prediction
from headwise.serving.gate import Many, read_body
from headwise.serving.models import WRITING, Served
from headwise.serving.refusal import json_response
from headwise.spec.search import Search


class _Parameters(BaseModel, extra="forbid"):
    """Ours, which also go by their names in transformers."""

    prefix: str | None = Field(default=None, max_length=1000)
    max_new_tokens: int | None = None
    min_new_tokens: int | None = None
    beams: int | None = Field(default=None, validation_alias=AliasChoices("beams", "num_beams"))
    length_penalty: float | None = None
    no_repeat: int | None = Field(
        default=None, validation_alias=AliasChoices("no_repeat", "no_repeat_ngram_size")
    )
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    do_sample: bool | None = None
    # Clients send these unasked, and at these values they change nothing.
    details: Literal[False] | None = None
    return_full_text: Literal[False] | None = None
    stop: tuple[()] | None = None

    generate_parameters: "_Parameters | None" = None  # where the hub's client puts them

    def search(self) -> dict[str, Any]:
        options = self.model_dump(
            include={field.name for field in fields(Search)}, exclude_none=True
        )
        options |= self.generate_parameters.search() if self.generate_parameters else {}
        if self.do_sample is not None and self.temperature is None:
            options["temperature"] = float(self.do_sample)
        return options


class _Generate(BaseModel):
    inputs: str | Many[str]
    parameters: _Parameters | None = None
    stream: Literal[False] | None = None


async def written(request: Request, served: Served) -> tuple[list[Prediction], bool]:
    """And whether a list was asked for."""
    body = await read_body(request, _Generate, '{"inputs": a text or a list, "parameters": {...}}')
    texts = [body.inputs] if isinstance(body.inputs, str) else body.inputs
    options = (body.parameters or _Parameters()).search()
    results = await request.app.state.service.write(request, served, texts, options)
    return results, isinstance(body.inputs, list)


async def generate(request: Request) -> Response:
    """Text Generation Inference's."""
    results, batch = await written(request, request.app.state.service.pick(request, WRITING))
    rows = [{"generated_text": r["prediction"], "complete": r["complete"]} for r in results]
    return json_response(rows if batch else rows[0])


async def inference(request: Request, served: Served) -> Response:
    """Each of the hub client's methods looks for the text under a key of its own."""
    keys = ["generated_text", *("translation_text", "summary_text") * (served.task == "translate")]
    results, _ = await written(request, served)
    return json_response([dict.fromkeys(keys, result["prediction"]) for result in results])
