"""The subcommands that can serve as gates: `audit` and `compare`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import options


class Gate(StrEnum):
    warning = "warning"
    error = "error"


FailOn = Annotated[Gate | None, typer.Option(help="Exit with 1 on a finding this severe.")]


def exit_if_failed(result: dict[str, Any], fail_on: Gate | None) -> None:
    if fail_on and (result["errors"] or (fail_on == Gate.warning and result["warnings"])):
        raise typer.Exit(1)


@options.reading("label", "task")
def audit(
    data: options.LabelledFiles,
    test: Annotated[
        list[Path] | None, typer.Option(help="Test rows, to check for leaks and shift.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A model, to check its answers too.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the report and a sheet to correct.")
    ] = None,
    fail_on: FailOn = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier sheet.")
    ] = False,
    base: Annotated[
        str | None, typer.Option(help="The encoder that judges what rows mean.")
    ] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Find the reasons why a good score may not hold."""
    from headwise.report.findings import finding_lines
    from headwise.report.terminal import score_lines

    result = api.audit(
        data,
        test=test,
        model=model,
        out=out,
        overwrite=overwrite,
        quiet=quiet,
        base=base,
        **flags,
    )
    score = [*score_lines(result), ""] if "metrics" in result else []
    print(json.dumps(result) if as_json else "\n".join([*score, *finding_lines(result, True)]))
    exit_if_failed(result, fail_on)


@options.reading("label")
def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help="The model in use.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The model that may replace it.")],
    data: options.LabelledData,
    max_drop: Annotated[
        float | None, typer.Option(min=0, help="Exit with 1 if NEW is more points worse than this.")
    ] = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Tell whether a new model should replace an old one."""
    from headwise.report.findings import comparison_lines

    with console.quietly(quiet):
        models = [*map(options.loader(flags), (old, new))]
        report = api.compare(
            models[0],
            models[1],
            data,
            max_drop=max_drop,
            **flags,
        )
    print(json.dumps(report) if as_json else "\n".join(comparison_lines(report)))
    if not report["passed"]:
        raise typer.Exit(1)
