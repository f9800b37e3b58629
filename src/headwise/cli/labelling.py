"""The subcommands `train`, `predict` and `evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import language, options
from headwise.cli.answers import deliver, given_rows
from headwise.errors import InputError
from headwise.spec.search import Search
from headwise.spec.settings import UNUSED


@options.with_settings(but=UNUSED["labels"] & UNUSED["translation"])
def train(
    data: Annotated[
        list[Path], typer.Argument(metavar="DATA", help=f"Labelled files: {options.FILES}")
    ],
    out: Annotated[Path, typer.Option(help="Folder for the model.")],
    validation: Annotated[
        list[Path] | None,
        typer.Option(help="Rows that choose the model. Twice, for aligned files."),
    ] = None,
    test: Annotated[
        list[Path] | None, typer.Option(help="Rows that give the score. Likewise.")
    ] = None,
    config: options.Config = None,
    resume: options.Resume = False,
    overwrite: options.Restart = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **settings: Any,
) -> None:
    """Train a classifier, regressor, tagger or translator on labelled text or images."""
    with language.training():
        model = api.train(
            data,
            out,
            validation=validation,
            test=test,
            config=config,
            resume=resume,
            overwrite=overwrite,
            quiet=quiet,
            **settings,
        )
    from headwise.report.findings import finding_lines, promise_line
    from headwise.report.terminal import saved_line, score_lines

    report = model.report or {}
    if as_json:
        print(json.dumps(report))
        return
    print(*score_lines(report), sep="\n")
    if report.get("promise", {}).get("threshold") is not None:
        print("\n" + promise_line(report["promise"]))
    if "findings" in report:
        print("", *finding_lines(report, with_info=False), sep="\n")
    print("\n" + saved_line(report, out))


@options.reading()
def predict(
    model: options.Model,
    data: options.Rows = None,
    inputs: options.Inputs = None,
    out: Annotated[Path | None, typer.Option(help="File for the rows and predictions.")] = None,
    labels: options.Labels = None,
    template: options.Template = None,
    shard: options.Shard = None,
    overwrite: options.Overwrite = False,
    mixed_precision: options.Precision = "off",
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Predict the class, labels, number, entities or translation of each text or image."""
    from headwise.report.terminal import prediction_line

    # A bar would tear through predictions that are printed on the same terminal.
    with console.quietly(quiet or (out is None and sys.stdout.isatty())):
        predictor, source = given_rows(model, data, inputs, flags, mixed_precision=mixed_precision)
        if labels is not None:
            predictor = predictor.with_labels(labels, template)
        elif template is not None:
            raise InputError("--template goes with --labels.")
        if out is not None or as_json:
            deliver(predictor, source, out, overwrite, as_json, shard=shard, **flags)
        else:
            for chunk in predictor.stream(source, shard=shard, **flags):
                for line in map(prediction_line, chunk.texts, chunk.results):
                    print(line)


@options.with_settings(Search)
@options.reading("label")
def evaluate(
    model: options.Model,
    data: options.LabelledFiles,
    train: Annotated[
        Path | None, typer.Option(help="The training file, for the baseline to learn from.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also count rows that trained the model.")
    ] = False,
    by: Annotated[
        str | None, typer.Option(help="Also score each value of this column, or each file.")
    ] = None,
    labels: options.Labels = None,
    template: options.Template = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **flags: Any,
) -> None:
    """Score a model on a labelled file, on pairs that match, or on text."""
    from headwise.report.terminal import score_lines

    with console.quietly(quiet):
        loaded = language.searching(options.loader(flags)(model), flags)
        report = loaded.evaluate(
            data,
            train=train,
            include_seen=include_seen,
            by=by,
            labels=labels,
            template=template,
            **flags,
        )
    print(json.dumps(report) if as_json else "\n".join(score_lines(report)))
