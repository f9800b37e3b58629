"""Copies a model into a folder that a server may be reading."""

from collections.abc import Callable
from pathlib import Path

from headwise.errors import InputError
from headwise.runtime.files import locked, refuse_overlap, scratch_beside
from headwise.runtime.folder import copy_part, is_model, publish, read_manifest, version_of
from headwise.runtime.saved import find_saved
from headwise.runtime.splits import run_folder

_MARK = ".deployed"  # this folder holds a copy


def deploy(name: str, out: Path, check: Callable[[str], object]) -> str:
    """`check` raises if a model does not load. Returns the version."""
    if (saved := find_saved(name)) is None:
        raise InputError(f"{name} is not a headwise folder. `train` and `shrink` write one.")
    with locked(out.resolve()), scratch_beside(out) as scratch:
        refuse_overlap(out, [saved.folder])
        ours = is_model(out) or (out / _MARK).exists()
        if out.exists() and not ours and (out.is_file() or any(out.iterdir())):
            raise InputError(f"{out} exists and is not a headwise model. Choose another --out.")
        trained = (run_folder(out) / "report.json").exists()
        if is_model(out) and (trained or not (out / _MARK).exists()):
            raise InputError(
                f"{out} was not made by `deploy`, and may be the only copy of that model. "
                "Serve a folder that only `deploy` writes."
            )
        check(name)
        manifest, staged = read_manifest(saved.folder), scratch / "model"
        for part in manifest.parts.values():
            copy_part(saved.folder / part.folder, staged)
        if record := saved.splits():
            run_folder(out).mkdir(exist_ok=True)
            record.save(run_folder(out))
        (out if out.exists() else staged).joinpath(_MARK).touch()
        publish(staged, manifest, out)
    return (version_of(out) or "")[:12]
