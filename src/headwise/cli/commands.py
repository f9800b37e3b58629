"""The subcommands. Each is a thin layer over the Python interface."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import checking, deploying, explaining, language, options
from headwise.cli.answers import deliver, given_rows
from headwise.spec.search import Search
from headwise.spec.serving import ServerSettings
from headwise.spec.settings import UNUSED

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("headwise"))
        raise typer.Exit


@app.callback()
def headwise(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """From a labelled file to a Transformer you can trust and afford to run."""


@app.command(epilog="Example: headwise train tickets.csv --out model")
@partial(options.with_settings, but=UNUSED["labels"] & UNUSED["translation"])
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
    """Train a classifier, regressor, tagger or translator on a labelled file."""
    with language.resumable():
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


@app.command(epilog="Example: headwise predict model new.csv --out predictions.csv")
def predict(
    model: options.Model,
    data: options.Rows = None,
    inputs: options.Inputs = None,
    out: Annotated[Path | None, typer.Option(help="File for the rows and predictions.")] = None,
    overwrite: options.Overwrite = False,
    text: options.Text = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Predict the class, labels, number, entities or translation of each text or image."""
    from headwise.report.terminal import prediction_line

    reading: dict[str, Any] = {"sheet": sheet, "encoding": encoding, "header": header}
    # A bar would tear through predictions that are printed on the same terminal.
    with console.quietly(quiet or (out is None and sys.stdout.isatty())):
        load = partial(api.load, model, device=device, threads=threads)
        predictor, source, text = given_rows(load, data, inputs, text)
        if out is not None or as_json:
            deliver(predictor, source, out, overwrite, as_json, text=text, **reading)
        else:
            for chunk in predictor.stream(source, text=text, **reading):
                for line in map(prediction_line, chunk.texts, chunk.results):
                    print(line)


@app.command(epilog="Example: headwise evaluate model later.csv")
@partial(options.with_settings, settings=Search)
def evaluate(
    model: options.Model,
    data: options.LabelledFiles,
    train: Annotated[
        Path | None, typer.Option(help="The training file, for the baseline to learn from.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also count rows that trained the model.")
    ] = False,
    text: options.Text = None,
    label: options.Label = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **search: Any,
) -> None:
    """Score a model on a labelled file, or a language model on text."""
    from headwise.report.terminal import score_lines

    with console.quietly(quiet):
        report = language.searching(
            api.load(model, device=device, threads=threads), search
        ).evaluate(
            data,
            text=text,
            label=label,
            train=train,
            include_seen=include_seen,
            sheet=sheet,
            encoding=encoding,
            header=header,
        )
    print(json.dumps(report) if as_json else "\n".join(score_lines(report)))


app.command(epilog="Example: headwise generate translator new.de --out new.en")(
    options.with_settings(language.generate, Search)
)
app.command(epilog="Example: headwise pretrain notes.txt --objective mlm --out base")(
    options.with_settings(language.pretrain, but=UNUSED["pretraining"])
)
app.command(epilog="Example: headwise inspect --arch small+longformer --data reports.csv")(
    language.inspect
)
app.command(epilog="Example: headwise audit tickets.csv --test later.csv --out audit")(
    checking.audit
)
app.command(epilog='Example: headwise explain model --input "My card has not arrived"')(
    explaining.explain
)
app.command(epilog="Example: headwise compare model model2 later.csv --max-drop 1")(
    checking.compare
)
app.command(epilog="Example: headwise shrink model --data tickets.csv --out small")(
    deploying.shrink
)
app.command(epilog="Example: headwise export model --format onnx --out exported")(deploying.export)
app.command(epilog="Example: headwise serve small --port 8000")(
    options.with_settings(deploying.serve, ServerSettings)
)
app.command(epilog="Example: headwise deploy model2 --out live")(deploying.deploy)
