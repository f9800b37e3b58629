"""What `predict` and `generate` both do with their rows."""

import json
from pathlib import Path
from typing import Any

from headwise import console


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
