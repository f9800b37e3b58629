"""What every run that trains does first and last: the lock, the journal and the device."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from headwise import console
from headwise.data.reading import paths_in
from headwise.errors import InputError
from headwise.models.device import borrowed_torch
from headwise.recipe import output
from headwise.recipe.journal import Journal
from headwise.runtime.files import locked
from headwise.runtime.splits import run_folder
from headwise.spec.config import seconds, validated
from headwise.spec.settings import Settings
from headwise.training import ranks


@dataclass(frozen=True)
class Request:
    sources: tuple[Any, Any, Any]  # the data, and the validation and test data or None
    out: Path
    given: dict[str, Any]
    resume: bool
    overwrite: bool
    started: float


class Run(NamedTuple):
    settings: Settings
    journal: Journal
    device: torch.device

    def announce(self, dtype: torch.dtype) -> None:
        threads = console.plural(torch.get_num_threads(), "CPU thread")
        where = threads if self.device.type == "cpu" else self.device
        if (size := ranks.group.size) > 1:
            where = f"{size} ranks, the first on {where}"
        console.say(f"Running on {where}, in {str(dtype).removeprefix('torch.')}.")

    def elapsed(self) -> float:
        limit, spent = self.settings.time_limit, self.journal.elapsed
        if limit is not None and spent > 1.05 * seconds(limit):
            console.warn(
                f"The run took {spent:.0f} s, past its limit of {limit}: "
                "loading, scoring and saving cannot be cut short."
            )
        return spent


@contextmanager
def opened(request: Request) -> Iterator[Run]:
    out, settings = request.out, validated(request.given)
    inputs = [
        path
        for source in (*request.sources, settings.base, settings.second_base)
        for path in paths_in(source)
    ]
    journal = Journal(run_folder(out), request.started)
    with locked(out.resolve()) if ranks.leads() else nullcontext():
        if ranks.leads():
            output.check_output(out, inputs, journal, request.resume, request.overwrite)
            if request.resume and journal.exists:
                settings = journal.resumed_settings(request.given)
            elif request.resume:
                console.say("There is no run to resume, so this one starts from the beginning.")
        settings = ranks.agreed(settings)
        journal.share()
        with borrowed_torch(ranks.own_device(settings.device), settings.threads) as device:
            try:
                yield Run(settings, journal, device)
            except InputError:
                # With nothing to resume, the next try should not need --overwrite.
                if journal.begun and not journal.has_checkpoints:
                    journal.discard()
                raise
        journal.discard()
