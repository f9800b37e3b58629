"""`shrink` for a model that only embeds: int8 for each tower, guarded by the cosine to fp32."""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from headwise import console
from headwise.data.matches import read_matches
from headwise.data.picture_columns import readable
from headwise.data.pictures import are_pictures, pictures_in
from headwise.data.reading import Options
from headwise.errors import GuardError, InputError
from headwise.metrics.retrieval import unit
from headwise.recipe import output
from headwise.runtime.embedding import Embedder
from headwise.runtime.folder import Part, Role
from headwise.runtime.predictor import Predictor
from headwise.shrinking.candidates import Graph
from headwise.sources import Source
from headwise.spec.settings import Settings

_MOST_TEXTS, _MOST_IMAGES = 500, 100
_ROLES: tuple[Role, ...] = ("embedder", "partner")


def _guard_rows(original: Source, data: Any, settings: Settings) -> list[list[str]]:
    """For each tower."""
    options = Options(settings.encoding, settings.sheet, settings.header)
    sides: list[list[str]]
    if original.tokenizer.image and not original.partner:
        model = original.predictor()
        table = model.tables(data, settings.text)[0]
        pictures = pictures_in(model.texts(table, settings.text)[0])[: 10 * _MOST_IMAGES]
        sides = [
            [p for p, ok in zip(pictures, readable(pictures, table.source), strict=True) if ok]
        ]
    else:
        rows = read_matches(data, options, settings.text, usual=original.card.sides).rows
        sides = [rows.texts, rows.labels] if original.partner else [rows.texts + rows.labels]
    if not sides[0] or are_pictures(sides[0]) != bool(original.tokenizer.image):
        kind = "images with captions" if original.tokenizer.image else "texts"
        raise InputError(f"The guard needs {kind} for this model.")
    distinct = [[*dict.fromkeys(side)] for side in sides]
    return [
        side[:: -(-len(side) // (_MOST_IMAGES if are_pictures(side) else _MOST_TEXTS))]
        for side in distinct
    ]


def shrink_embedder(
    original: Source,
    sources: tuple[Any, ...],
    max_drop: float,
    settings: Settings,
    scratch: Path,
    out: Path,
) -> dict[str, Any]:
    """Of `sources`, the validation data judges, or else the first that is given."""
    data = next((s for s in (sources[1], *sources) if s is not None), None)
    rows = [] if data is None else _guard_rows(original, data, settings)
    console.say("Making the int8 model.")
    staged, parts, cosines, seconds = scratch / "model", dict[Role, Part](), [], np.zeros(2)
    for n, (role, tower) in enumerate(zip(_ROLES, original.towers, strict=False)):
        graph, vectors = Graph.of(tower.model, tower.tokenizer, scratch / role), []
        shrunk = Predictor(tower.card, tower.tokenizer, graph.runner("features", settings.threads))
        for side, model in enumerate((tower.predictor(), shrunk) if rows else ()):
            began = time.monotonic()
            vectors.append(unit(Embedder(model).vectors(rows[n])))
            seconds[side] += time.monotonic() - began
        cosines += [(vectors[0] * vectors[1]).sum(axis=1)] if rows else []
        shutil.copytree(graph.folder, staged / role)  # Windows cannot move a mapped file
        parts[role] = output.sealed_part(staged, role, graph.spec, tower.tokenizer, weights="int8")
    report: dict[str, Any] = {"chosen": 1, "candidates": []}
    if cosines:
        mean = min(float(each.mean()) for each in cosines)  # of the worse tower
        guard = {
            "metric": "cosine",
            "guard_rows": sum(map(len, cosines)),
            "scores": [1.0, mean],
            "lowest": float(np.concatenate(cosines).min()),
            "drop": 100 * (1 - mean),
            "speed_up": seconds[0] / seconds[1],
        }
        report |= {"guard": guard, "max_drop": max_drop}
        if not 100 * (1 - mean) <= max_drop:
            raise GuardError(report | {"chosen": None})
    output.publish(staged, original.card, parts, original.splits, out)
    return report
