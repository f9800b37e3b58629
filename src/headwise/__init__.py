"""From a labelled file to a Transformer you can trust and afford to run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headwise.errors import GuardError, InputError

if TYPE_CHECKING:
    from headwise import nn
    from headwise.api import (
        audit,
        compare,
        deploy,
        export,
        inspect,
        load,
        pretrain,
        serve,
        shrink,
        topics,
        train,
    )
    from headwise.estimator import TextClassifier

__all__ = [
    "GuardError",
    "InputError",
    "TextClassifier",
    "audit",
    "compare",
    "deploy",
    "export",
    "inspect",
    "load",
    "nn",
    "pretrain",
    "serve",
    "shrink",
    "topics",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `headwise --help` does not wait for torch.
    if name == "nn":
        return import_module("headwise.nn")
    if name in __all__:
        home = "estimator" if name == "TextClassifier" else "api"
        return getattr(import_module(f"headwise.{home}"), name)
    raise AttributeError(f"module 'headwise' has no attribute {name!r}")
