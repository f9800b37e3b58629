"""Modules that users add. A model folder holds only their names, and never causes an import."""

import os
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar, get_args

from headwise.errors import InputError, listing

Role = Literal["mixer", "positions", "ffn"]
Factory = TypeVar("Factory", bound=Callable[..., Any])

_FACTORIES: dict[tuple[Role, str], Any] = {}


@dataclass(frozen=True)
class Site:
    """Where a registered module will stand."""

    width: int
    heads: int
    head_width: int
    feed_forward: int
    max_length: int
    causal: bool


def register(role: Role, name: str) -> Callable[[Factory], Factory]:
    """Decorates a module's class, which is then called with a `Site` and its own options."""
    if role not in get_args(Role):
        raise ValueError(f"A role is one of {listing(get_args(Role))}, not {role!r}.")

    def add(factory: Factory) -> Factory:
        _FACTORIES[role, name] = factory
        return factory

    return add


@cache
def _run_plugin(path: str) -> None:
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError(f"HEADWISE_PLUGINS names {path}, and there is no such file.")
    runpy.run_path(path)


def registered(role: Role, name: str) -> Any:
    """None if there is no such module."""
    for path in filter(None, os.environ.get("HEADWISE_PLUGINS", "").split(os.pathsep)):
        _run_plugin(path)
    return _FACTORIES.get((role, name))


def required(role: Role, name: str) -> Any:
    if (factory := registered(role, name)) is None:
        raise InputError(
            f"No {role} named {name!r} is registered. Import the code that registers it, or "
            "name its file in HEADWISE_PLUGINS."
        )
    return factory
