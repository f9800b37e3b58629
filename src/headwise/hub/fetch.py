"""A hub name or a folder, to a folder on this machine."""

import json
import logging
import re
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from headwise import console
from headwise.errors import InputError

ALIASES = {
    "english": "sentence-transformers/all-MiniLM-L6-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "merges.txt", "source.spm")
_SMALL_FILE = re.compile(
    r"((generation_|tokenizer_|preprocessor_|sentence_bert_|\d+_\w+/)?config|modules"
    r"|config_sentence_transformers|(target_)?tokenizer|vocab)\.json"
    r"|(vocab|merges)\.txt|(source|target)\.spm"
)
# transformers leaves these out of the cache, and they say how to pool and how much to read.
_OF_SENTENCES = ("modules.json", "sentence_bert_config.json")
_PATIENCE_SECONDS = 8


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None


def weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            shards = {Path(shard).name for shard in read_json(index)["weight_map"].values()}
            return [folder / shard for shard in sorted(shards)]
    return []


def fetch(name: str) -> tuple[Path, str | None]:
    """The folder and, for a hub model, its commit. A cached model needs no network."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser(), None
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) or Path(name).exists():
        raise InputError(f"{name} is neither a model folder nor the name of a model on the hub.")
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    cached = Path(config).parent if isinstance(config, str) else None
    if cached and not _is_usable(cached):
        cached = None
    needed = _OF_SENTENCES if cached and (cached / "modules.json").exists() else _OF_SENTENCES[:1]
    if cached and all(try_to_load_from_cache(name, file) is not None for file in needed):
        return cached, cached.name
    try:
        folder = _download(name)
    except InputError:
        if cached is None:
            raise
        folder = cached
    return folder, folder.name


def _is_usable(folder: Path) -> bool:
    weights = weight_files(folder)
    has_vocabulary = any(
        (folder / name).exists() for name in (*VOCABULARY_FILES, "preprocessor_config.json")
    )
    return has_vocabulary and bool(weights) and all(path.exists() for path in weights)


def _download(name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    try:
        folder, files = _first_contact(name)
        weights = next((w for w in WEIGHT_FILES if {w, f"{w}.index.json"} & {*files}), None)
        if weights is None:
            raise InputError(f"{name} has neither safetensors nor PyTorch weights.")
        stem, suffix = weights.split(".")
        weight_file = re.compile(rf"{stem}(-\d+-of-\d+)?\.{suffix}(\.index\.json)?")
        # Weights come last, so that their presence means a whole download.
        wanted = [*filter(_SMALL_FILE.fullmatch, files), *filter(weight_file.fullmatch, files)]
        if missing := [file for file in wanted if not (folder / file).exists()]:
            console.say(f"Downloading {name}.")
        for file in {*_OF_SENTENCES} - {*files}:
            _mark_absent(folder, file)
        for file in missing:
            hf_hub_download(name, file, revision=folder.name)
        return folder
    except InputError:
        raise
    except Exception as error:  # the client raises those of several HTTP libraries
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            cause = f"is not a folder here, and {constants.ENDPOINT} has no such model open to you"
        else:
            reason = str(error).partition("\n")[0] or "no answer"
            cause = (
                f"is not a folder here, and cannot be fetched from {constants.ENDPOINT} ({reason})"
            )
        raise InputError(
            f"{name} {cause}. Check the name, set HF_ENDPOINT to a mirror, "
            "or download the model elsewhere and give its folder in place of the name."
        ) from None


def _mark_absent(snapshot: Path, file: str) -> None:
    """The cache's own marker, which the client does not write when a mirror answers."""
    markers = snapshot.parents[1] / ".no_exist" / snapshot.name
    with suppress(OSError):  # a read-only cache
        markers.mkdir(parents=True, exist_ok=True)
        (markers / file).touch()


def _first_contact(name: str) -> tuple[Path, list[str]]:
    """The model's folder in the cache and its files on the hub, or an error within seconds.

    On a thread, since the client's own time-outs are retried and do not cover a stalled DNS.
    """
    from huggingface_hub import hf_hub_download, model_info

    answer: Future[tuple[Path, list[str]]] = Future()

    def ask() -> None:
        try:
            siblings = model_info(name, timeout=_PATIENCE_SECONDS).siblings or []
            config = hf_hub_download(name, "config.json")
            answer.set_result((Path(config).parent, [file.rfilename for file in siblings]))
        except Exception as error:
            answer.set_exception(error)

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    threading.Thread(target=ask, daemon=True).start()
    return answer.result(_PATIENCE_SECONDS)
