"""The subcommands that need no labels: `embed` and `topics`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import options
from headwise.cli.answers import given_rows, report_written
from headwise.errors import InputError


@options.reading()
def embed(
    model: options.Model,
    data: options.Rows = None,
    inputs: options.Inputs = None,
    out: Annotated[
        Path | None, typer.Option(help="A .npy file, or .parquet to keep the rows' columns.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Read past the model's own length, in windows.")
    ] = False,
    prefix: Annotated[str | None, typer.Option(help="Put before each text: 'query: '.")] = None,
    tower: Annotated[
        str | None, typer.Option(help="Of a dual encoder: first or second, as in its pairs.")
    ] = None,
    shard: options.Shard = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out.")] = False,
    mixed_precision: options.Precision = "off",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Write a vector for each text or image."""
    if out is None and not as_json:
        raise InputError("Give --out, with a name that ends in .npy or .parquet; or --json.")
    if inputs:  # each is one text, even for a model of pairs
        flags["text"] = ["text"]
    with console.quietly(quiet):
        loaded, source = given_rows(model, data, inputs, flags, mixed_precision=mixed_precision)
        flags |= {"whole": whole, "prefix": prefix, "tower": tower, "shard": shard}
        if out is not None:
            report_written(loaded.embed_to(source, out, overwrite=overwrite, **flags), out, as_json)
        else:
            vectors = loaded.embed(source, **flags).tolist()
            rows = [None if math.isnan(row[0]) else row for row in vectors]  # an unreadable image
            print(json.dumps({"rows": len(rows), "embeddings": rows}))


@options.with_settings(only=api.TOPIC_SETTINGS)
def topics(
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA", help=f"Texts: {options.TEXT_FILES}")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the model.")],
    count: Annotated[
        int | None, typer.Option("--topics", help="How many to find; by default, worked out.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a model and its sheet.")
    ] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Find what texts without labels are about."""
    from headwise.report.topics import topic_lines

    found = api.topics(data, out, topics=count, overwrite=overwrite, quiet=quiet, **flags)
    report = found.report or {}
    print(json.dumps(report) if as_json else "\n".join(topic_lines(report, out)))
