"""Which tower of a dual encoder reads some data."""

import os
from typing import TYPE_CHECKING, Any

from headwise import console
from headwise.data.picture_columns import holds_pictures
from headwise.data.pictures import is_image_name
from headwise.data.reading import Options
from headwise.errors import InputError
from headwise.runtime.model import as_names, chunks_of

if TYPE_CHECKING:
    from headwise.runtime.predictor import Predictor


def tower_for(
    model: "Predictor", data: Any, asked: str | None, options: dict[str, Any]
) -> "Predictor":
    """Of images and text, the one that can read `data`."""
    if asked not in (None, "first", "second") or (asked and not model.partner):
        raise InputError("--tower is first or second, and is for a model with two towers.")
    if (sides := model.card.sides) and not (asked or model.reads_images):
        asked = "second" if as_names(options.get("text")) == [sides[1]] else "first"
        console.say(f"Using the {asked} tower, which learned from {sides[asked == 'second']!r}.")
    if model.partner is None or asked or not model.reads_images:
        return model.partner if model.partner and asked == "second" else model
    if isinstance(data, str) and not os.path.exists(data):  # noqa: PTH110 (never raises)
        return model if is_image_name(data) else model.partner
    reading = {key: options.get(key) for key in ("encoding", "sheet", "header")}
    named = as_names(options.get("text"))
    looking = Options(names=tuple(named), silent=True, **reading)  # type: ignore[arg-type]
    table = next(chunks_of(model.source_of(data), looking))
    images = any(holds_pictures(table, name) for name in named or table.columns)
    return model if images else model.partner
