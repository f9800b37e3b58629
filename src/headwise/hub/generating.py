"""A checkpoint's own rules for generation, in and out."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from headwise import console
from headwise.errors import InputError
from headwise.hub.family import Config
from headwise.hub.fetch import read_json
from headwise.runtime.folder import Generation
from headwise.spec.config import describe

GENERATION_CONFIG = "generation_config.json"
_TOKENS = {"start": "decoder_start_token_id", "first": "forced_bos_token_id", "end": "eos_token_id"}
_SEARCH = {
    "beams": "num_beams",
    "length_penalty": "length_penalty",
    "no_repeat": "no_repeat_ngram_size",
    "min_new_tokens": "min_new_tokens",
    "max_new_tokens": "max_new_tokens",
}
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": None}  # with transformers' defaults
_OURS = {"by_sentence", "prefixes"}


def read_generation(folder: Path, model: Config, has_decoder: bool) -> Generation:
    path = folder / GENERATION_CONFIG
    config = Config(model.source, {**model.values, **(read_json(path) if path.exists() else {})})
    search = {ours: config.get(theirs) for ours, theirs in _SEARCH.items()}
    if has_decoder and config.get("min_length"):  # which counts the token that starts it
        search["min_new_tokens"] = config["min_length"] - 1
    if config.get("do_sample"):
        search |= {key: config.get(key, usual) or None for key, usual in _SAMPLING.items()}
    if config.get("repetition_penalty", 1) != 1:
        console.warn(f"{model.source}: its repetition_penalty is not applied; see --no-repeat.")
    tokens = {ours: config.get(theirs) for ours, theirs in _TOKENS.items()}
    if isinstance(tokens["end"], list) and len(tokens["end"]) == 1:
        tokens["end"] = tokens["end"][0]
    tasks = config.get("task_specific_params", {})
    own = tasks.get("headwise", {})
    prefixes = [t["prefix"] for t in tasks.values() if isinstance(t, dict) and t.get("prefix")]
    stated = {"by_sentence": config["model_type"] == "marian", "prefixes": prefixes}
    try:
        return Generation.model_validate(
            tokens
            | stated
            | {key: own[key] for key in _OURS & own.keys()}
            | {
                "start": config[_TOKENS["start"]] if has_decoder else tokens["end"],
                "banned": [ids[0] for ids in config.get("bad_words_ids", []) if len(ids) == 1],
                "stops_early": config.get("early_stopping") is True,
                "usual_tokens": max(config.get("max_length", 0), 128) if has_decoder else 100,
                "search": search | {"prefix": config.get("prefix") or None},
            }
        )
    except ValidationError as error:
        raise InputError(
            f"{model.source}: bad settings for generation: {describe(error)}"
        ) from None


def token_config(rules: Generation, has_decoder: bool) -> dict[str, Any]:
    begin = {_TOKENS["start"]: rules.start} if has_decoder else {}
    return {"bos_token_id": rules.first, "eos_token_id": rules.end, **begin}


def model_config(rules: Generation, has_decoder: bool) -> dict[str, Any]:
    own = {"task_specific_params": {"headwise": rules.model_dump(include=_OURS)}}
    plain = {"forced_eos_token_id": None, "prefix": rules.search.prefix}
    return token_config(rules, has_decoder) | own | plain


def generation_config(rules: Generation, has_decoder: bool) -> dict[str, Any]:
    search = rules.search
    config = {theirs: getattr(search, ours) for ours, theirs in _SEARCH.items()} | {
        **token_config(rules, has_decoder),
        _TOKENS["first"]: rules.first,
        "max_length": rules.usual_tokens if has_decoder else None,
        "bad_words_ids": [[token] for token in rules.banned] or None,
        "early_stopping": rules.stops_early or None,
    }
    if search.temperature:
        config |= {key: getattr(search, key) for key in _SAMPLING} | {"do_sample": True}
        config["top_k"] = search.top_k or 0
    return {key: value for key, value in config.items() if value is not None}
