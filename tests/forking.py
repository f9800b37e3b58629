"""Commands in processes of their own, forked from one that has already imported torch."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_LOADED = [
    *("torch._dynamo", "torch.onnx", "torch.distributed.fsdp", "onnxscript", "sacrebleu"),
    *("sklearn.svm", "sklearn.linear_model", "pyarrow.parquet", "headwise.cli.commands"),
    *(f"headwise.recipe.{job}" for job in ("job", "audit_job", "pretraining_job", "topics_job")),
]


def _run(args, folder, env, cwd, prelude):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, name in enumerate(("in", "out", "err")):
        os.dup2(os.open(Path(folder, name), os.O_RDWR), number)
    sys.stdin, sys.argv = open(0, closefd=False), ["headwise", *args]  # noqa: SIM115
    exec(prelude, {})
    from headwise.cli import main

    main()


def forked(args, stdin=None, env=None, prelude=""):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LOADED)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (("in", stdin or ""), ("out", ""), ("err", "")):
            Path(folder, name).write_text(text, "utf-8")
        given = [*map(str, args)], folder, os.environ | (env or {}), Path.cwd(), prelude
        process = context.Process(target=_run, args=given)
        process.start()
        process.join(300)
        process.kill()
        out, err = (Path(folder, name).read_text("utf-8", "replace") for name in ("out", "err"))
    return subprocess.CompletedProcess(args, process.exitcode, out, err)
