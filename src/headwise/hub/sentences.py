"""How a sentence-transformers checkpoint reads a text and turns its tokens into one vector."""

import json
from pathlib import Path
from typing import Any

from headwise.errors import InputError
from headwise.hub.fetch import read_json
from headwise.spec.model import ModelSpec

_MODES = {
    "cls": "first",
    "cls_token": "first",
    "mean": "mean",
    "mean_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "mean_sqrt_len_tokens": "mean_sqrt_len",
    "lasttoken": "last",
}
_READING, _PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
_MODULES = "sentence_transformers.models."


def _optional(path: Path) -> Any:
    return read_json(path) if path.exists() else {}


def sentence_pooling(name: str, folder: Path) -> dict[str, Any]:
    """ModelSpec's `pooling` and `normalize`, where the checkpoint states them."""
    stated: dict[str, Any] = {}
    for module in _optional(folder / "modules.json"):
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


def stated_length(folder: Path, positions: int) -> int:
    """The tokens that it was trained to embed."""
    own = _optional(folder / _READING).get("max_seq_length")
    usual = _optional(folder / "tokenizer_config.json").get("model_max_length")
    return int(min(own or usual or positions, positions))


def as_it_reads(tokenizer: bytes, folder: Path) -> bytes:
    """With any lower-casing and default prompt built in, so that they go wherever it does."""
    prompts, steps = _optional(folder / _PROMPTS), []
    if prompt := prompts.get("prompts", {}).get(prompts.get("default_prompt_name")):
        steps.append({"type": "Prepend", "prepend": prompt})
    if _optional(folder / _READING).get("do_lower_case"):
        steps.append({"type": "Lowercase"})
    if not steps:
        return tokenizer
    stored = json.loads(tokenizer)
    steps += filter(None, [stored["normalizer"]])
    return json.dumps(stored | {"normalizer": {"type": "Sequence", "normalizers": steps}}).encode()


def sentence_files(spec: ModelSpec, max_length: int) -> dict[str, Any]:
    """The JSON files with which sentence-transformers pools as `spec` does."""
    mode = [theirs for theirs, ours in _MODES.items() if ours == spec.pooling][-1]
    flags = {f"pooling_mode_{name}": name == mode for name in ("mean_tokens", mode)}
    kinds = ["Transformer", "Pooling", *["Normalize"] * spec.normalize]
    return {
        "modules.json": [
            {"idx": n, "name": str(n), "path": f"{n}_{kind}" * bool(n), "type": _MODULES + kind}
            for n, kind in enumerate(kinds)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": spec.encoder.width, **flags},
        _READING: {"max_seq_length": max_length},
    }
