"""Flags: those that several commands share, and one for each training setting."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from headwise.spec.settings import Settings

Command = TypeVar("Command", bound=Callable[..., None])
FILES = "CSV, XLSX, JSON, Parquet, CoNLL, text, a folder, a zip of images, or - for standard input."


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for member in get_args(kind) for choice in _choices(member)]


def _knobs(kind: type) -> dict[str, Field[Any]]:
    return {field.name: field for field in fields(kind) if field.metadata}


def _flag(name: str, kind: type = Settings, grouped: bool = False) -> Any:
    field, flag = _knobs(kind)[name], name.replace("_", "-")
    notes = [field.metadata["description"]]
    if choices := _choices(field.type):
        notes.append(f"One of: {', '.join(choices)}.")
    if field.default is not None and field.default is not False:
        notes.append(f"Default: {field.default}.")
    return typer.Option(
        f"--{flag}/--no-{flag}" if field.type == bool | None else f"--{flag}",
        help=" ".join(notes),
        metavar="NAME" if choices else None,
        rich_help_panel=field.metadata["group"] if grouped else None,
        show_default=False,
    )


Model = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A headwise folder, a Hugging Face folder or a hub name."),
]
LabelledData = Annotated[Path, typer.Argument(metavar="DATA", help=f"A labelled file: {FILES}")]
LabelledFiles = Annotated[
    list[Path],
    typer.Argument(metavar="DATA", help=f"A labelled file: {FILES} Or two aligned text files."),
]
Rows = Annotated[
    list[Path] | None, typer.Argument(metavar="DATA", help=f"Texts or images: {FILES}")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        help="A text or an image's path. May repeat; a model of pairs takes them two by two.",
    ),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace --out even if it holds something else.")
]
Config = Annotated[Path | None, typer.Option(help="TOML file of settings.")]
Resume = Annotated[bool, typer.Option("--resume", help="Finish an unfinished run.")]
Restart = Annotated[bool, typer.Option("--overwrite", help="Replace a model or an unfinished run.")]
Task = Annotated[str | None, _flag("task")]
Text = Annotated[list[str] | None, _flag("text")]
Label = Annotated[list[str] | None, _flag("label")]
Sheet = Annotated[str | None, _flag("sheet")]
Header = Annotated[bool | None, _flag("header")]
Encoding = Annotated[str | None, _flag("encoding")]
Device = Annotated[str, _flag("device")]
Threads = Annotated[int | None, typer.Option(min=1, max=1024, help="CPU threads.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show warnings, but no progress.")]


def with_settings(
    command: Command, settings: type = Settings, but: Collection[str] = ()
) -> Command:
    """Show typer a flag for each setting in place of `**settings`. One not given is None, so
    that it does not overrule a config file."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    for name, field in _knobs(settings).items():
        if name in but:
            continue
        kind: Any = str if name == "class_weights" else field.type
        annotation = Annotated[kind | None, _flag(name, settings, grouped=True)]
        own.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )
        )
    command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return command
