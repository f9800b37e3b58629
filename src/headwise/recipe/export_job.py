"""One run of `export`."""

import shutil
from pathlib import Path
from typing import Any

from headwise import console
from headwise.errors import InputError, listing
from headwise.exporting.portable import DESCRIPTION, PROGRAM, write_portable
from headwise.hub.writing import is_clip, write_checkpoint, write_clip
from headwise.runtime.files import locked, refuse_overlap, scratch_beside
from headwise.runtime.folder import GRAPH, Abstention, is_model
from headwise.sources import Source, open_source

FORMATS = ("onnx", "huggingface", "pt2")


def _check_output(out: Path, name: str, overwrite: bool) -> None:
    refuse_overlap(out, [Path(name).expanduser()])
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and --out needs that name for a folder.")
    if is_model(out):
        raise InputError(f"{out} holds a headwise model. Choose another --out.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise InputError(f"{out} holds files. --overwrite replaces those that an export writes.")


def _write(source: Source, form: str, staged: Path) -> None:
    towers = source.towers
    if form == "huggingface" and is_clip([tower.model.spec for tower in towers]):
        write_clip([tower.model for tower in towers], source.card, towers[1].tokenizer, staged)
        return
    for tower, name in zip(towers, ("first", "second") if source.partner else ("",), strict=True):
        (staged / name).mkdir(exist_ok=True)
        if form == "huggingface":
            write_checkpoint(tower.model, tower.card, tower.tokenizer, staged / name)
        else:
            write_portable(tower.model, tower.card, tower.tokenizer, form, staged / name)


def export_model(name: str, form: str, out: Path, overwrite: bool) -> dict[str, Any]:
    if form not in FORMATS:
        raise InputError(f"--format is {form!r}; it must be one of {listing(FORMATS)}.")
    with locked(out.resolve()), scratch_beside(out) as staged:
        _check_output(out, name, overwrite)
        model, card, tokenizer, *_ = source = open_source(name)
        if card.generation and form != "huggingface":
            raise InputError(
                f"{name} writes text, which takes more than one graph. `headwise shrink` writes "
                "int8 graphs that run without torch."
            )
        _write(source, form, staged)
        written = (path for path in staged.rglob("*") if path.is_file())
        files = sorted(path.relative_to(staged).as_posix() for path in written)
        if (out / DESCRIPTION).exists():  # an earlier graph would not fit the new tokenizer
            for stale in (GRAPH, f"{GRAPH}.data", PROGRAM, DESCRIPTION):
                (out / stale).unlink(missing_ok=True)
        for file in files:
            (out / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged / file, out / file)
    left = ["abstention"] * (card.abstention != Abstention())
    windows = f"the windows for texts past {tokenizer.framing.max_length:,} tokens"
    left += ["turning images upright, and their transparency" if tokenizer.image else windows]
    left += ["each label's threshold"] * bool(card.calibration.thresholds)
    left += ["the joining of tags into spans"] * (card.task == "tag")
    if model.spec.head:
        console.say(f"Left to the program that runs it: {'; '.join(left)}.")
    return {"format": form, "out": str(out), "files": files}
