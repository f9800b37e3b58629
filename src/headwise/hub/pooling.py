"""How a sentence-transformers checkpoint turns tokens into one vector."""

from pathlib import Path
from typing import Any

from headwise.errors import InputError
from headwise.hub.fetch import read_json

_MODES = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
}


def sentence_pooling(name: str, folder: Path) -> dict[str, Any]:
    """ModelSpec's `pooling` and `normalize`, where the checkpoint states them."""
    stated: dict[str, Any] = {}
    listed = folder / "modules.json"
    for module in read_json(listed) if listed.exists() else []:
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            stated["pooling"] = _mode(name, read_json(folder / module["path"] / "config.json"))
        elif kind == "Normalize":
            stated["normalize"] = True
        elif kind != "Transformer":
            raise InputError(f"{name}: the module {module['type']!r} is not supported.")
    return stated


def _mode(name: str, config: dict[str, Any]) -> str:
    # Older checkpoints have a flag for each mode, and newer ones a name or a list of names.
    flag = "pooling_mode_"
    modes = config.get("pooling_mode") or [
        key.removeprefix(flag) for key, on in config.items() if key.startswith(flag) and on
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) != 1 or modes[0] not in _MODES:
        raise InputError(f"{name}: the pooling {modes} is not supported.")
    return _MODES[modes[0]]
