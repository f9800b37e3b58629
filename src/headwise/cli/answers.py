"""What `predict`, `generate`, `embed` and `explain` do with their rows."""

import json
from pathlib import Path
from typing import Any

from headwise import console
from headwise.cli import options
from headwise.errors import InputError, listing


def given_rows(
    name: str,
    files: list[Path] | None,
    inputs: list[str] | None,
    flags: dict[str, Any],
    **loading: Any,
) -> tuple[Any, Any]:
    """The model and the rows for it. `flags` are left with how to read those. A slip does not
    wait for the model."""
    data = files[0] if files else None
    if (data is None) == (not inputs):
        raise InputError("Give either a file of texts or --input TEXT.")
    if data and not data.suffix and str(data) != "-" and not data.exists():
        raise InputError(f"There is no file {data}. For a text, put --input before it.")
    from headwise.data.pictures import is_image_name

    model = options.loader(flags, **loading)(name)
    if files and files[1:]:
        if not (model.reads_images and all(is_image_name(file.name) for file in files)):
            raise InputError("Give one file or folder, or several images.")
        flags["text"] = None
        return model, {"image": [*map(str, files)]}
    if data:
        return model, data
    flags["text"] = flags["text"] or (model.card.columns.text if model.card.columns else ["text"])
    return model, _as_columns(inputs or [], flags["text"])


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
    report_written(model.predict_to(source, out, overwrite=overwrite, **reading), out, as_json)


def report_written(rows: int, out: Path, as_json: bool) -> None:
    console.say(f"Wrote {console.plural(rows, 'row')} to {out}.")
    if as_json:
        print(json.dumps({"rows": rows, "out": str(out)}))
