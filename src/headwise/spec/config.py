"""Settings from keywords and TOML files, checked, and written back as TOML."""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import TypeAdapter, ValidationError

from headwise.errors import InputError
from headwise.spec.architecture import read_arch
from headwise.spec.search import Search
from headwise.spec.serving import ServerSettings
from headwise.spec.settings import UNUSED, Settings

Knobs = TypeVar("Knobs", Settings, ServerSettings, Search)
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_DEFAULTS: dict[str, dict[str, Any]] = {
    "translation": {"beta2": 0.98, "dropout": 0.1, "average": 0.15, "patience": 0},
    "contrast": {"beta2": 0.98, "patience": 0},
    "pretraining": {
        "beta2": 0.98,
        "dropout": 0.0,
        "warmup": 0.05,
        "init": "kaiming",
        "patience": 0,
    },
}
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {prefix + b: 2**n for prefix, n in (("m", 20), ("g", 30)) for b in ("", "b", "ib")}


def _amount(text: str, units: Mapping[str, int], flag: str, examples: str) -> float:
    term = r"(\d+(?:\.\d+)?) ?([a-z]*) ?"
    terms = re.findall(term, text.lower())
    if not re.sub(term, "", text.lower()) and all(unit in units for _, unit in terms):
        total = sum(float(number) * units[unit] for number, unit in terms)
        if total > 0:
            return total
    raise InputError(f"{flag} is {text!r}; give it as {examples}.")


def seconds(duration: str, flag: str = "--time-limit") -> float:
    return _amount(duration, _SECONDS, flag, "90s, 10m or 1h30m")


def size_in_bytes(size: str) -> int:
    return int(_amount(size, _BYTES, "--memory-limit", "900MB or 4GB"))


def describe(error: ValidationError) -> str:
    """The first problem that pydantic found, in one line."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    return f"{where}: {first['msg']}" if where else first["msg"]


def gather(config: Path | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What the user set: the file's values, overruled by keywords that are not None."""
    given: dict[str, Any] = {}
    if config is not None:
        try:
            stored = tomllib.loads(config.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the config file {config}: {error}") from None
        given = {key.replace("-", "_"): value for key, value in stored.items()}
    if keywords.get("arch") or keywords.get("base"):  # together they say where to start
        given = {key: value for key, value in given.items() if key not in ("arch", "base")}
    given |= {key: value for key, value in keywords.items() if value is not None}
    for key in ("text", "label"):
        if isinstance(given.get(key), str):
            given[key] = [given[key]]
    for key in ("base", "second_base", "arch", "time_limit", "sheet", "retain"):
        if isinstance(given.get(key), Path | int | float):
            given[key] = str(given[key])
    return given


def checked(kind: type[Knobs], given: Mapping[str, Any]) -> Knobs:
    known = [field.name for field in fields(kind)]
    for key in given:
        if key not in known:
            hints = "".join(f" Did you mean {n!r}?" for n in get_close_matches(key, known, 1))
            raise InputError(f"There is no setting {key!r}.{hints}")
    try:
        return _adapter(kind).validate_python(given)  # type: ignore[no-any-return]
    except ValidationError as error:
        first = error.errors()[0]
        flag = "--" + str(first["loc"][0]).replace("_", "-")
        raise InputError(f"{flag} is {first['input']!r}. {first['msg']}.") from None


def validated(given: Mapping[str, Any]) -> Settings:
    job, name = "labels", "train"
    if objective := given.get("objective"):
        job = "contrast" if objective == "contrastive" else "pretraining"
        name = f"pretrain --objective {objective}"
    elif given.get("task") == "translate":
        job, name = "translation", "--task translate"
    if job == "translation" and not given.get("base"):
        given = {"dropout": 0.2, "weight_decay": 0.1, **given}
    settings = checked(Settings, _DEFAULTS.get(job, {}) | dict(given))
    for field in fields(Settings):
        if field.name in UNUSED[job] and getattr(settings, field.name) != field.default:
            raise InputError(f"--{field.name.replace('_', '-')} does not apply to {name}.")
    if settings.arch is not None:
        read_arch(settings.arch, "image" if job in ("labels", "contrast") else "encoder")
    if settings.base and settings.tokenizer != "subword":
        raise InputError("--tokenizer is for training from scratch; a base brings its own.")
    if settings.batch_size and settings.batch_tokens:
        raise InputError("--batch-size and --batch-tokens both size a step; give only one.")
    if settings.time_limit is not None:
        seconds(settings.time_limit)
    if settings.memory_limit is not None:
        size_in_bytes(settings.memory_limit)
    if settings.from_scratch and (
        settings.effort == "quick" or settings.lora_rank or settings.freeze_layers
    ):
        raise InputError(
            "--effort quick, --lora-rank and --freeze-layers keep pretrained weights, "
            "and a model made with --arch has none."
        )
    return settings


def as_dict(settings: Settings) -> dict[str, Any]:
    plain: dict[str, Any] = _adapter(Settings).dump_python(settings, mode="json", exclude_none=True)
    return plain


def as_toml(settings: Settings, comment: str) -> str:
    return f"# {comment}\n{tomli_w.dumps(as_dict(settings))}"
