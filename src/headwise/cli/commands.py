"""The subcommands. Each is a thin layer over the Python interface."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from headwise import api, console
from headwise.cli import options
from headwise.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_FILES = "CSV, TSV, JSON Lines or Parquet, gzipped or not."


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
@options.with_settings
def train(
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help=f"Labelled files: {_FILES}")],
    out: Annotated[Path, typer.Option(help="Folder for the model.")],
    validation: Annotated[Path | None, typer.Option(help="Rows that choose the model.")] = None,
    test: Annotated[Path | None, typer.Option(help="Rows that give the score.")] = None,
    config: Annotated[Path | None, typer.Option(help="TOML file of settings.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an unfinished run.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a model or an unfinished run.")
    ] = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    **settings: Any,
) -> None:
    """Train a classifier on a labelled file."""
    try:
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
    except KeyboardInterrupt:
        print("Stopped. The same command with --resume goes on from here.", file=sys.stderr)
        raise typer.Exit(1) from None
    from headwise.report.terminal import training_lines

    report = model.report or {}
    print(json.dumps(report) if as_json else "\n".join(training_lines(report, out)))


@app.command(epilog="Example: headwise predict model new.csv --out predictions.csv")
def predict(
    model: options.Model,
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help=f"A file of texts: {_FILES}")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", help="A text, in place of a file. May repeat.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="File for the rows and predictions.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace --out even if it holds something else.")
    ] = False,
    text: options.Text = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Predict the class of each text."""
    from headwise.report.terminal import prediction_line

    if (data is None) == (not inputs):
        raise InputError("Give either a file of texts or --input TEXT.")
    if data and not data.suffix and not data.exists():
        raise InputError(f"There is no file {data}. To predict a text, put --input before it.")
    source, text = (data, text) if data else (inputs, ["text"])
    # A bar would tear through predictions that are printed on the same terminal.
    with console.quietly(quiet or (out is None and sys.stdout.isatty())):
        predictor = api.load(model, device=device, threads=threads)
        if out is not None:
            rows = predictor.predict_to(
                source, out, text=text, encoding=encoding, overwrite=overwrite
            )
            console.say(f"Wrote {console.plural(rows, 'row')} to {out}.")
            if as_json:
                print(json.dumps({"rows": rows, "out": str(out)}))
        elif as_json:
            predictions = predictor.predict(source, text=text, encoding=encoding)
            print(json.dumps({"rows": len(predictions), "predictions": predictions}))
        else:
            for table, results in predictor.stream(source, text, encoding):
                text = text or [predictor.text_column(table, None)]
                for line in map(prediction_line, table.texts(text[0]), results):
                    print(line)


@app.command(epilog="Example: headwise evaluate model later.csv")
def evaluate(
    model: options.Model,
    data: Annotated[Path, typer.Argument(metavar="DATA", help=f"A labelled file: {_FILES}")],
    train: Annotated[
        Path | None, typer.Option(help="The training file, to add the TF-IDF baseline.")
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also count rows that trained the model.")
    ] = False,
    text: options.Text = None,
    label: options.Label = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Score a model on a labelled file."""
    from headwise.report.terminal import score_lines

    with console.quietly(quiet):
        report = api.load(model, device=device, threads=threads).evaluate(
            data, text=text, label=label, encoding=encoding, train=train, include_seen=include_seen
        )
    print(json.dumps(report) if as_json else "\n".join(score_lines(report)))
