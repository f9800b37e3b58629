import json
import signal

import pytest
from forking import forked
from helpers import make_rows, same_weights

import headwise
from headwise import InputError
from headwise.runtime.files import locked
from headwise.training.loop import Loop

AUDITS = False
# 16 steps an epoch, and a head so poor that the fine-tuned weights are the ones kept.
RECIPE = {"epochs": 3, "learning_rate": 0.003, "head_c": 0.001, "attention_dropout": 0.1}
DIE = """
import os
from headwise.{module} import {owner} as owner
real = owner.{name}
def dying(*args):
    if {condition}:
        {last_words}
        os._exit(9)  # as under kill -9, nothing is flushed or cleaned up
    return real(*args)
owner.{name} = dying
"""
DEATHS = {
    "mid-epoch": ("training.loop", "Loop", "_step", "args[0].state.step == 21", "pass"),
    "mid-checkpoint": (
        *("training", "checkpoints", "write_tensors", "'00022' in args[1].name"),
        "args[1].write_bytes(b'half')",
    ),
    "mid-publish": ("runtime", "folder", "write_text", "True", "pass"),
}


@pytest.fixture(scope="module")
def unbroken(base, tickets, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "model"
    assert (
        headwise.train(tickets, out, base=base, device="cpu", **RECIPE).report["training"][
            "best_step"
        ]
        > 22
    )
    return out


@pytest.fixture
def interrupted(train, monkeypatch):
    def run(*args, after_steps=21, **settings):
        real, steps = Loop._step, iter(range(1, 9999))

        def step(self, rows):
            if next(steps) == after_steps:
                signal.raise_signal(signal.SIGINT)
            real(self, rows)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Loop, "_step", step)
            train(*args, **RECIPE | settings)

    return run


def kill(death, base, tickets, out, *flags):
    keys = ("module", "owner", "name", "condition", "last_words")
    recipe = [f"--{key.replace('_', '-')}={value}" for key, value in RECIPE.items()]
    args = ["train", tickets, "--out", out, "--base", base, "--device=cpu", *recipe, *flags]
    prelude = DIE.format(**dict(zip(keys, DEATHS[death], strict=True)))
    result = forked([*args, "--no-report", "--checkpoint-seconds=0"], prelude=prelude)
    assert result.returncode == 9, result.stderr


@pytest.mark.parametrize("death", DEATHS)
def test_a_killed_run_resumes_to_the_same_weights(death, base, tickets, unbroken, tmp_path, capsys):
    kill(death, base, tickets, tmp_path / "model")
    assert not (tmp_path / "model").exists()
    headwise.train(tickets, tmp_path / "model", resume=True, device="cpu")
    assert "Resuming from step" in capsys.readouterr().err
    assert same_weights(tmp_path / "model", unbroken)
    assert not (tmp_path / "model.run" / "unfinished").exists()


def test_a_kill_while_overwriting_leaves_the_old_model_whole(
    train, base, tickets, unbroken, tmp_path
):
    old = train(effort="quick", seed=5)
    (tmp_path / "model" / "notes.txt").write_text("mine")
    kill("mid-publish", base, tickets, tmp_path / "model", "--overwrite")
    survivor = headwise.load(tmp_path / "model", device="cpu")
    assert survivor.evaluate(tickets)["metrics"] == old.report["metrics"]
    assert survivor.card.origin.seed == 5
    train(resume=True, **RECIPE)
    assert same_weights(tmp_path / "model", unbroken)
    assert (tmp_path / "model" / "notes.txt").read_text() == "mine"
    assert len(list((tmp_path / "model").iterdir())) == 3


def test_ctrl_c_saves_the_step_it_was_on(interrupted, train, unbroken, tmp_path, capsys):
    interrupted()
    with pytest.raises(InputError, match="unfinished run"):
        train()
    train(resume=True, **RECIPE)
    assert "Resuming from step 21." in capsys.readouterr().err
    assert same_weights(tmp_path / "model", unbroken)


def test_a_half_written_checkpoint_is_passed_over(interrupted, train, unbroken, tmp_path, capsys):
    interrupted(checkpoint_seconds=0)
    newest = max(tmp_path.rglob("step-*"))
    newest.write_bytes(newest.read_bytes()[:-1000])
    train(resume=True, **RECIPE)
    assert "Resuming from step 20." in capsys.readouterr().err
    assert same_weights(tmp_path / "model", unbroken)


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 2}])
def test_cross_validation_resumes_too(interrupted, train, tmp_path, settings):
    rows = make_rows(90)
    expected = train(rows, "unbroken", **RECIPE, **settings)
    interrupted(rows, **settings)
    assert train(rows, resume=True, **RECIPE).card == expected.card
    assert same_weights(tmp_path / "model", tmp_path / "unbroken")


def test_other_data_or_another_recipe_is_refused(interrupted, train):
    interrupted()
    rows = make_rows(600)
    rows[7] = (rows[7][0], "billing")
    with pytest.raises(InputError, match="not what the run began with"):
        train(rows, resume=True, **RECIPE)
    with pytest.raises(InputError, match="--seed 4: it was 0"):
        train(resume=True, seed=4, **RECIPE)


def test_another_machine_keeps_the_row_order(interrupted, train, monkeypatch):
    real, batches = Loop.accumulate, []
    monkeypatch.setattr(
        Loop, "accumulate", lambda self, rows: batches.append([*rows]) or real(self, rows)
    )
    train(out="unbroken", **RECIPE)
    interrupted()
    train(resume=True, threads=1, token_budget=64, mixed_precision="off", **RECIPE)
    assert batches[:48] == batches[48:]


def test_time_already_spent_counts_against_the_limit(interrupted, train, tmp_path):
    interrupted(time_limit="1h")
    path = tmp_path / "model.run" / "unfinished" / "journal.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"elapsed": 3600}))
    assert train(resume=True, **RECIPE).report["training"]["steps"] <= 22


def test_nothing_is_overwritten_unasked(train, tickets, tmp_path):
    train(effort="quick")
    for settings in ({}, {"resume": True}):
        with pytest.raises(InputError, match="finished model"):
            train(**settings)
    with pytest.raises(InputError, match="not a headwise model"):
        train(out=".")
    with pytest.raises(InputError, match="holds the input"):
        train(out=tickets.parent, overwrite=True)
    with locked(tmp_path / "busy"), pytest.raises(InputError, match="Another headwise command"):
        train(out="busy")
