"""The subcommand `explain`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import console
from headwise.cli import options
from headwise.cli.answers import given_rows
from headwise.cli.checking import FailOn, exit_if_failed

_ROWS_SHOWN = 20
_METHODS = (
    "auto, blend, occlusion, integrated-gradients, gradient-x-input, rollout or gradient-rollout."
)


@options.reading()
def explain(
    model: options.Model,
    data: options.Rows = None,
    inputs: options.Inputs = None,
    method: Annotated[str, typer.Option(help=_METHODS)] = "auto",
    out: Annotated[Path | None, typer.Option(help="A .html page, or .jsonl for each row.")] = None,
    target: Annotated[str | None, typer.Option(help="A label, in place of the predicted.")] = None,
    against: Annotated[str | None, typer.Option(help="Explain why not this label.")] = None,
    rows: Annotated[int | None, typer.Option(min=1, help="Explain only the first few.")] = None,
    keywords: Annotated[
        str, typer.Option(help="Words that should decide, between commas.", show_default=False)
    ] = "",
    rationale: Annotated[
        str | None, typer.Option(help="Column of passages that should decide.")
    ] = None,
    heads: Annotated[
        bool, typer.Option("--heads", help="Also examine each attention head.")
    ] = False,
    prefix: Annotated[str | None, typer.Option(help="Put before each source to translate.")] = None,
    fail_on: FailOn = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Show which words or regions decided, and test that they did."""
    from rich.console import Console

    from headwise.report.explanations import summary_lines, terminal_view

    with console.quietly(quiet):
        loaded, source = given_rows(model, data, inputs, flags)
        found = loaded.explain(
            source,
            out=out,
            method=method,
            target=target,
            against=against,
            rows=rows,
            keywords=keywords,
            rationale=rationale,
            heads=heads,
            prefix=prefix,
            overwrite=overwrite,
            **flags,
        )
        report = found.report
        if out is not None:
            console.say(f"Wrote {out}.")
    if as_json:
        print(json.dumps(report | ({"out": str(out)} if out else {"explanations": found})))
    else:
        terminal = Console(soft_wrap=True)
        for row in zip(found.texts, found[: _ROWS_SHOWN * (out is None)], strict=False):
            terminal.print(*terminal_view(*row), "", sep="\n")
        if out is None and len(found) > _ROWS_SHOWN:
            print(f"These are the first {_ROWS_SHOWN} rows; --out FILE keeps more.")
        print(*summary_lines(report), sep="\n")
    exit_if_failed(report, fail_on)
