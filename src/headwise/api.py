"""The Python interface. Heavy imports wait until a function is called."""

import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from headwise import console
from headwise.errors import InputError, listing
from headwise.spec.settings import MixedPrecision, PretrainingObjective

if TYPE_CHECKING:
    from headwise.runtime.generator import Generator
    from headwise.runtime.predictor import Predictor

PathLike = str | os.PathLike[str]
_MOST_TOPICS = 500
TOPIC_SETTINGS = (
    *("text", "sheet", "encoding", "header", "max_length", "truncate"),
    *("base", "seed", "device", "threads", "mixed_precision"),
)
_READING = ("text", "label", "sheet", "encoding", "header")


def train(
    data: Any,
    out: PathLike | None = None,
    *,
    validation: Any = None,
    test: Any = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> "Predictor | Generator":
    """Train a model, save it in the folder `out` if given, and return it.

    `data`, `validation` and `test` are each a path, a list of paths, a DataFrame, an Arrow table,
    a dict of columns, or a list of (text, label) pairs or of dicts. `settings` are the flags of
    `headwise train`, such as `effort="quick"`. The model's `report` holds its score.
    """
    started = time.monotonic()
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(
            "The second argument is the model's folder. "
            'Pass texts and labels together, as {"text": X, "label": y}.'
        )
    from headwise.spec.config import gather, validated

    given = gather(None if config is None else Path(config), settings)
    chosen = validated(given)  # a slip should not wait for torch
    from headwise.recipe.job import train_model
    from headwise.recipe.running import Request

    with console.quietly(quiet), ExitStack() as stack:
        if out is None:
            out = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        sources, folder = (data, validation, test), Path(out).expanduser()
        request = Request(sources, folder, given, resume, overwrite, started)
        if chosen.devices == 1:
            return train_model(request)
        from headwise.recipe.launching import launch

        report = launch(request, quiet)
        model = load(folder, device=chosen.device, threads=chosen.threads)
        model.report = report
        return model


def pretrain(
    corpus: Any,
    out: PathLike,
    *,
    validation: Any = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Learn from text alone, save a base in the folder `out`, and return the report.

    `corpus` is a path, a list of paths, a table or a list of texts. `settings` are the flags of
    `headwise pretrain`, of which `objective` is needed.
    """
    started = time.monotonic()
    from headwise.spec.config import gather, validated

    given = gather(None if config is None else Path(config), settings)
    if "objective" not in given:
        raise InputError(f"Give --objective: one of {', '.join(get_args(PretrainingObjective))}.")
    chosen = validated(given)

    from headwise.recipe.launching import launch
    from headwise.recipe.pretraining_job import pretrain_model
    from headwise.recipe.running import Request

    with console.quietly(quiet):
        sources, folder = (corpus, validation, None), Path(out).expanduser()
        request = Request(sources, folder, given, resume, overwrite, started)
        return pretrain_model(request) if chosen.devices == 1 else launch(request, quiet)


def topics(
    data: Any,
    out: PathLike | None = None,
    *,
    topics: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> "Predictor":
    """Find the topics of texts, and return a model that assigns them. Its `report` describes them.

    `data` is as for `train`, or a list of texts. `settings` are the flags of `headwise topics`.
    """
    started = time.monotonic()
    from headwise.spec.config import gather, validated

    given = gather(None, settings)
    if unknown := given.keys() - {*TOPIC_SETTINGS}:
        raise InputError(f"topics has no setting {listing(sorted(unknown))}.")
    if topics is not None and not (isinstance(topics, int) and 2 <= topics <= _MOST_TOPICS):
        raise InputError(f"--topics is {topics!r}; it must be from 2 to {_MOST_TOPICS}.")
    chosen = validated(given)

    from headwise.recipe.topics_job import find_topics

    with console.quietly(quiet), ExitStack() as stack:
        if out is None:
            out = Path(stack.enter_context(tempfile.TemporaryDirectory()), "topics")
        return find_topics(data, Path(out).expanduser(), topics, chosen, overwrite, started)


def inspect(
    model: PathLike | None = None,
    *,
    data: Any = None,
    lengths: Sequence[int] | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """What a model, or the architecture `arch`, costs. `settings` are the other flags."""
    from headwise.spec.config import gather, validated

    checked = validated(gather(None, settings))
    if model is None and checked.arch is None:
        raise InputError("Give a MODEL or --arch, or both.")
    from headwise.recipe.inspect_job import inspect_model

    with console.quietly(quiet):
        name, picture = (
            None if model is None else _saved(model),
            None if plot is None else Path(plot).expanduser(),
        )
        return inspect_model(name, data, lengths, picture, overwrite, checked)


def load(
    model: PathLike,
    *,
    device: str = "auto",
    threads: int | None = None,
    mixed_precision: MixedPrecision = "off",
) -> "Predictor | Generator":
    """Open a headwise folder, a Hugging Face folder or a hub name."""
    from headwise.loading import load_model

    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"--threads is {threads}; it must be from 1 to 1024.")
    if mixed_precision not in get_args(MixedPrecision):
        raise InputError(f"--mixed-precision must be one of {listing(get_args(MixedPrecision))}.")
    return load_model(os.fspath(model), device, threads, mixed_precision)


def audit(
    data: Any,
    *,
    test: Any = None,
    model: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Check labelled data, and the model in a folder or on the hub if one is named.

    `settings` are the other flags of `headwise audit`. With `out`, a report is written there.
    """
    from headwise.spec.config import gather, validated

    checked = validated(gather(None, settings))
    from headwise.recipe.audit_job import audit_files

    name = None if model is None else os.fspath(model)
    with console.quietly(quiet):
        folder = None if out is None else Path(out).expanduser()
        return audit_files(data, test, name, folder, checked, overwrite)


def compare(
    old: "PathLike | Predictor | Generator",
    new: "PathLike | Predictor | Generator",
    data: Any,
    *,
    max_drop: float | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Score two models on the rows that neither has seen. `reading` is as for `evaluate`."""
    from headwise.auditing.comparison import compare_models
    from headwise.loading import as_predictor

    models = (load(m) if isinstance(m, str | os.PathLike) else m for m in (old, new))
    first, second = map(as_predictor, models, ("OLD", "NEW"))
    if first.card.task != second.card.task:
        raise InputError(f"A {first.codec.kind} cannot be compared with a {second.codec.kind}.")
    rows, columns = second.labelled(data, **reading)
    first.check_readable(rows, columns)
    return compare_models(first, second, rows, max_drop)


def _saved(model: Any) -> str:
    if not isinstance(model, str | os.PathLike):
        raise InputError("Give the model's folder or hub name, and not a loaded model.")
    return str(os.fspath(model))


def shrink(
    model: PathLike,
    out: PathLike,
    *,
    data: Any = None,
    validation: Any = None,
    unlabelled: Any = None,
    max_drop: float | None = None,
    student: str | None = None,
    overwrite: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> "Predictor | Generator":
    """Save a faster model in the folder `out`, and return it. Its `report` holds what was tried.

    `settings` are the other flags of `headwise shrink`. Raises GuardError if nothing passes.
    """
    started, sources = time.monotonic(), (data, validation, unlabelled)
    from headwise.spec.config import gather, validated

    given = gather(None, settings)
    if unknown := given.keys() - {*_READING, "time_limit", "seed", "device", "threads", "prefix"}:
        raise InputError(f"shrink has no setting {listing(sorted(unknown))}.")
    if all(source is None for source in sources) and (max_drop is not None or student):
        raise InputError("--max-drop and --student need rows to judge by: give --data.")
    if max_drop is not None and not 0 <= max_drop <= 100:
        raise InputError(f"--max-drop is {max_drop}; it must be from 0 to 100 points.")
    prefix = given.pop("prefix", None)
    checked, points = (
        replace(validated(given), prefix=prefix),
        1.0 if max_drop is None else max_drop,
    )
    from headwise.recipe.shrink_job import Request, shrink_model

    with console.quietly(quiet):
        name, folder = _saved(model), Path(out).expanduser()
        return shrink_model(
            Request(name, folder, sources, points, student, checked, overwrite, started)
        )


def export(
    model: PathLike, out: PathLike, *, format: str, overwrite: bool = False
) -> dict[str, Any]:
    """Write the model to the folder `out` as "onnx", "huggingface" or "pt2"."""
    from headwise.recipe.export_job import export_model

    return export_model(_saved(model), format, Path(out).expanduser(), overwrite)


def serve(*models: PathLike, **settings: Any) -> None:
    """Answer HTTP requests until stopped. `settings` are the flags of `headwise serve`."""
    from headwise.spec.config import checked
    from headwise.spec.serving import ServerSettings

    given = {k: str(v) if isinstance(v, Path) else v for k, v in settings.items() if v is not None}
    chosen = checked(ServerSettings, given)
    from headwise.loading import load_model
    from headwise.serving import server

    load = partial(load_model, device=chosen.device, threads=chosen.threads)
    server.serve([_saved(model) for model in models], load, chosen)


def deploy(model: PathLike, out: PathLike) -> str:
    """Copy a model into the folder `out`, where a server switches to it. Returns its version."""
    from headwise.runtime import deploying

    return deploying.deploy(_saved(model), Path(out).expanduser(), partial(load, device="cpu"))
