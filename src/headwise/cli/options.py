"""Flags: those that several commands share, and one for each training setting."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from headwise import api
from headwise.spec.settings import MACHINE, Settings

Command = TypeVar("Command", bound=Callable[..., None])
_READING, _RUNNING = ("text", "sheet", "encoding", "header"), ("device", "threads")
TEXT_FILES = "CSV, XLSX, JSON, Parquet, CoNLL, text, a folder, or - for standard input."
FILES = TEXT_FILES.replace("a folder,", "a folder, a zip of images,")


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for member in get_args(kind) for choice in _choices(member)]


def _knobs(kind: type) -> dict[str, Field[Any]]:
    return {field.name: field for field in fields(kind) if field.metadata}


def _flag(name: str, kind: type) -> Any:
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
        rich_help_panel=field.metadata["group"],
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
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Take only the I-th of N equal parts, from 1.")
]
Labels = Annotated[
    str | None, typer.Option(help="For a model that embeds: the labels, with commas between them.")
]
Template = Annotated[str | None, typer.Option(help="Puts each name in words: 'a photo of a {}'.")]
Precision = Annotated[
    str,
    typer.Option(
        help="bf16 or auto is faster where supported, and less exact.", rich_help_panel=MACHINE
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show warnings, but no progress.")]


def with_settings(
    settings: type = Settings, only: Collection[str] | None = None, but: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Show typer a flag for each setting in place of `**flags`. One not given is None, so that it
    does not overrule a config file."""

    def decorate(command: Command) -> Command:
        given = inspect.signature(command).parameters.values()
        own = [parameter for parameter in given if parameter.kind != parameter.VAR_KEYWORD]
        for name, field in _knobs(settings).items():
            if name not in but and (only is None or name in only):
                kind: Any = str if name == "class_weights" else field.type
                flag = Annotated[kind | None, _flag(name, settings)]
                keyword = inspect.Parameter.KEYWORD_ONLY
                own.append(inspect.Parameter(name, keyword, default=None, annotation=flag))
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return command

    return decorate


def reading(*more: str) -> Callable[[Command], Command]:
    """The flags of every command that reads a file and runs a model."""
    return with_settings(only=(*_READING, *_RUNNING, *more))


def loader(flags: dict[str, Any], **more: Any) -> Callable[[str], Any]:
    """Takes those about the machine out of `flags`."""
    given = {name: value for name in _RUNNING if (value := flags.pop(name)) is not None}
    return partial(api.load, **given, **more)
