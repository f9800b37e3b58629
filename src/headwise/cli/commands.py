"""The list of subcommands. Each is a thin layer over the Python interface."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from headwise.cli import checking, deploying, embedding, explaining, labelling, language


def _plainly_typed(parameters: list[Any]) -> list[Any]:
    """typer shows `<bool>` after a switch, as if it took a value."""
    for each in parameters:
        if isinstance(each, TyperOption) and each.is_flag:
            each.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plainly_typed(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _plainly_typed(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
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


# By the heading under which the help lists them, each with an example.
COMMANDS: dict[str, dict[Callable[..., None], str]] = {
    "Learn": {
        labelling.train: "tickets.csv --out model",
        embedding.topics: "reviews.csv --out topics",
        language.pretrain: "notes.txt --objective mlm --out base",
    },
    "Use": {
        labelling.predict: "model new.csv --out predictions.csv",
        embedding.embed: "multilingual reviews.csv --out vectors.npy",
        language.generate: "translator new.de --out new.en",
    },
    "Check": {
        labelling.evaluate: "model later.csv",
        checking.audit: "tickets.csv --test later.csv --out audit",
        explaining.explain: 'model --input "My card has not arrived"',
        checking.compare: "model model2 later.csv --max-drop 1",
        language.inspect: "--arch small+longformer --data reports.csv",
    },
    "Ship": {
        deploying.shrink: "model --data train.csv --out small",
        deploying.export: "model --format onnx --out exported",
        deploying.serve: "small --port 8000",
        deploying.deploy: "model2 --out live",
    },
}
for heading, examples in COMMANDS.items():
    for command, example in examples.items():
        epilog = f"Example: headwise {command.__name__} {example}"
        app.command(cls=_Command, rich_help_panel=heading, epilog=epilog)(command)
