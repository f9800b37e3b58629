"""One run of `export`."""

import shutil
from pathlib import Path
from typing import Any

from headwise import console
from headwise.errors import InputError, listing
from headwise.exporting.portable import DESCRIPTION, PROGRAM, write_portable
from headwise.hub.writing import write_checkpoint
from headwise.runtime.files import locked, refuse_overlap, scratch_beside
from headwise.runtime.folder import GRAPH, Abstention, is_model
from headwise.sources import open_source

FORMATS = ("onnx", "huggingface", "pt2")


def _check_output(out: Path, name: str, overwrite: bool) -> None:
    refuse_overlap(out, [Path(name).expanduser()])
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and --out needs that name for a folder.")
    if is_model(out):
        raise InputError(f"{out} holds a headwise model. Choose another --out.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise InputError(f"{out} holds files. --overwrite replaces those that an export writes.")


def export_model(name: str, form: str, out: Path, overwrite: bool) -> dict[str, Any]:
    if form not in FORMATS:
        raise InputError(f"--format is {form!r}; it must be one of {listing(FORMATS)}.")
    with locked(out.resolve()), scratch_beside(out) as staged:
        _check_output(out, name, overwrite)
        model, card, tokenizer, *_ = open_source(name, head_needed=form != "huggingface")
        if card.generation and form != "huggingface":
            raise InputError(
                f"{name} writes text, which takes more than one graph. `headwise shrink` writes "
                "int8 graphs that run without torch."
            )
        if form == "huggingface":
            write_checkpoint(model, card, tokenizer, staged)
        else:
            write_portable(model, card, tokenizer, form, staged)
        out.mkdir(exist_ok=True)
        files = sorted(path.name for path in staged.iterdir())
        if (out / DESCRIPTION).exists():  # an earlier graph would not fit the new tokenizer
            for stale in (GRAPH, f"{GRAPH}.data", PROGRAM, DESCRIPTION):
                (out / stale).unlink(missing_ok=True)
        for file in files:
            shutil.move(staged / file, out / file)
    left = ["abstention"] * (card.abstention != Abstention())
    windows = f"the windows for texts past {tokenizer.framing.max_length:,} tokens"
    left += ["turning images upright, and their transparency" if tokenizer.image else windows]
    left += ["each label's threshold"] * bool(card.calibration.thresholds)
    left += ["the joining of tags into spans"] * (card.task == "tag")
    if model.spec.head:
        console.say(f"Left to the program that runs it: {'; '.join(left)}.")
    return {"format": form, "out": str(out), "files": files}
