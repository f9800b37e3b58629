"""Training in real processes, on gloo."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from forking import forked
from helpers import command, make_rows, weights_of, write_csv

import headwise
from headwise.data.batching import dealt

EXACT = ["--dropout=0", "--mixed-precision=off", "--device=cpu", "--threads=1", "--json"]
TUNING = ["--epochs=2", "--learning-rate=1e-3", "--head-c=0.001", "--no-report"]
DIE = """
import os
from headwise.training.loop import Loop
real = Loop._step
def step(self, rows):
    if self.state.step == 19 and os.environ["RANK"] == "1":
        os._exit(9)
    real(self, rows)
Loop._step = step
"""


def on_ranks(count, *args, prelude=""):
    """As torchrun starts them, but without its imports."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    env["WORLD_SIZE"] = str(count)
    with ThreadPoolExecutor(count) as pool:
        runs = [
            pool.submit(forked, args, None, env | {"RANK": str(n)}, prelude) for n in range(count)
        ]
        return [run.result() for run in runs]


def report_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_same_weights(first, second):
    """Adam turns rounding noise into steps where the gradient is zero, as for the keys' bias."""
    ours, theirs = weights_of(first), weights_of(second)
    for name in ours.keys() - {name for name in ours if name.endswith(("qkv.bias", "kv.bias"))}:
        torch.testing.assert_close(ours[name], theirs[name], atol=2e-4, rtol=0, msg=name)


@pytest.fixture(scope="module")
def jobs(base, tickets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    rows = [(text, " ".join(text.split()[::-1])) for text, _ in make_rows(120)]
    pairs = write_csv(folder / "pairs.csv", rows, ("source", "target"))
    (arch := folder / "arch.toml").write_text('width = 16\nlayers = 2\npositions = "buckets"')
    small = ["--arch", arch, "--epochs=1", "--vocab-size=300"]
    return {
        "classify": ["train", tickets, "--base", base, *TUNING, "--token-budget=128"],
        "translate": ["train", pairs, "--task=translate", "--no-report", "--batch-size=20", *small],
        "mlm": [
            "pretrain",
            tickets,
            "--objective=mlm",
            "--max-length=32",
            "--batch-size=32",
            *small,
        ],
        "contrastive": ["pretrain", pairs, "--objective=contrastive", "--towers=separate", *small],
    }


@pytest.fixture(scope="module")
def alone(jobs, tmp_path_factory):
    folder, reports = tmp_path_factory.mktemp("alone"), {}

    def run(job):
        if job not in reports:
            reports[job] = report_of(command(*jobs[job], *EXACT, "--out", folder / job))
            assert reports[job]["training"]["best_step"] > 0
        return folder / job, reports[job]

    return run


@pytest.mark.parametrize("how", ["--no-fsdp", "--fsdp"])
@pytest.mark.parametrize("job", ["classify", "translate", "mlm", "contrastive"])
def test_two_ranks_end_with_the_weights_of_one(job, how, jobs, alone, tmp_path):
    first, second = on_ranks(2, *jobs[job], *EXACT, how, "--out", tmp_path / "model")
    report, (folder, expected) = report_of(first), alone(job)
    assert (second.returncode, second.stdout, second.stderr) == (0, "", "")
    assert_same_weights(tmp_path / "model", folder)
    errors = ([step["error"] for step in r["training"]["history"]] for r in (report, expected))
    assert next(errors) == pytest.approx(next(errors), abs=1e-3)  # each row was counted once


@pytest.mark.parametrize(("how", "again"), [("--no-fsdp", 3), ("--fsdp", 1)])
def test_a_killed_rank_fails_the_job_and_another_count_resumes(how, again, jobs, alone, tmp_path):
    args = [*jobs["classify"], *EXACT, "--out", tmp_path / "model"]
    first, second = on_ranks(2, *args, how, "--checkpoint-seconds=0", prelude=DIE)
    assert (first.returncode, second.returncode) == (1, 9)
    assert "Another rank has stopped" in first.stderr and "Traceback" not in first.stderr
    result = on_ranks(again, *args, "--resume", "--fsdp")[0]
    assert report_of(result) and "Resuming from step 19" in result.stderr
    assert_same_weights(tmp_path / "model", alone("classify")[0])


def test_devices_starts_the_ranks_which_cross_validate(base, tmp_path, capfd):
    data = write_csv(tmp_path / "few.csv", make_rows(40))
    model = headwise.train(data, base=base, devices=2, device="cpu", epochs=1, no_report=True)
    assert model.report["scored_rows"] == 40 and model.predict(["late"])
    assert capfd.readouterr().err.count("Running on 2 ranks") == 1
    with pytest.raises(headwise.InputError, match="must be in files"):
        headwise.train(make_rows(40), devices=2)


@pytest.mark.parametrize("job", ["electra", "switch", "xl", "linformer", "hierarchical", "images"])
def test_other_models_train_on_two_ranks(job, tickets, photos, tmp_path):
    args = ["train", tickets, "--no-report", f"--arch=tiny+{job}"]
    if job == "images":
        args = ["train", photos, "--no-report", "--arch=swin", "--image-size=16"]
    elif job == "electra":
        args = ["pretrain", tickets, "--objective=electra", "--arch=tiny", "--max-length=32"]
    first, second = on_ranks(2, *args, "--epochs=0.3", *EXACT, "--out", tmp_path / "model")
    assert report_of(first)["training"]["steps"] > 1 and second.returncode == 0


def test_torchrun_itself(base, tmp_path):
    data = write_csv(tmp_path / "few.csv", make_rows(40))
    start = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    args = ["train", data, "--base", base, "--out", tmp_path / "model", *TUNING, *EXACT]
    run = subprocess.run(
        [*start, "-m", "headwise", *args], capture_output=True, text=True, timeout=300
    )
    assert report_of(run)["scored_rows"] == 40 and run.stderr.count("Running on 2 ranks") == 1


def test_ranks_get_equal_tokens_and_each_row_once():
    lengths = np.random.default_rng(0).geometric(0.02, 500)
    hands = dealt(rows := np.arange(100, 164), lengths, 4)
    loads = [lengths[hand].sum() for hand in hands]
    assert sorted(np.concatenate(hands)) == [*rows] and max(loads) < 1.02 * min(loads)
