"""The subcommands that put a model to use: `shrink`, `export`, `serve` and `deploy`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import options
from headwise.errors import GuardError
from headwise.spec.serving import ServerSettings


class Format(StrEnum):
    onnx = "onnx"
    huggingface = "huggingface"
    pt2 = "pt2"


@options.reading("label")
def shrink(
    model: options.Model,
    out: Annotated[Path, typer.Option(help="Folder for the shrunk model.")],
    data: Annotated[
        list[Path] | None, typer.Option(help="The training file. Without data, only int8 is made.")
    ] = None,
    validation: Annotated[
        list[Path] | None,
        typer.Option(help="Rows that judge; by default, the model's own in --data."),
    ] = None,
    unlabelled: Annotated[Path | None, typer.Option(help="More rows to learn from.")] = None,
    max_drop: Annotated[
        float | None, typer.Option(help="Points of score that may be lost. Default: 1.")
    ] = None,
    time_limit: Annotated[str | None, typer.Option(help="For the search. Default: 10m.")] = None,
    student: Annotated[
        str | None, typer.Option(help="A small pretrained model to distil into, or none.")
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(help="For T5: put before each input, from now on.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seed of the students' training.")] = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model.")] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Make a model several times faster on a CPU, with its score guarded."""
    from headwise.report.search import search_lines

    try:
        shrunk = api.shrink(
            model,
            out,
            data=data,
            validation=validation,
            unlabelled=unlabelled,
            max_drop=max_drop,
            student=student,
            prefix=prefix,
            overwrite=overwrite,
            quiet=quiet,
            time_limit=time_limit,
            seed=seed,
            **flags,
        )
    except GuardError as error:
        print(json.dumps(error.report) if as_json else "\n".join(search_lines(error.report)))
        raise
    report = shrunk.report or {}
    print(json.dumps(report) if as_json else "\n".join(search_lines(report)))


def export(
    model: options.Model,
    form: Annotated[Format, typer.Option("--format", help="What will run it.")],
    out: Annotated[Path, typer.Option(help="Folder for the files.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an export.")] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Write a model for ONNX runtimes, transformers or torch.export."""
    with console.quietly(quiet):
        written = api.export(model, out, format=form.value, overwrite=overwrite)
    line = console.printable(f"Wrote {', '.join(written['files'])} to {out}.")
    print(json.dumps(written) if as_json else line)


@options.with_settings(ServerSettings)
def serve(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL", help="Folders or hub names; NAME=MODEL renames.")
    ],
    **settings: Any,
) -> None:
    """Answer HTTP requests, and watch for drift."""
    api.serve(*models, **settings)


def deploy(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A headwise folder.")],
    out: Annotated[Path, typer.Option(help="The folder that is served.")],
    as_json: options.Json = False,
) -> None:
    """Replace a served model, or roll it back, with no failed request."""
    version = api.deploy(model, out)
    line = console.printable(f"{out} now holds version {version}.")
    print(json.dumps({"out": str(out), "version": version}) if as_json else line)
