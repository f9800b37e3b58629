"""The audit of parallel text, and what a translator's report shows."""

from typing import Any

import numpy as np
import torch

from headwise import nn
from headwise.auditing.pairs import check_pairs
from headwise.auditing.quoting import quotations, quoted_row, summary
from headwise.data.examples import Examples
from headwise.metrics.translation import Tally
from headwise.models.decoding import TorchDecoder
from headwise.report.html import render
from headwise.runtime.generator import Generator

_SHOWN, _MAPS, _MOST_MAPPED_TOKENS = 15, 3, 30


@torch.inference_mode()
def cross_attention(translator: Generator, text: str) -> dict[str, Any] | None:
    """Where the decoder looked for each token that it wrote, averaged over layers and heads."""
    decoder, given = translator.runner.decoder, translator.encode([text])
    if not isinstance(decoder, TorchDecoder) or not 0 < len(given.ids) <= _MOST_MAPPED_TOKENS:
        return None
    output, model = translator.runner(given)[0], decoder.model
    source, written = output.prompt, output.tokens[: 2 * _MOST_MAPPED_TOKENS]
    ids = [
        torch.tensor([row], device=model.device)
        for row in (source, [translator.rules.start, *written])
    ]
    with nn.record_attention(model, cross=True) as layers:
        model.written(ids[1], None, model.read(ids[0]))
    pieces = [
        [translator.tokenizer.decode([token]).strip() or "·" for token in row]
        for row in (source, written)
    ]
    weights = torch.cat(layers).mean(dim=(0, 1))[:-1]
    return {"source": pieces[0], "output": pieces[1], "weights": weights.tolist()}


def review_translator(
    report: dict[str, Any],
    data: Examples,
    test: Examples | None,
    scored: tuple[Generator, Examples, list[str]] | None,
    title: str,
) -> str:
    """Adds the findings to `report`, and returns its page. `scored` are a model's outputs."""
    findings = check_pairs(data, test)
    report |= summary(findings)
    exhibits: dict[str, Any] = {"quoted": quotations(findings, data, test)}
    if scored:
        translator, rows, outputs = scored
        chrf = Tally("chrf", rows.labels, outputs).of_each_row()
        drawn = np.random.default_rng(0).permutation(len(rows))

        def shown(places: Any) -> list[dict[str, Any]]:
            return [
                quoted_row(rows, n, "") | {"output": outputs[n], "chrf": chrf[n]}
                for n in places[:_SHOWN]
            ]

        maps = filter(None, (cross_attention(translator, rows.texts[n]) for n in drawn[:200]))
        exhibits["translations"] = {
            "Sample translations": shown(drawn),
            "The worst translations": shown(np.argsort(chrf, kind="stable")),
        }
        exhibits["maps"] = [found for found, _ in zip(maps, range(_MAPS), strict=False)]
    return render(report, exhibits, title)
