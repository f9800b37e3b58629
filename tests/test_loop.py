import math

import numpy as np
import pytest
import torch
from helpers import make_rows
from torch.testing import assert_close

from headwise import InputError
from headwise.data.batching import RowOrder
from headwise.data.examples import Examples
from headwise.recipe.bases import choose_bases
from headwise.runtime.codecs import codec_for
from headwise.runtime.folder import Card
from headwise.spec.settings import Revision, Settings
from headwise.tasks.objectives import OneOfMany
from headwise.tasks.supervised import Encoded, Supervised
from headwise.training import pacing
from headwise.training.adapters import adapted
from headwise.training.loop import Loop
from headwise.training.pacing import Pacer
from headwise.training.schedules import rate_factor
from headwise.training.task import Validation

WEIGHTS = np.array([0.2, 1.0, 5.0], np.float32)
ALL = np.arange(32)
BUDGET = 4096


@pytest.fixture
def make_task(base):
    def make(repeats=1, **changes):
        settings = Settings(**{"base": str(base), "dropout": 0.0} | changes)
        texts, labels = zip(*make_rows(64, labels="abc"), strict=True)
        texts = [" ".join([text] * repeats) for text in texts]
        (start,) = choose_bases(texts, "classify", settings)
        model, codec = start.with_head(3, settings), codec_for(Card(labels=[*"abc"]))
        torch.nn.init.normal_(model.head.out.weight)
        rows = Encoded.of(Examples(texts, labels, np.arange(1, 65), 64), start.tokenizer, codec)
        objective = OneOfMany(np.ones(3, bool), WEIGHTS)
        return (
            Supervised(model, codec, objective, (rows, None), settings.label_smoothing),
            settings,
            rows,
        )

    return make


def make_loop(task, settings, steps=6, budget=BUDGET, dtype=torch.float32):
    return Loop(task, settings, 1e-3, dtype, Pacer([Revision(0, steps, budget)]))


def gradients(task, settings, **loop):
    make_loop(task, settings, **loop).accumulate(ALL)
    return {name: p.grad for name, p in task.model.named_parameters()}


def snapshot(model):
    return {name: p.detach().clone() for name, p in model.named_parameters()}


def test_accumulation_is_exact_with_unequal_lengths_and_class_weights(make_task):
    whole = gradients(*make_task()[:2])
    assert_close(gradients(*make_task(micro_batch=8)[:2]), whole)
    assert_close(gradients(*make_task()[:2], budget=50), whole)


def test_a_document_past_the_budget_runs_window_by_window_to_the_same_gradient(make_task):
    whole = gradients(*make_task(repeats=9, max_length=24)[:2], budget=10**6)
    task, settings, _ = make_task(repeats=9, max_length=24)
    sizes = []
    task.model.embeddings.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    assert_close(gradients(task, settings, budget=48), whole)
    assert max(sizes) <= 48 < task.lengths.max()


def test_training_and_prediction_pool_windows_alike(make_task):
    task, _, rows = make_task(repeats=9, max_length=24, label_smoothing=0)
    logits, targets = torch.from_numpy(task.logits(rows.tokens)[ALL]), rows.targets[ALL]
    each = torch.nn.functional.cross_entropy(logits, torch.from_numpy(targets), reduction="none")
    assert task.loss_sum(ALL, BUDGET).item() == pytest.approx(each.numpy() @ WEIGHTS[targets], 1e-4)


def test_class_weights_weigh_rows(make_task):
    task, _, rows = make_task(label_smoothing=0)
    each = np.array(
        [task.loss_sum(np.array([n]), BUDGET).item() / task.loss_count(np.array([n])) for n in ALL]
    )
    expected = np.average(each, weights=WEIGHTS[rows.targets[ALL]])
    assert task.loss_sum(ALL, BUDGET).item() / task.loss_count(ALL) == pytest.approx(
        expected, rel=1e-5
    )


def test_gradient_checkpointing_changes_no_gradient(make_task):
    dropouts = {"dropout": 0.2, "attention_dropout": 0.2, "feed_forward_dropout": 0.2}
    task, settings, _ = make_task(**dropouts)
    task.model.stack.gradient_checkpointing = True
    assert_close(gradients(task, settings), gradients(*make_task(**dropouts)[:2]))


@pytest.mark.parametrize("name", ["dropout", "attention_dropout", "feed_forward_dropout"])
def test_each_dropout_acts_only_in_training(make_task, name):
    plain, task = make_task()[0], make_task(**{name: 0.5})[0]
    assert task.loss_sum(ALL, BUDGET) == plain.loss_sum(ALL, BUDGET)
    task.model.train()
    assert task.loss_sum(ALL, BUDGET) != plain.loss_sum(ALL, BUDGET)


def test_a_step_is_clipped_adamw(make_task):
    task, settings, _ = make_task(
        clip=0.01, weight_decay=0.0, schedule="inverse-sqrt", batch_size=64
    )
    make_loop(task, settings, steps=3).run()
    reference = make_task()[0]
    adam, rows = torch.optim.AdamW(reference.model.parameters(), weight_decay=0), np.arange(64)
    for progress in (1 / 6, 3 / 6, 5 / 6):
        adam.zero_grad()
        (reference.loss_sum(rows, BUDGET) / reference.loss_count(rows)).backward()
        torch.nn.utils.clip_grad_norm_(reference.model.parameters(), 0.01)
        adam.param_groups[0]["lr"] = 1e-3 * math.sqrt(0.1 / progress)
        adam.step()
    assert_close(snapshot(task.model), snapshot(reference.model), atol=2e-5, rtol=0)


def test_training_only_the_used_rows_equals_training_the_table(make_task):
    dense, settings, rows = make_task()
    make_loop(dense, settings).run()
    compact = make_task()[0]
    with adapted(compact.model, settings, rows.tokens.ids):
        assert len(compact.model.embeddings.tokens.rows.weight) == len({*rows.tokens.ids})
        make_loop(compact, settings).run()
    assert_close(snapshot(compact.model), snapshot(dense.model))


@pytest.mark.parametrize(
    ("setting", "changed", "kept"),
    [
        ({"freeze_layers": 1}, "blocks.1.attention_norm", ("embeddings", "blocks.0")),
        ({"lora_rank": 2}, "blocks.0.attention.qkv.weight", ("embeddings", "norm", "qkv.bias")),
    ],
)
def test_frozen_weights_stay_and_lora_merges(make_task, setting, changed, kept):
    task, settings, rows = make_task(**setting)
    before = snapshot(task.model)
    with adapted(task.model, settings, rows.tokens.ids):
        make_loop(task, settings).run()
        unmerged = task.loss_sum(ALL, BUDGET)
    after = snapshot(task.model)
    moved = [name for name in before if not torch.equal(before[name], after[name])]
    assert after.keys() == before.keys()
    assert any(changed in name for name in moved)
    assert not any(part in name for part in kept for name in moved)
    assert_close(task.loss_sum(ALL, BUDGET), unmerged)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_and_keeps_fp32_weights(make_task, dtype):
    task, settings, _ = make_task()
    before, loop = task.loss_sum(ALL, BUDGET).item(), make_loop(task, settings, 20, dtype=dtype)
    loop.state.loss_scale *= 2**20 if dtype == torch.float16 else 1  # must come down by itself
    assert loop.run().skipped_steps == 0
    assert task.loss_sum(ALL, BUDGET).item() < 0.8 * before
    assert {p.dtype for p in task.model.parameters()} == {torch.float32}


def poison(loop, steps):
    """A finite loss whose gradient is NaN, at the given steps."""
    loss_sum = loop.task.loss_sum

    def poisoned(rows, budget):
        loss = loss_sum(rows, budget)
        return loss + (loss * 0).sqrt() if loop.state.step in steps else loss

    loop.task.loss_sum = poisoned


def test_a_non_finite_step_is_skipped_and_reported(make_task, capsys):
    task, settings, _ = make_task()
    before, loop = snapshot(task.model), make_loop(task, settings, steps=1)
    poison(loop, {0})
    assert loop.run().skipped_steps == 1
    assert_close(snapshot(task.model), before, atol=0, rtol=0)
    assert "Skipped 1 step" in capsys.readouterr().err


def test_persistent_failures_roll_back_to_a_lower_rate(make_task, capsys):
    task, settings, _ = make_task()
    before, loop = snapshot(task.model), make_loop(task, settings, steps=5)
    poison(loop, {2, 3, 4})
    state = loop.run()
    assert (state.rollbacks, state.rate_scale) == (1, 0.25)
    assert_close(snapshot(task.model), before, atol=0, rtol=0)
    rows = ", ".join(map(str, sorted(RowOrder(np.ones(64), 32, None, 0)[4] + 1)))
    assert f"step 5 (data rows {rows})" in capsys.readouterr().err


def test_endless_failures_end_in_an_error(make_task):
    loop = make_loop(*make_task()[:2], steps=99)
    poison(loop, range(99))
    with pytest.raises(InputError, match="still not finite at step 18"):
        loop.run()


@pytest.mark.parametrize(("to_beat", "best"), [(math.inf, 2), (0.1, 0)])
def test_early_stopping_keeps_the_best_weights(make_task, to_beat, best):
    task, settings, _ = make_task(patience=2)
    errors, seen = iter([0.5, 0.3, 0.4, 0.35, 0.0]), [snapshot(task.model)]

    def validate():
        seen.append(snapshot(task.model))
        return Validation(next(errors), {})

    task.validate = validate
    assert make_loop(task, settings, steps=99).run(error_to_beat=to_beat).step == 8
    assert_close(snapshot(task.model), seen[best], atol=0, rtol=0)


def test_out_of_memory_halves_the_micro_batch(make_task):
    task, settings, _ = make_task()
    loss_sum, loop = task.loss_sum, make_loop(task, settings)

    def scarce(rows, budget):
        if task.lengths[rows].sum() > 120:
            raise torch.OutOfMemoryError
        return loss_sum(rows, budget)

    task.loss_sum = scarce
    loop.accumulate(ALL)
    assert 60 < loop.pacer.at(0).token_budget <= 120
    got = {name: p.grad for name, p in task.model.named_parameters()}
    assert_close(got, gradients(*make_task()[:2]))


def test_each_epoch_has_every_row_once_in_a_new_order():
    order = RowOrder(np.ones(70), 32, None, seed=1)
    epochs = [np.concatenate([order[3 * e + n] for n in range(3)]).tolist() for e in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(70))
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [0.5, 1, 0.75, 0]),
        ("cosine", [0.5, 1, 0.8536, 0]),
        ("inverse-sqrt", [0.5, 1, 0.7071, 0.4472]),
        ("cyclical", [0.5, 1, 0.25, 0]),
    ],
)
def test_schedules(schedule, expected):
    rates = [rate_factor(schedule, progress, 0.2, 2) for progress in (0.1, 0.2, 0.4, 1)]
    assert rates == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("slowdown", [0.3, 1, 4])
def test_the_pacer_uses_its_time_and_no_more(monkeypatch, slowdown):
    now, step = 0.0, 0
    monkeypatch.setattr(pacing.time, "monotonic", lambda: now)
    pacer = Pacer([Revision(0, 10_000, 512)], deadline=60.0)
    while step < pacer.at(step).steps:
        seconds = 0.1 * (slowdown if now > 20 else 1)
        now, step = now + seconds, step + 1
        pacer.keep_time(step, seconds, 100, 0)
    assert 55 < now <= 60.5
