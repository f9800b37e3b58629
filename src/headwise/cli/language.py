"""The subcommands for language models and architectures: `pretrain`, `generate` and `inspect`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import options
from headwise.cli.answers import deliver
from headwise.errors import InputError
from headwise.spec.search import Search
from headwise.spec.settings import UNUSED


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. The same command with --resume goes on from here.", file=sys.stderr)
        raise typer.Exit(1) from None


@contextmanager
def training() -> Iterator[None]:
    """Under torchrun, together with the other ranks."""
    with ExitStack() as stack:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and "MASTER_ADDR" in os.environ:
            from headwise.training import ranks

            stack.enter_context(ranks.joined())
        stack.enter_context(_resumable())
        yield


def searching(model: Any, flags: dict[str, Any]) -> Any:
    """The model with the search in `flags`, which are taken out. Only one that writes has one."""
    search = {field.name: flags.pop(field.name) for field in fields(Search)}
    if model.card.generation:
        return model.with_search(**search)
    if given := [name.replace("_", "-") for name, value in search.items() if value is not None]:
        raise InputError(f"--{given[0]} is for a model that writes text.")
    return model


@options.with_settings(but=UNUSED["pretraining"] & UNUSED["contrast"])
def pretrain(
    corpus: Annotated[
        list[Path], typer.Argument(metavar="CORPUS", help="Text files, folders of them, or tables.")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the model.")],
    validation: Annotated[
        list[Path] | None,
        typer.Option(help="Held-out text; by default, part of the corpus. Twice, if aligned."),
    ] = None,
    config: options.Config = None,
    resume: options.Resume = False,
    overwrite: options.Restart = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **settings: Any,
) -> None:
    """Learn a language model, or vectors for texts and images, without labels.

    Give --objective: mlm, mlm-nsp, electra, causal, span or contrastive.
    """
    from headwise.report.terminal import pretraining_lines

    flags: dict[str, Any] = {
        "config": config,
        "resume": resume,
        "overwrite": overwrite,
        "quiet": quiet,
    }
    with training():
        report = api.pretrain(corpus, out, validation=validation, **flags | settings)
    print(json.dumps(report) if as_json else "\n".join(pretraining_lines(report, out)))


def _shown(text: str) -> str:
    """A terminal takes line breaks and tabs from a model, and no other control character."""
    lines = (line.split("\t") for line in text.split("\n"))
    safe = "\n".join("\t".join(map(console.printable, cells)) for cells in lines)
    return safe if sys.stdout.isatty() else text


@options.with_settings(Search)
@options.reading()
def generate(
    model: options.Model,
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="A file with a text in each line or row.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", help="A text, in place of a file. May repeat.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A text file for a line each, or a table for the rows.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Translate, summarise or continue text."""
    if (data is None) == (not inputs):
        raise InputError("Give either a file of texts or --input TEXT.")
    source = data or {"text": inputs}
    flags["text"] = flags["text"] if data else None
    with console.quietly(quiet or (out is None and sys.stdout.isatty())):
        loaded = options.loader(flags)(model)
        if not loaded.card.generation:
            raise InputError(f"{model} does not write text. `headwise predict` gives its answers.")
        writer = searching(loaded, flags)
        if out is not None or as_json:
            deliver(writer, source, out, overwrite, as_json, **flags)
        elif inputs:
            for prompt, pieces in zip(inputs, writer.write_each(inputs), strict=True):
                print("" if writer.translates else _shown(prompt), end="")
                for piece in pieces:
                    print(_shown(piece), end="", flush=True)
                print()
        else:
            for chunk in writer.stream(source, **flags):
                for result in chunk.results:
                    print(_shown(" ".join(result["prediction"].splitlines())))


@options.reading()
def inspect(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="A folder or a hub name; or give --arch.")
    ] = None,
    arch: Annotated[str | None, typer.Option(help="Presets, or a TOML file.")] = None,
    data: Annotated[Path | None, typer.Option(help="Texts whose lengths it should suit.")] = None,
    length: Annotated[
        list[int] | None, typer.Option(min=2, max=1 << 20, help="Tokens to measure at. May repeat.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="PNG, SVG or PDF of the positions.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --plot.")] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Show a model's parameters, and its work, time and memory by part and length."""
    from headwise.report.costs import cost_lines

    flags |= {"arch": arch, "quiet": quiet}
    report = api.inspect(model, data=data, lengths=length, plot=plot, overwrite=overwrite, **flags)
    print(json.dumps(report) if as_json else "\n".join(cost_lines(report)))
