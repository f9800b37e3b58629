"""A model as other programs take it: padded batches in, calibrated outputs out."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headwise.data.tokenizing import TOKENIZER, Tokenizer
from headwise.exporting.tracing import Inputs, write_onnx, write_pt2
from headwise.hub.vision import PREPROCESSOR, preprocessor_config
from headwise.models.encoder import Encoder
from headwise.nn import Padded
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import GRAPH, Card
from headwise.spec.model import ModelSpec

DESCRIPTION, PROGRAM = "export.json", "model.pt2"


class _Calibrated(torch.nn.Module):
    def __init__(self, model: Encoder, card: Card, longest: int) -> None:
        super().__init__()
        self.model, self._card, self._longest = model, card, longest

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        ids, mask = input_ids.flatten(0, -2), attention_mask.flatten(0, -2)
        return self._outputs(self.model(ids, Padded(ids, mask, self._longest), token_type_ids))

    def _outputs(self, logits: Tensor) -> tuple[Tensor, ...]:
        if (card := self._card).only_embeds:
            return (logits,)
        if card.task == "regress":
            scale, values = card.scale, logits[:, 0]
            if scale:
                values = (values * scale.deviation + scale.mean).clamp(scale.low, scale.high)
            return values, logits
        scaled = logits / card.calibration.temperature
        return scaled.sigmoid() if card.task == "multilabel" else scaled.softmax(dim=-1), logits


class _CalibratedOnImages(_Calibrated):
    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return self._outputs(self.model(pixel_values))


def _inputs(spec: ModelSpec) -> Inputs:
    if image := spec.encoder.image:
        return {"pixel_values": (torch.zeros(2, 3, image.size, image.size), ("batch", *[None] * 3))}
    apart = spec.pairs == "apart"
    names = ["input_ids", "attention_mask"]
    names += ["token_type_ids"] * (spec.encoder.token_types > 1 and not apart)
    shape = (3, 2, 7) if apart else (3, 7)
    axes = ("batch", None, "length") if apart else ("batch", "length")
    return {name: (torch.ones(shape, dtype=torch.int64), axes) for name in names}


def write_portable(model: Encoder, card: Card, tokenizer: Tokenizer, form: str, out: Path) -> None:
    inputs: Any = _inputs(model.spec)
    outputs = ["value" if card.task == "regress" else "probabilities", "logits"]
    outputs = ["vectors"] if card.only_embeds else outputs
    kind = _CalibratedOnImages if tokenizer.image else _Calibrated
    calibrated = kind(model, card, tokenizer.framing.max_length)
    if form == "onnx":
        too_large = sum(weight.nbytes for weight in model.parameters()) > 2e9
        write_onnx(calibrated, inputs, outputs, out / GRAPH, model.stack, split=too_large)
    else:
        write_pt2(calibrated, inputs, out / PROGRAM)
    if tokenizer.image:
        (out / PREPROCESSOR).write_text(json.dumps(preprocessor_config(tokenizer.image), indent=1))
    else:
        (out / TOKENIZER).write_text(tokenizer.as_json(), encoding="utf-8")
    description: dict[str, Any] = {
        "task": "embed" if card.only_embeds else card.task,
        "inputs": {
            name: [axis or size for axis, size in zip(axes, example.shape, strict=True)]
            for name, (example, axes) in inputs.items()
        },
        "outputs": outputs,
        "labels": codec_for(card).outputs,
        "max_length": tokenizer.framing.max_length,
        **card.model_dump(include={"window_sharpness", "scale"}),
        **card.calibration.model_dump(exclude={"fitted_on"}),
    }
    if card.only_embeds:
        kept = ("task", "inputs", "outputs", "max_length")
        description = {key: description[key] for key in kept}
        description["similarity_scale"] = card.similarity_scale
    text = json.dumps(description, ensure_ascii=False, indent=1) + "\n"
    (out / DESCRIPTION).write_text(text, encoding="utf-8")
