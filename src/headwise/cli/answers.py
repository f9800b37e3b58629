"""What `predict`, `generate` and `explain` do with their rows."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from headwise import console
from headwise.errors import InputError, listing


def given_rows(
    load: Callable[[], Any],
    files: list[Path] | None,
    inputs: list[str] | None,
    text: list[str] | None,
) -> tuple[Any, Any, list[str] | None]:
    """The model, the rows for it, and their columns. A slip does not wait for the model."""
    data = files[0] if files else None
    if (data is None) == (not inputs):
        raise InputError("Give either a file of texts or --input TEXT.")
    if data and not data.suffix and str(data) != "-" and not data.exists():
        raise InputError(f"There is no file {data}. For a text, put --input before it.")
    from headwise.data.pictures import is_image_name

    model = load()
    if files and files[1:]:
        if not (model.reads_images and all(is_image_name(file.name) for file in files)):
            raise InputError("Give one file or folder, or several images.")
        return model, {"image": [*map(str, files)]}, None
    if data:
        return model, data, text
    names = text or (model.card.columns.text if model.card.columns else ["text"])
    return model, _as_columns(inputs or [], names), names


def _as_columns(inputs: list[str], names: list[str]) -> dict[str, list[str]]:
    if len(inputs) % len(names):
        raise InputError(
            f"This model reads {len(names)} texts at a time ({listing(names)}); "
            "give --input for each."
        )
    return {name: inputs[n :: len(names)] for n, name in enumerate(names)}


def deliver(
    model: Any, source: Any, out: Path | None, overwrite: bool, as_json: bool, **reading: Any
) -> None:
    """To the file `out`, or else as one JSON object."""
    if out is None:
        predictions = model.predict(source, **reading)
        print(json.dumps({"rows": len(predictions), "predictions": predictions}))
        return
    rows = model.predict_to(source, out, overwrite=overwrite, **reading)
    console.say(f"Wrote {console.plural(rows, 'row')} to {out}.")
    if as_json:
        print(json.dumps({"rows": rows, "out": str(out)}))
