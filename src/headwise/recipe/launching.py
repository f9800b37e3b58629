"""`--devices N`: torchrun's own launcher starts the ranks, each of which runs this module."""

import json
import logging
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from headwise import console
from headwise.data.reading import paths_in
from headwise.errors import InputError
from headwise.recipe.running import Request
from headwise.runtime.machine import usable_cores
from headwise.training import ranks


def launch(request: Request, quiet: bool) -> dict[str, Any]:
    """The report of the run."""
    from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    if ranks.group.size > 1:
        raise InputError("torchrun has started the ranks already, so leave out --devices.")
    files = [None if source is None else _files(source) for source in request.sources]
    count, given = request.given["devices"], {**request.given, "devices": 1}
    given.setdefault("threads", max(usable_cores() // count, 1))
    job = vars(request) | {"sources": files, "out": str(request.out), "given": given}
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("job.json").write_text(json.dumps([job, quiet]))
        alone = {"rdzv_backend": "c10d", "rdzv_endpoint": "localhost:0", "local_addr": "localhost"}
        own = {"run_id": uuid.uuid4().hex, "logs_specs": DefaultLogsSpecs(name), "max_restarts": 0}
        options: dict[str, Any] = alone | own
        try:
            elastic_launch(LaunchConfig(1, 1, count, **options), sys.executable)(
                "-m", __name__, name
            )
        except SignalException:
            raise KeyboardInterrupt from None
        except ChildFailedError as error:
            for path in sorted(folder.glob("refusal-*")):
                raise InputError(path.read_text("utf-8")) from None
            causes = [path.read_text("utf-8") for path in sorted(folder.glob("failure-*"))]
            rank, failure = error.get_first_failure()
            cause = min(causes, key=lambda text: text == ranks.STOPPED, default=ranks.STOPPED)
            if cause == ranks.STOPPED:
                cause = f"Rank {rank} ended with status {failure.exitcode}. --resume goes on."
            raise OSError(cause) from None
        report: dict[str, Any] = json.loads((folder / "report.json").read_text())
    return report


def _files(source: Any) -> list[str]:
    names = [*map(str, paths_in(source))]
    if not names or "-" in names:
        raise InputError("With --devices, the data must be in files, which each rank reads.")
    return names


def _run_rank(folder: Path) -> None:
    from headwise.recipe.job import train_model
    from headwise.recipe.pretraining_job import pretrain_model

    job, quiet = json.loads((folder / "job.json").read_text())
    request = Request(**job | {"sources": tuple(job["sources"]), "out": Path(job["out"])})
    try:
        with ranks.joined(), console.quietly(quiet):
            pretrains = "objective" in request.given
            report = pretrain_model(request) if pretrains else train_model(request).report
    except (InputError, OSError) as error:
        kind = "refusal" if isinstance(error, InputError) else "failure"
        (folder / f"{kind}-{os.environ['RANK']}").write_text(str(error), "utf-8")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(1)
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]))
